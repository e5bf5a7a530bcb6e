package applier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/admin/control"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/replica"
)

// maxPause bounds how long a stream stands still for a comparison to begin.
const maxPause = 20 * time.Second

// Verify compares the selected tables with their primaries.
func (db *Database) Verify(ctx context.Context, request control.VerifyRequest, watch status.Watcher) (all []status.Comparison, err error) {
	for _, s := range db.list() {
		if !s.selects(request.Tables) {
			continue
		}
		found, failed := s.verify(ctx, request, watch)
		r, _ := s.gauge.read()
		if failed != nil {
			failed = fmt.Errorf("cannot compare %q with %q: %w", db.Name, s.origin, failed)
		} else if unfed := r.unfedFault(); unfed != nil {
			failed = fmt.Errorf("cannot compare all of %q with %q: %w", db.Name, s.origin, unfed)
		}
		all, err = append(all, found...), errors.Join(err, failed)
	}
	return all, err
}

func (s *stream) verify(ctx context.Context, request control.VerifyRequest, watch status.Watcher) ([]status.Comparison, error) {
	var repairs []status.Repair
	repair := func(tables Selection) error {
		done, err := s.resync(ctx, tables, watch)
		repairs = append(repairs, done...)
		return err
	}
	var found []status.Comparison
	var err error
	for tried := map[string]bool{}; ; {
		found, err = s.compare(ctx, request.Tables, watch)
		// A stream that is blocked on a table cannot reach a position to compare at until that is repaired.
		refused, blocked := errors.AsType[*writeError](err)
		if !blocked || !request.Repair || !Selection(request.Tables).Covers(refused.shape.held.Table.Table) || tried[refused.shape.name] {
			break
		}
		tried[refused.shape.name] = true
		if err := repair(Selection{refused.shape.held.Table.String()}); err != nil {
			return nil, err
		}
	}
	var differing Selection
	for _, c := range found {
		if c.Differs() {
			differing = append(differing, c.Table)
		}
	}
	if err == nil && request.Repair && len(differing) > 0 {
		err = repair(differing)
	}
	for i := range found {
		if at := slices.IndexFunc(repairs, func(r status.Repair) bool { return r.Table == found[i].Table }); at >= 0 {
			found[i].Repair = &repairs[at]
		}
	}
	return found, err
}

// comparison has a snapshot at each end, both at one position of the stream.
type comparison struct {
	*conversation
	conn *pgx.Conn
	held catalog.ReplicaTables
}

