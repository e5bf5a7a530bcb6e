package mover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/differences"
	"satchel/internal/replication/sequence"
)

// headStart is how long the successor has to get a hand-over, before the new map here makes its stream connect again.
const headStart = 250 * time.Millisecond

// leavingTables returns the tables that a request asks for, if this database may hand them over. It expects moving.
func (d *Database) leavingTables(ctx context.Context, r request) (move.Facts, []move.Table, error) {
	f, err := d.readFacts(ctx, allTables)
	if err != nil {
		return f, nil, err
	}
	written := map[string]move.Table{}
	for _, t := range f.Tables {
		if t.IsWritten() && len(f.Later(t)) == 0 {
			written[t.Name()] = t
		}
	}
	names := slices.Sorted(maps.Keys(r.Versions))
	unshared, err := readUnshared(ctx, d.o.DB, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return written[name].IsWritten() }))
	if err != nil {
		return f, nil, err
	}
	for _, name := range names {
		if _, isUnshared := unshared[name]; isUnshared {
			return f, nil, errUnshared(d.o.Name, name)
		}
		if err := refuseHandOver(f, written[name], name, r.Successor); err != nil {
			return f, nil, err
		}
	}
	var leaving []move.Table
	for _, t := range f.Tables {
		isAsked := func(name string) bool { _, found := r.Versions[name]; return found }
		if isAsked(t.Name()) {
			leaving = append(leaving, t)
		} else if t.IsWritten() && slices.ContainsFunc(t.Path, isAsked) && f.Successor(t.Table) == r.Successor {
			return f, nil, &refusal{Cause: fmt.Sprintf("the partition %s has not arrived at %q", t.Name(), r.Successor), Remedy: "see `satchel status`"}
		}
	}
	return f, leaving, nil
}

// errUnshared is for a primary whose file has been without a table's rule.
func errUnshared(primary, table string) *refusal {
	return &refusal{
		Cause: fmt.Sprintf("%q takes writes to %s and sends them nowhere, as its file has been without that rule", primary, table),
		Remedy: fmt.Sprintf("make %q the primary in every file again, reload, and let `satchel wait` return; then change the primary. "+
			"Or, if its rows are of no use, drop the table there and add --lost", primary),
	}
}

// refuseHandOver takes the zero Table if none of that name is written here.
func refuseHandOver(f move.Facts, t move.Table, name, successor string) error {
	if !t.IsWritten() {
		return &refusal{
			Cause:  fmt.Sprintf("%q is not the primary of %s", f.Database, name),
			Remedy: "see `satchel status` there; if no database writes the table, add --lost",
		}
	}
	if f.Successor(t.Table) != successor {
		return &refusal{
			Cause:  fmt.Sprintf("the file beside %q does not make %q the primary of %s", f.Database, successor, name),
			Remedy: "change `primary` there too, and reload that node",
		}
	}
	for _, rule := range f.File.ProjectionsAt(f.Database) {
		if slices.Contains(t.Path, rule.Projection.From) {
			return &refusal{
				Cause:  fmt.Sprintf("the file beside %q still makes the projection %s of %s there", f.Database, rule.Target(), name),
				Remedy: fmt.Sprintf("give that [[projections]] entry primary = %q in every file, and reload", successor),
			}
		}
	}
	return nil
}

// prepareHandOver checks a request, and answers with what the successor must have to write the tables as they are written here.
func (d *Database) prepareHandOver(ctx context.Context, r request) (answer, error) {
	d.moving.Lock()
	defer d.moving.Unlock()
	_, tables, err := d.leavingTables(ctx, r)
	if err != nil {
		return answer{}, err
	}
	conn, err := d.connect(ctx)
	if err != nil {
		return answer{}, err
	}
	inventory, err := differences.Inspect(ctx, conn, oidsOf(tables))
	if err != nil {
		return answer{}, d.orBusy(err, tables)
	}
	notes, err := d.notesFor(ctx, conn, r, tables)
	return answer{Inventory: inventory, Notes: notes}, d.orBusy(err, tables)
}

