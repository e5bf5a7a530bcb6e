package applier

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/ddlsync"
	"satchel/internal/replication/digest"
)

// PostgreSQL lets nothing write a generated column, so a replica computes its own values.
// They are compared with the origin's wherever those are known: in a copy, and in the log
// of a server from 18 on. Elsewhere any reason to doubt them blocks the stream.

// generated is one of the origin's generated columns, which is generated here too.
type generated struct {
	ddlsync.Generated
	// place is where a row of the stream has the value to compare with, or notCompared.
	place int
	// doubt is a reason why the values may differ, if one is known.
	doubt *status.Fault
}

const notCompared = -1

// findGenerated pairs the generated columns of both ends.
func (s *shape) findGenerated(origin string) error {
	sent := s.held.Table.Sent()
	for _, theirs := range s.held.Table.Generated() {
		ours := s.held.Column(theirs, &s.Table)
		if ours == nil {
			continue
		}
		name := pg.Ident(ours.Name)
		if ours.Generated == "" {
			return s.mismatch(origin, theirs.Name, "is generated there and not here",
				fmt.Sprintf("DROP COLUMN %s, ADD COLUMN %[1]s %s GENERATED ALWAYS AS (%s) STORED", name, theirs.Type, theirs.Default))
		}
		if !s.Shared && !catalog.Holds(*ours, theirs) {
			return s.mismatch(origin, theirs.Name, fmt.Sprintf("is %s there and %s here", theirs.Type, ours.Type), "ALTER COLUMN "+name+" TYPE "+theirs.Type)
		}
		g := generated{Generated: ddlsync.Generated{Origin: origin, Replica: s.held, Here: &s.Table, Theirs: theirs, Ours: *ours}, place: notCompared}
		if s.indexed || s.canEvaluate(g) {
			g.place = slices.IndexFunc(sent, func(c catalog.Column) bool { return c.Num == theirs.Num })
		}
		s.generated = append(s.generated, g)
	}
	return nil
}

// canEvaluate reports whether a query can compute the column from a row of the stream alone.
func (s *shape) canEvaluate(g generated) bool {
	// Reading a literal of a user's type may run its checks, which the node must not.
	contained := s.Runner != "" || len(s.held.Table.Types) == 0
	return s.keyless && contained && len(s.columns) == len(s.held.Table.Stored()) && g.Ours.Default == g.Theirs.Default && len(g.Ours.Operators) == 0
}

// comparesGenerated reports whether rows must be looked at again after they are written.
func (s *shape) comparesGenerated() bool {
	return slices.ContainsFunc(s.generated, func(g generated) bool { return g.place != notCompared })
}

// weighGenerated looks for doubts, and fails if there is one that no comparison will settle.
func (s *shape) weighGenerated(ctx context.Context, conn *pgx.Conn) (err error) {
	for i := range s.generated {
		g := &s.generated[i]
		if g.place == notCompared && g.NeedsDescription() {
			return needCopy{s.held.Table.OID} // only a copy brings it again
		}
		if g.doubt, err = g.Doubt(ctx, conn); err != nil {
			return err
		}
		if g.doubt != nil && g.place == notCompared {
			return &doubtful{writeError{Fault: *g.doubt, shape: s}}
		}
	}
	return nil
}

// doubtful says that a generated column has, or may get, other values than the origin's.
// As with any refused change, the transactions before it still arrive.
type doubtful struct{ writeError }

func (d *doubtful) Unwrap() error { return &d.writeError }

// inStream is the error for rows of the stream. Under a shared parent the DBA may have
// run a migration here first, which only a copy from after the origin's own will fit.
// And a copy mends what the first release made of an expression.
func (d *doubtful) inStream() error {
	if d.shape.Shared || !d.shape.held.Whole {
		return needCopy{d.shape.held.Table.OID}
	}
	return d
}

// differs is the error for values that were seen to differ.
func (s *shape) differs(g generated, detail string) *doubtful {
	fault := *g.Unexplained()
	if g.doubt != nil {
		fault = *g.doubt
	}
	fault.Detail = detail
	return &doubtful{writeError{Fault: fault, shape: s}}
}

// compareGenerated queues a check of the rows that w has just stored.
func (b *batch) compareGenerated(ctx context.Context, w write) error {
	s := w.shape
	if len(w.new) == 0 {
		return nil
	}
	// The rows of one write leave the same columns unchanged.
	compared := slices.DeleteFunc(slices.Clone(s.generated), func(g generated) bool {
		return g.place == notCompared || w.new[0][g.place].State == change.Unchanged
	})
	if len(compared) == 0 {
		return nil
	}
	return b.tx.queueQuery(ctx, s.firstDifference(compared, w.new), result{row: func(found change.Row) error {
		row, _ := strconv.Atoi(string(found[0].Text))    // the query makes both numbers
		column, _ := strconv.Atoi(string(found[1].Text)) // likewise
		return s.differs(compared[column], "its value differs for key "+s.keyText(w.new[row-1])).inStream()
	}})
}

