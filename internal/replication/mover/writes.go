package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
)

const (
	// lockPatience is how long writers may queue while the tables are being locked. It is below PostgreSQL's deadlock_timeout.
	lockPatience = 250 * time.Millisecond
	// lockOrders is how many orders of the tables are tried.
	lockOrders = 4
)

// whileStopped runs f in a transaction that has stopped all writes to the tables, and commits unless f fails.
// If a table is in use, it fails with a refusal that passes. It expects moving.
func (d *Database) whileStopped(ctx context.Context, tables []move.Table, f func(pgx.Tx) error) error {
	conn, err := d.connect(ctx)
	if err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if err := d.stopWrites(ctx, tx, tables); err != nil {
			return err
		}
		if err := f(tx); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `SELECT satchel_private.require_installed()`)
		return err
	})
	return d.orBusy(err, tables)
}

// orBusy turns a failure that other work on the tables has caused into a refusal that passes.
func (d *Database) orBusy(err error, tables []move.Table) error {
	switch pg.Code(err) {
	case pgerrcode.LockNotAvailable, pgerrcode.DeadlockDetected:
		return d.busy(namesOf(tables)...)
	case pgerrcode.SerializationFailure:
		return &refusal{Cause: fmt.Sprintf("at %q, %s", d.o.Name, pg.Explain(err)), Remedy: "let the migration end", Passes: true}
	default:
		return err
	}
}

// stopWrites puts a table that it has waited for in vain first, as writers may take that one first.
func (d *Database) stopWrites(ctx context.Context, tx pgx.Tx, tables []move.Table) error {
	tables = slices.Clone(tables)
	for attempt := 1; ; attempt++ {
		var busy *uint32
		err := tx.QueryRow(ctx, `SELECT satchel_private.stop_writes($1, $2)`, oidsOf(tables), lockPatience).Scan(&busy)
		if err != nil || busy == nil {
			return err
		}
		i := slices.IndexFunc(tables, func(t move.Table) bool { return t.OID == *busy })
		first := tables[i]
		if i == 0 || attempt == lockOrders {
			return d.busy(first.Name())
		}
		tables = slices.Insert(slices.Delete(tables, i, i+1), 0, first)
	}
}

func (d *Database) busy(names ...string) error {
	return &refusal{
		Cause:  fmt.Sprintf("a transaction or a vacuum at %q is using %s", d.o.Name, placement.Brief(names)),
		Remedy: "let it end (see pg_locks there)",
		Passes: true,
	}
}

// ending says what becomes of the transaction that opens a term.
type ending int

const (
	commit ending = iota
	// rehearse rolls it back. That finds what is in the way, and leaves the session ready to be quick.
	rehearse
)

var errRehearsed = errors.New("the opening was rehearsed")

// opening is an element of the argument of satchel_private.open_term.
type opening struct {
	OID     uint32          `json:"oid"`
	Term    uint64          `json:"term"`
	Lineage catalog.Lineage `json:"lineage"`
}

// open makes the database the primary of some replica tables, all at once. It expects moving.
func (d *Database) open(ctx context.Context, steps []step, end ending) error {
	var tables []move.Table
	var term uint64
	for _, s := range steps {
		tables = append(tables, s.table)
		term = max(term, s.move.Term)
	}
	err := d.whileStopped(ctx, tables, func(tx pgx.Tx) error {
		openings, err := readOpenings(ctx, tx, d.o.Name, steps)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT satchel_private.open_term($1)`, openings); err != nil {
			return err
		}
		if end == rehearse {
			return errRehearsed
		}
		return d.noteOpening(steps, term)
	})
	if errors.Is(err, errRehearsed) {
		return nil
	}
	if end == commit {
		d.mu.Lock()
		d.mayHaveLifted = true
		d.mu.Unlock()
	}
	if err == nil {
		d.o.Log.Info("the database has become the primary of tables", "tables", placement.Brief(namesOf(tables)), "term", term)
	}
	return err
}

// noteOpening comes before the commit, so that no stream or lock passes that without knowing of it. It fails if a later move has come meanwhile.
func (d *Database) noteOpening(steps []step, term uint64) (err error) {
	d.service.update(func(h move.History) move.History {
		for _, s := range steps {
			if later := h.After(s.table.Name(), d.o.Name, s.move.Term); len(later) > 0 {
				err = fmt.Errorf("%s has moved on to %q meanwhile", s.table.Name(), later[len(later)-1].To)
				return h
			}
		}
		return h.Opening(d.o.Name, term)
	})
	return err
}

// readOpenings stops the tables where they are, if they are still in a stream, and adds that place to their past.
func readOpenings(ctx context.Context, tx pgx.Tx, database string, steps []step) ([]opening, error) {
	terms := map[uint32]uint64{}
	byOrigin := map[string][]uint32{}
	var oids []uint32
	for _, s := range steps {
		oids = append(oids, s.table.OID)
		terms[s.table.OID] = s.move.Term
		byOrigin[s.table.Origin] = append(byOrigin[s.table.Origin], s.table.OID)
	}
	for origin, tables := range byOrigin {
		if _, err := tx.Exec(ctx, `SELECT satchel_private.stop_replicas($1, $2, $3)`, tables, origin, database); err != nil {
			return nil, err
		}
	}
	rows, _ := tx.Query(ctx, `
		SELECT rel::oid, held, stopped, (
			SELECT jsonb_agg(jsonb_build_object('num', attnum, 'name', attname)) FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped)
		FROM satchel_private.replica
		WHERE rel = ANY ($1::oid[]::regclass[]) AND origin = $2 AND stopped IS NOT NULL ORDER BY array_position($1, rel::oid)`, oids, database)
	openings, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (o opening, err error) {
		var end move.Place
		var held catalog.ReplicaTable
		var local catalog.Table
		err = row.Scan(&o.OID, &held, &end, &local.Columns)
		held.Local = o.OID
		o.Lineage = held.Succeed(end, &local)
		o.Term = terms[o.OID]
		return o, err
	})
	if err == nil && len(openings) != len(steps) {
		err = &refusal{Cause: fmt.Sprintf("the tables at %q have changed meanwhile", database), Remedy: "run the command again", Passes: true}
	}
	return openings, err
}

// remedyFor is for a change of roles that the server has refused.
func remedyFor(err error) string {
	if pg.Code(err) == pgerrcode.OutOfMemory {
		return "name fewer tables at a time, or raise max_locks_per_transaction there"
	}
	return cmp.Or(pg.Hint(err), "mend what PostgreSQL names")
}