func (s *stream) compare(ctx context.Context, tables Selection, watch status.Watcher) (found []status.Comparison, _ error) {
	watch(status.Progress{Step: s.db.Name + ": catching up with " + s.origin})
	if err := s.settled(ctx, watch); err != nil {
		return nil, err
	}
	conn, err := pg.Connect(ctx, s.db.URL, "verify", nil)
	if err != nil {
		return nil, err
	}
	defer pg.Close(conn)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c := &comparison{conn: conn}
	impatient := time.AfterFunc(maxPause, func() { cancel(errSlowSnapshot) })
	err = s.meet(ctx, c)
	if impatient.Stop(); c.conversation != nil {
		defer c.close()
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	var selected []*catalog.ReplicaTable
	for _, h := range c.held {
		if h.Live && !h.Table.Partitioned() && tables.Covers(h.Table.Table) {
			selected = append(selected, h)
		}
	}
	slices.SortFunc(selected, func(a, b *catalog.ReplicaTable) int { return cmp.Compare(a.Table.String(), b.Table.String()) })
	for i, h := range selected {
		watch(status.Progress{Step: s.db.Name + ": comparing with " + s.origin, Done: int64(i), Total: int64(len(selected))})
		result := status.Comparison{Origin: s.origin, Replica: s.db.Name, Table: h.Table.String()}
		if err := c.table(ctx, h, &result); err != nil {
			return found, fmt.Errorf("%s: %w", result.Table, err)
		}
		found = append(found, result)
	}
	return found, nil
}

var errSlowSnapshot = errors.New("no common position was reached in time, as a large transaction is under way or a foreign key is waiting; try again")

// settled waits for the stream to catch up, so that it need stand still only briefly.
func (s *stream) settled(ctx context.Context, watch status.Watcher) error {
	for fine := time.Now(); ; {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		err := s.watching(watch, func() error { return s.wait(brief) })
		cancel()
		r, _ := s.gauge.read()
		switch state := r.state(); {
		case err == nil || ctx.Err() != nil:
			return ctx.Err()
		case state == status.Blocked && r.fault == nil:
			return nil // some table is not fed, and the others can be compared
		case state == status.Blocked, state == status.Offline && time.Since(fine) > offlinePatience:
			return fmt.Errorf("the stream is %s: %w", state, r.fault)
		case state != status.Offline:
			fine = time.Now()
			// A slow link may need more than a moment for the question alone.
			if state == status.Streaming && !r.freshAt.IsZero() && age(r.freshAt) < maxPause/4 {
				return nil
			}
		}
	}
}

// meet stops the stream, has the origin take a snapshot, applies exactly up to it, and takes one here.
func (s *stream) meet(ctx context.Context, c *comparison) (err error) {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	busy := errors.New("the stream is reconnecting or copying; try again")
	if s.cursor.inbox == nil || s.copy != nil {
		return busy
	}
	if c.conversation, err = converse(ctx, s, wire.ComparePath, s.route()); err != nil {
		return err
	}
	barrier, err := wire.Receive[wire.Barrier](c.in)
	if err != nil {
		return s.unreachable(err)
	} else if barrier.At.Epoch != s.position.Epoch {
		return busy
	}
	if err := s.applyThrough(ctx, barrier.At); err != nil {
		return err
	}
	c.held = s.held
	// It writes nothing that lasts, but generated columns cannot be read in a read-only transaction.
	_, err = c.conn.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT`)
	return err
}

func (s *stream) applyThrough(ctx context.Context, at change.Position) error {
	for {
		last, arrived, ended := s.cursor.inbox.state()
		committed := s.db.committed.Next()
		progressed, err := s.apply(ctx, at)
		_, waiting := errors.AsType[*violation](err)
		switch {
		case err != nil && !waiting:
			return err
		case progressed:
			continue
		case !waiting && (!last.Before(at) || !s.position.Before(at)):
			return nil
		case ended != nil:
			return ended
		}
		select {
		case <-arrived:
		case <-committed:
		case <-ctx.Done():
			return cmp.Or(err, ctx.Err())
		}
	}
}

func (c *comparison) table(ctx context.Context, h *catalog.ReplicaTable, result *status.Comparison) error {
	here, err := c.hold(ctx, h)
	if err != nil {
		return err
	}
	source, missing := localSource(digest.Whole(&h.Table), h, here)
	for _, name := range missing {
		result.Differences = append(result.Differences, status.Difference{Key: "column " + name, Kind: status.Missing})
	}
	if len(missing) == 0 {
		if err := c.rows(ctx, h, here, source, result); err != nil {
			return err
		}
	}
	_, err = c.conn.Exec(ctx, `ROLLBACK TO held; RELEASE held`)
	return err
}

func (c *comparison) rows(ctx context.Context, h *catalog.ReplicaTable, here *catalog.Table, source digest.Source, result *status.Comparison) error {
	sums := func() (digest.Answer, error) { return source.Sums(ctx, c.conn.PgConn()) }
	ours, theirs, err := c.ask(wire.Question{OID: h.Table.OID, Generated: source.Generated}, sums)
	if err == nil && source.Generated && !theirs.Generated { // the origin's release cannot read them
		source, _ = localSource(digest.SourceOf(&h.Table), h, here)
		ours, err = sums()
	}
	if err != nil {
		return err
	}
	result.Rows = theirs.Count
	if ranges := digest.Differing(ours, theirs); len(ranges) > 0 {
		sample := digest.Sample(ranges, ours, theirs)
		q := wire.Question{OID: h.Table.OID, Of: len(theirs.Sums), Ranges: sample, Generated: source.Generated}
		ours, theirs, err = c.ask(q, func() (digest.Answer, error) { return source.Rows(ctx, c.conn.PgConn(), q.Of, q.Ranges) })
		if err != nil {
			return err
		}
		result.Differences, result.More = source.Differences(ours, theirs)
		result.More = result.More || len(sample) < len(ranges)
	}
	return nil
}

// ask sends the question first, so that both ends read at once.
func (c *comparison) ask(q wire.Question, read func() (digest.Answer, error)) (ours, theirs digest.Answer, err error) {
	if err = wire.Send(c.out, wire.MessageFrame, q); err == nil {
		ours, err = read()
	}
	if err == nil {
		theirs, err = wire.Receive[digest.Answer](c.in)
	}
	return ours, theirs, err
}

// hold locks the table here, and describes it.
func (c *comparison) hold(ctx context.Context, h *catalog.ReplicaTable) (*catalog.Table, error) {
	here, err := replica.Describe(ctx, c.conn, h.Local)
	if err != nil {
		return nil, err
	} else if here == nil {
		return nil, errors.New("it was dropped here, and is about to be copied again")
	}
	if _, err := c.conn.Exec(ctx, `SAVEPOINT held; LOCK TABLE ONLY `+here.SQL()+` IN ACCESS SHARE MODE`); err != nil {
		return nil, err
	}
	var same bool
	err = c.conn.QueryRow(ctx, `SELECT relfilenode = pg_relation_filenode(oid) FROM pg_class WHERE oid = $1`, h.Local).Scan(&same)
	if err == nil && !same {
		err = errors.New("it was rewritten during the comparison; run the command again")
	}
	return here, err
}

// localSource gives one of the origin's sources the names that it has here, and lists the columns that are not here.
func localSource(source digest.Source, h *catalog.ReplicaTable, here *catalog.Table) (_ digest.Source, missing []string) {
	source.SQL = here.SQL()
	source.Columns = slices.Clone(source.Columns)
	for i, name := range source.Columns {
		if ours := h.Column(*h.Table.ColumnNamed(name), here); ours != nil {
			source.Columns[i] = ours.Name
		} else {
			missing = append(missing, name)
		}
	}
	return source, missing
}
