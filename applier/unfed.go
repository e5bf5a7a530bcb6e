package applier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
)

// A stream that runs without errors may still leave a table out. This file finds such
// tables, which keep the stream from being called current while its other tables flow.

// guardedTable is a table here that refuses writes because the origin is its primary.
type guardedTable struct {
	OID  uint32
	Name string
}

// unfed has the reasons why a stream does not feed all of its tables. Either may be nil.
type unfed struct {
	// guarded is about tables that are guarded here and get no changes. Each is marked so in the database.
	guarded *status.Fault
	// unlogged is about partitions that are missing from their parents here.
	unlogged *status.Fault
}

// findUnfed takes the tables that were not live when the database was last read, and the
// holdings now. Accepts reports whether this node's map takes a table from the origin.
func findUnfed(origin string, halted []guardedTable, held catalog.ReplicaTables, accepts func(placement.Table) bool) unfed {
	names := map[uint32]string{}
	for _, t := range halted {
		names[t.OID] = t.Name
	}
	var guarded, unlogged []string
	for _, h := range held {
		if !h.Live {
			continue
		}
		delete(names, h.Local)
		for _, partition := range h.Table.UnloggedPartitions {
			if accepts(partition) {
				unlogged = append(unlogged, partition.Path[0])
			}
		}
	}
	for _, h := range held {
		if !h.Live && names[h.Local] == "" {
			names[h.Local] = h.Table.String()
		}
	}
	for _, name := range names {
		guarded = append(guarded, name)
	}
	var found unfed
	if len(guarded) > 0 {
		found.guarded = &status.Fault{
			Cause: fmt.Sprintf("nothing feeds %s, as %q has no such table or its file does not send it here; other tables flow", listTables(guarded), origin),
			Remedy: fmt.Sprintf("restore or create it at %q, and give both nodes the same [[tables]] rules; "+
				"or, to do without it, drop it here or take it out of this node's map", origin),
		}
	}
	if len(unlogged) > 0 {
		found.unlogged = &status.Fault{
			Cause:  fmt.Sprintf("the rows of %s are missing here, as PostgreSQL does not log an unlogged or foreign partition; other tables flow", listTables(unlogged)),
			Remedy: fmt.Sprintf("at %q, run ALTER TABLE ... SET LOGGED on it; or, to do without its rows, exclude it from the map", origin),
		}
	}
	return found
}

// listTables names the first few of some tables.
func listTables(names []string) string {
	const shown = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// readGuarded reads which of the origin's tables here are not live, and counts those that are.
func (s *stream) readGuarded(ctx context.Context) (live int, err error) {
	err = s.db.DB.QueryRow(ctx, `
		SELECT count(*) FILTER (WHERE live),
		       jsonb_agg(jsonb_build_object('OID', c.oid::bigint, 'Name', n.nspname || '.' || c.relname)) FILTER (WHERE NOT live)
		FROM satchel_private.replica JOIN pg_class c ON c.oid = rel JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE origin = $1`, s.origin).Scan(&live, &s.halted)
	return live, err
}

func (s *stream) unfed() unfed { return findUnfed(s.origin, s.halted, s.held, s.accepts) }

// checkTables notices a replica table that was dropped or guarded here, even if the origin never writes it.
func (s *stream) checkTables(ctx context.Context) error {
	if s.copy != nil || !s.tablesChanged.Swap(false) {
		return nil
	}
	live, err := s.readGuarded(ctx)
	if err != nil {
		return err
	}
	if live != len(holdings(s.held)) {
		return errReload
	}
	s.gauge.setUnfed(s.unfed())
	return nil
}

// halt stops following some of the origin's tables. They keep their rows and their guards.
func (s *stream) halt(ctx context.Context, tables []uint32) error {
	_, err := s.db.DB.Exec(ctx, `UPDATE satchel_private.replica SET live = false WHERE origin = $1 AND (held #>> '{table,oid}')::oid = ANY ($2)`,
		s.origin, tables)
	return err
}

// haltMissing halts the tables that a copy says nothing about. They are gone at the origin
// with no DROP on record, which is no reason to drop them here.
func (s *stream) haltMissing(ctx context.Context, manifest wire.Manifest) error {
	if manifest.At.Epoch != s.position.Epoch {
		return nil // loading the copy halts what the new epoch lacks
	}
	mentioned := map[uint32]bool{}
	for _, t := range manifest.Tables {
		mentioned[t.Table.OID] = true
	}
	for _, entry := range manifest.Ended {
		mentioned[entry.Table.OID] = true
	}
	var missing []uint32
	for oid, h := range s.held {
		if h.Live && !mentioned[oid] {
			s.log.Warn("the primary no longer has a table and recorded no DROP of it, so it is kept here", "table", h.Table.String())
			missing = append(missing, oid)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if err := s.halt(ctx, missing); err != nil {
		return err
	}
	return s.load(ctx)
}

// A stream that is blocked asks its origin about unannounced changes this often, and waits this long for the answer.
const askLateEvery, askLateTimeout = 10 * time.Second, 3 * time.Second

// orCopy turns a table's refusal of a change into the need for a copy, if the origin altered
// that table unannounced. Its new description then lies beyond the rows that need it.
func (s *stream) orCopy(ctx context.Context, failure error) error {
	refused, isRefusal := errors.AsType[*writeError](failure)
	code := pg.Code(failure)
	if !isRefusal || code == pgerrcode.LockNotAvailable || code == pgerrcode.DeadlockDetected || s.copy != nil || time.Since(s.askedLate) < askLateEvery {
		return failure
	}
	s.askedLate = time.Now()
	ctx, cancel := context.WithTimeout(ctx, askLateTimeout)
	defer cancel()
	barrier, err := s.askBarrier(ctx, s.position)
	oid := refused.shape.held.Table.OID
	if err == nil && slices.Contains(barrier.Late, oid) {
		return needCopy{oid}
	}
	return failure
}
