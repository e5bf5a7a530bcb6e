package mover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

// settle takes the steps that the history calls for, and returns the facts afterwards. A step that fails is
// trouble, and is tried again later. It expects moving.
func (d *Database) settle(ctx context.Context, file placement.Map, condition string) (_ move.Facts, trouble, err error) {
	f, err := d.recall(ctx, file, condition)
	if err != nil {
		return f, nil, err
	}
	steps := map[move.Step][]step{}
	for _, t := range f.Tables {
		if next, m := t.Next(d.o.Name, f.Later(t)); next != move.Stay {
			steps[next] = append(steps[next], step{t, m})
		}
	}
	unguarded, err := d.findUnguarded(ctx, f, condition)
	if len(steps) == 0 && len(unguarded) == 0 || err != nil {
		return f, nil, err
	}
	trouble = errors.Join(d.guardUnshared(ctx, unguarded), d.openHandedOver(ctx, f, steps[move.Open]), d.yield(ctx, steps[move.Yield]), d.stop(ctx, steps[move.Stop]), d.renew(ctx, steps[move.Renew]))
	f, err = d.recall(ctx, file, condition)
	return f, trouble, err
}

// step is a table with the move that it is to act on.
type step struct {
	table move.Table
	move  move.Move
}

// recall reads the facts, and adds to the history what the tables show and that lacks, as after the loss of data_dir.
func (d *Database) recall(ctx context.Context, file placement.Map, condition string) (move.Facts, error) {
	f, err := d.readFacts(ctx, condition)
	if err != nil {
		return f, err
	}
	f.File = file
	if missing := f.Unrecorded(); len(missing.Moves) > 0 || len(missing.Opened) > 0 {
		d.service.Learn(missing)
		f.History = d.service.History()
	}
	if latest := f.History.LatestTerm(); latest > 0 && condition == allTables {
		_, err = d.o.DB.Exec(ctx, `UPDATE satchel_private.database SET latest_term = $1 WHERE latest_term < $1`, latest)
	}
	return f, err
}

// openHandedOver waits for the stored rules to make the tables primary, or the next audit would take them out of the publication.
func (d *Database) openHandedOver(ctx context.Context, f move.Facts, steps []step) error {
	if len(steps) == 0 {
		return nil
	}
	if slices.ContainsFunc(steps, func(s step) bool { return !f.Last.Role(d.o.Name, s.table.Table).Primary }) {
		d.TablesChanged()
		return nil
	}
	err := d.open(ctx, steps, commit)
	return troubleWith(fmt.Sprintf("no database writes %%s, as %q cannot take over", d.o.Name), steps, err)
}

// yield guards the tables first, as leaving the publication may have to wait for their readers.
func (d *Database) yield(ctx context.Context, steps []step) error {
	var failure error
	for _, s := range steps {
		if s.table.IsWritten() {
			d.o.Log.Warn("a table is guarded, as another database has become its primary", "table", s.table.Name(), "primary", s.move.To)
		}
		failure = errors.Join(failure, d.guard(ctx, s))
	}
	for _, s := range steps {
		if failure == nil {
			failure = d.exec(ctx, `SELECT satchel_private.withdraw($1)`, s.table.OID)
		}
	}
	return troubleWith(fmt.Sprintf("%q has lost %%s to another primary, and has yet to give way", d.o.Name), steps, failure)
}