// firstDifference finds a row with another value than the origin's. It gives the row's number
// from 1, and the column's place in compared. Without an index to find the stored rows
// by, it evaluates the expressions instead, as each batch would otherwise scan the table.
func (s *shape) firstDifference(compared []generated, rows []change.Row) query {
	q := query{runner: s.Runner, byIndex: true, returns: true}
	var cases []string
	var inputs string
	if !s.indexed {
		inputs = s.asRow(&q, rows)
	}
	for i, g := range compared {
		value := "t." + pg.Ident(g.Ours.Name)
		if !s.indexed {
			value = "(SELECT (" + g.Ours.Default + ")::" + g.Ours.Type + " FROM " + inputs + ")"
		}
		cases = append(cases, fmt.Sprintf("WHEN %s IS DISTINCT FROM %s COLLATE pg_catalog.\"C\" THEN %d", textOf(value), q.bind(rows, g.place), i))
	}
	join := ""
	if s.indexed {
		join = " JOIN ONLY " + s.sql + " t ON " + s.match(&q, "t", rows)
	}
	q.sql = fmt.Sprintf("SELECT ARRAY[n::text, place::text] FROM (SELECT u.n, CASE %s END FROM %s%s) AS found(n, place) WHERE place IS NOT NULL LIMIT 1",
		strings.Join(cases, " "), q.source(), join)
	return q
}

// asRow is a FROM item that has a row of the stream with the names, types and collations of the table.
func (s *shape) asRow(q *query, rows []change.Row) string {
	values := make([]string, len(s.columns))
	for i, c := range s.columns {
		values[i] = q.bind(rows, c.place) + "::" + c.cast
		if collation := s.Table.ColumnNamed(c.name).Collation; collation != "" {
			values[i] += " COLLATE " + collation
		}
		values[i] += " AS " + pg.Ident(c.name)
	}
	return "(SELECT " + strings.Join(values, ", ") + ") AS t"
}

// compareGenerated checks a table that has been loaded. Rows that were here already may have
// been computed under another locale or function, so those get a second chance.
func (l *loading) compareGenerated(ctx context.Context, hadRows bool) error {
	differing, err := l.differingColumns(ctx)
	if err == nil && len(differing) > 0 && hadRows {
		if err := l.computeAgain(ctx, differing); err != nil {
			return err
		}
		differing, err = l.differingColumns(ctx)
	}
	if err != nil || len(differing) == 0 {
		return err
	}
	return l.shape.differs(differing[0], "its values differ from those in the copy")
}

func (l *loading) differingColumns(ctx context.Context) ([]generated, error) {
	s := l.shape
	theirs := digest.Computed(&l.Table)
	ours, missing := localSource(theirs, s.held, &s.Table)
	// A released origin sends no sums. Under a shared parent, a column may have been dropped here first.
	if len(l.Sums) == 0 || len(l.Sums) != len(theirs.Columns) || len(missing) > 0 {
		return nil, nil
	}
	l.showProgress("checking the generated columns of "+s.name, 0, 0)
	conn, err := l.tx.direct(ctx)
	if err != nil {
		return nil, err
	}
	sums, err := ours.ColumnSums(ctx, conn.PgConn())
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(s.generated), func(g generated) bool {
		place := slices.Index(theirs.Columns, g.Theirs.Name)
		return place < 0 || sums[place] == l.Sums[place]
	}), nil
}

func (l *loading) computeAgain(ctx context.Context, columns []generated) error {
	s := l.shape
	var sets []string
	for _, g := range columns {
		input := ddlsync.InputOf(g.Ours, &s.Table)
		if set := pg.Ident(input) + " = t." + pg.Ident(input); input != "" && !slices.Contains(sets, set) {
			sets = append(sets, set)
		}
	}
	if len(sets) == 0 {
		return nil
	}
	sql := "UPDATE ONLY " + s.sql + " t SET " + strings.Join(sets, ", ")
	watched := len(s.watched)
	if watched == 0 {
		_, err := l.count(ctx, sql)
		return err
	}
	sql += " FROM ONLY " + s.sql + " o WHERE t.ctid = o.ctid RETURNING pg_catalog.array_cat(" + textsOf("o", s.watched) + ", " + textsOf("t", s.watched) + ")"
	o := l.tx.observe(s, change.Update, false)
	_, err := l.tx.run(ctx, query{runner: s.Runner, returns: true, sql: sql}, func(row change.Row) error { return o.row(row[:watched], row[watched:]) })
	return err
}
