package publisher

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
)

// comparison answers questions about one snapshot.
type comparison struct {
	*subscription
	snapshot *snapshot
	// hashes are those of the table whose total was asked for last.
	hashes *digest.Hashes
	// reads counts how often each table has been read. It has all that may be.
	reads map[uint32]int
}

// compare answers for as long as the replica asks. It holds no lock while it waits for the next question.
func (r *subscription) compare(ctx context.Context, l duplex, request wire.CompareRequest) error {
	if _, fault := r.health(); fault != nil {
		return fault
	}
	limit := request.Within
	if r.guest != nil {
		release, err := take(ctx, r.allowance.comparing, r.allowance.snapshots, "comparisons")
		if err != nil {
			return err
		}
		defer release()
		limit = min(cmp.Or(limit, maxGuestComparison), maxGuestComparison)
	}
	if limit != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
		defer interruptWith(ctx, l.interrupt)()
	}
	s, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	defer pg.Close(s.conn)
	tables, err := r.listTables(ctx, s.conn)
	if err != nil {
		return err
	}
	allowed := oids(tables)
	for _, p := range s.projections {
		allowed = append(allowed, p.Table.OID)
	}
	if err := reply(l, wire.MessageFrame, wire.Barrier{At: s.at, Tables: allowed}); err != nil {
		return err
	}
	c := &comparison{subscription: r, snapshot: s, reads: map[uint32]int{}}
	defer func() { c.hashes.Close() }()
	for _, oid := range allowed {
		c.reads[oid] = 0
	}
	return c.answerAll(ctx, l)
}

func (c *comparison) answerAll(ctx context.Context, l duplex) error {
	for {
		question, err := wire.ReceiveWithin[wire.Question](l.in, l.limits)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		answer := c.answerByReading
		if question.Sums != nil {
			answer = c.answerSums
		}
		if err := answer(ctx, l, question); err != nil {
			return err
		}
	}
}

func (c *comparison) answerSums(ctx context.Context, l duplex, q wire.Question) error {
	if c.hashes == nil {
		return wire.ErrProtocol
	}
	sums, err := q.Sums.Answer(ctx, c.metered(ctx, c.hashes.Reader()))
	if err != nil {
		return err
	}
	return reply(l, wire.MessageFrame, sums)
}

func (c *comparison) answerByReading(ctx context.Context, l duplex, q wire.Question) error {
	if _, isAllowed := c.reads[q.OID]; !isAllowed || len(q.Salt) > maxClaimedName {
		return mapMismatch(c.Route)
	}
	c.reads[q.OID]++
	if c.guest != nil && c.reads[q.OID] > maxGuestQuestions {
		return tooMuch("a guest has asked too often about one table", "run the command again")
	}
	var answer digest.Answer
	err := c.snapshot.readCompared(ctx, q, func(conn *pgconn.PgConn, source digest.Source) (err error) {
		answer, err = c.answerFrom(ctx, conn, source, q)
		return err
	})
	if errors.Is(err, pg.ErrTableChanged) {
		return &wire.Refusal{State: status.Streaming, Cause: err.Error(), Remedy: "run the command again"}
	}
	if err != nil {
		return err
	}
	return reply(l, wire.MessageFrame, answer)
}

// readCompared calls f with the table that a question is about, while that is locked.
func (s *snapshot) readCompared(ctx context.Context, q wire.Question, f func(*pgconn.PgConn, digest.Source) error) error {
	if p := s.projection(q.OID); p != nil {
		return s.readProjection(ctx, p, f)
	}
	found, err := readDescriptions(ctx, s.conn, []uint32{q.OID})
	if err != nil {
		return err
	}
	table := &found[0].Table
	source := digest.SourceOf(table)
	if q.Generated {
		source = digest.Whole(table)
	}
	if len(q.Keys) > 0 {
		var fits bool
		if source, fits = source.Only(table, q.Keys); !fits {
			return wire.ErrProtocol
		}
	}
	return s.whileLocked(ctx, []*catalog.Table{table}, func() error {
		return s.read(ctx, source, func(conn *pgconn.PgConn) error { return f(conn, source) })
	})
}

func (c *comparison) answerFrom(ctx context.Context, conn *pgconn.PgConn, source digest.Source, q wire.Question) (answer digest.Answer, err error) {
	source.AsPrinted = !q.Unicode
	switch {
	case q.RowsIn != nil:
		answer, err = source.RowsIn(ctx, conn, q.Salt, *q.RowsIn)
	case q.Salt != "":
		c.hashes.Close()
		if c.hashes, err = source.Hashes(ctx, conn, c.Scratch, q.Salt); err == nil {
			answer.Total = &c.hashes.Total
		}
	case len(q.Ranges) > 0:
		answer, err = source.Rows(ctx, conn, q.Of, q.Ranges)
	default:
		answer, err = source.Sums(ctx, conn)
		answer = answer.Compact()
	}
	answer.Generated = source.Generated
	answer.Unicode = q.Unicode
	return answer, err
}
