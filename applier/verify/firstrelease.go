package verify

import (
	"context"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/replication/digest"
)

// compareFixedRanges is for an origin of the first release, which has answered with the sums of those.
func (s *Session) compareFixedRanges(ctx context.Context, t *catalog.ReplicaTable, here *catalog.Table, theirs digest.Answer, result *status.Comparison) error {
	source, _ := digest.SourceOf(&t.Table).AtReplica(t, here) // it cannot read generated columns
	ours, err := source.Sums(ctx, s.here.PgConn())
	// It hashes values as they are printed, and its database may have the same encoding as this one.
	if err == nil && !digest.SortsAsUnicode(s.here.PgConn()) && len(digest.Differing(ours, theirs)) > 0 {
		source.AsPrinted = true
		ours, err = source.Sums(ctx, s.here.PgConn())
	}
	if err != nil {
		return err
	}
	result.Rows = theirs.Count
	ranges := digest.Differing(ours, theirs)
	if len(ranges) == 0 {
		return nil
	}
	sample := digest.Sample(ranges, ours, theirs)
	q := wire.Question{OID: t.Table.OID, Of: len(theirs.Sums), Ranges: sample}
	ours, theirs, err = ask(s, q, func() (digest.Answer, error) { return source.Rows(ctx, s.here.PgConn(), q.Of, q.Ranges) })
	if err != nil {
		return err
	}
	result.Differences, result.More = source.Differences(ours, theirs)
	result.More = result.More || len(sample) < len(ranges)
	return nil
}