// guard ends the sessions that keep writing a lost table, as it would otherwise stay open to all for as long as they last.
func (d *Database) guard(ctx context.Context, s step) error {
	if !s.table.IsWritten() {
		return nil
	}
	guard := func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SELECT satchel_private.guard_primary($1::oid, $2, NULL)`, s.table.OID, s.move.To)
		return err
	}
	err := d.whileStopped(ctx, []move.Table{s.table}, guard)
	if _, isBusy := errors.AsType[*refusal](err); !isBusy {
		return err
	}
	err = d.exec(ctx, `
		SELECT pg_terminate_backend(pid, 1000) FROM pg_locks JOIN pg_stat_activity a USING (pid)
		WHERE relation = ANY ($1) AND database = a.datid AND a.datname = current_database() AND granted AND mode = 'RowExclusiveLock'
		  AND backend_type = 'client backend' AND application_name NOT LIKE 'satchel %'`, s.table.OID)
	if err != nil {
		return err
	}
	return d.whileStopped(ctx, []move.Table{s.table}, guard)
}

// findUnguarded returns the tables without a role that are known to have moved to the primary which the file names. A wildcard
// would otherwise leave one open to writes until its first copy, which a former primary's rows can keep from ever coming.
func (d *Database) findUnguarded(ctx context.Context, f move.Facts, condition string) (steps []step, _ error) {
	if condition != allTables || len(f.History.Moves) == 0 {
		return nil, nil
	}
	unshared, err := readUnshared(ctx, d.o.DB, slices.Collect(maps.Keys(f.History.Moves)))
	for name, t := range unshared {
		later := f.History.After(name, d.o.Name, 0)
		role := f.File.Role(d.o.Name, t.Table)
		if len(later) > 0 && !role.Primary && !role.Exact && slices.Contains(role.Origins, later[len(later)-1].To) && later[len(later)-1].Lost {
			steps = append(steps, step{t, later[len(later)-1]})
		}
	}
	return steps, err
}

func (d *Database) guardUnshared(ctx context.Context, steps []step) (failure error) {
	for _, s := range steps {
		failure = errors.Join(failure, d.whileStopped(ctx, []move.Table{s.table}, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SELECT satchel_private.guard($1::oid, $2)`, s.table.OID, s.move.To)
			return err
		}))
	}
	return troubleWith(fmt.Sprintf("%q cannot guard %%s", d.o.Name), steps, failure)
}

func (d *Database) stop(ctx context.Context, steps []step) (failure error) {
	type route struct{ origin, successor string }
	tables := map[route][]uint32{}
	for _, s := range steps {
		key := route{s.table.Origin, s.move.To}
		tables[key] = append(tables[key], s.table.OID)
	}
	if len(steps) > 0 {
		failure = d.o.Streams().StorePositions(ctx)
	}
	for key, oids := range tables {
		failure = errors.Join(failure, replica.Stop(ctx, d.o.DB, oids, key.origin, key.successor))
		d.o.Streams().Interrupt(key.origin)
	}
	return troubleWith(fmt.Sprintf("%q cannot take %%s out of a lost primary's stream", d.o.Name), steps, failure)
}

func (d *Database) renew(ctx context.Context, steps []step) (failure error) {
	for _, s := range steps {
		_, err := d.o.DB.Exec(ctx, `SELECT set_config('lock_timeout', '250ms', true), satchel_private.renew_term($1::oid, $2)`, s.table.OID, s.move.Term)
		failure = errors.Join(failure, err)
	}
	return troubleWith(fmt.Sprintf("%q cannot note the last move of %%s", d.o.Name), steps, failure)
}

func (d *Database) exec(ctx context.Context, sql string, tables ...uint32) error {
	conn, err := d.connect(ctx)
	if err == nil {
		_, err = conn.Exec(ctx, sql, tables)
	}
	return err
}

// troubleWith words a failure. The cause has a verb for the tables' names.
func troubleWith(cause string, steps []step, err error) error {
	if err == nil {
		return nil
	}
	var names []string
	for _, s := range steps {
		names = append(names, s.table.Name())
	}
	fault := &status.Fault{Cause: fmt.Sprintf(cause, placement.Brief(names)), Detail: pg.Explain(err), Remedy: "mend what PostgreSQL names; Satchel keeps trying", Err: err}
	if busy, ok := errors.AsType[*refusal](err); ok {
		fault.Detail = busy.Cause
		fault.Remedy = busy.Remedy + "; Satchel keeps trying"
	}
	return fault
}