// notesFor says what would let writes pass at the successor that are refused here, or act on them otherwise, and which sequences the move splits.
func (d *Database) notesFor(ctx context.Context, conn *pgx.Conn, r request, tables []move.Table) (notes []string, _ error) {
	extras, err := differences.Missing(ctx, conn, r.Inventory)
	if err != nil {
		return nil, err
	}
	kinds := []string{differences.KindGrant, differences.KindTrigger, differences.KindRule, differences.KindPolicy}
	for _, extra := range extras {
		if slices.Contains(kinds, extra.Kind) {
			notes = append(notes, fmt.Sprintf("Only at %s does %s have this %s %s; remove it there if it is out of date.", r.Successor, extra.Table, extra.Kind, extra.Name))
		}
	}
	split, err := sequence.Split(ctx, conn, oidsOf(tables))
	for _, name := range split {
		notes = append(notes, fmt.Sprintf("The sequence %s also feeds a table that stays at %s, so both sites will give out the same values unless their ranges differ.", name, d.o.Name))
	}
	return notes, err
}

// handedTable is an element of the argument of satchel_private.hand_over.
type handedTable struct {
	OID       uint32             `json:"oid"`
	Version   uint64             `json:"version"`
	Sequences []catalog.Sequence `json:"sequences,omitempty"`
	Replicas  []string           `json:"replicas"`
}

// handOver guards the tables and puts the last word on them into the stream, in one transaction.
func (d *Database) handOver(ctx context.Context, r request) (answer, error) {
	d.moving.Lock()
	defer d.moving.Unlock()
	f, tables, err := d.leavingTables(ctx, r)
	if err != nil {
		return answer{}, err
	}
	if err := d.warmUp(ctx, tables); err != nil {
		return answer{}, d.orBusy(err, tables)
	}
	last := f.History.LatestTerm()
	for _, t := range tables {
		last = max(last, t.Place.Term)
	}
	term := move.NextTerm(last, time.Now().UnixMilli())
	// A commit that seems to fail may have happened.
	defer time.AfterFunc(headStart, d.o.Rearrange)
	defer d.noteChange()
	err = d.whileStopped(ctx, tables, func(tx pgx.Tx) error {
		sequences, err := sequence.Read(ctx, tx, oidsOf(tables))
		if err != nil {
			return err
		}
		handed := make([]handedTable, len(tables))
		for i, t := range tables {
			replicas := append([]string{}, f.Last.Role(d.o.Name, t.Table).Replicas...)
			handed[i] = handedTable{OID: t.OID, Version: r.Versions[t.Name()], Sequences: sequences[t.OID], Replicas: replicas}
		}
		_, err = tx.Exec(ctx, `SELECT satchel_private.hand_over($1, $2, $3)`, handed, r.Successor, term)
		return err
	})
	if pg.Code(err) != "" && !pg.Unreachable(err) { // the server has rolled it back
		return answer{}, &refusal{Cause: fmt.Sprintf("%q cannot hand the tables over: %s", d.o.Name, pg.Explain(err)), Remedy: remedyFor(err)}
	}
	if err == nil {
		d.o.Log.Info("tables were handed over", "tables", placement.Brief(namesOf(tables)), "to", r.Successor, "term", term)
	}
	return answer{}, err
}

// warmUp has the session plan the slowest queries of a hand-over, while the application still writes.
func (d *Database) warmUp(ctx context.Context, tables []move.Table) error {
	conn, err := d.connect(ctx)
	if err != nil {
		return err
	}
	first := oidsOf(tables[:min(1, len(tables))])
	if _, err := conn.Exec(ctx, `SELECT satchel_private.warm_up($1)`, first); err != nil {
		return err
	}
	_, err = sequence.Read(ctx, conn, first)
	return err
}
