package table

import (
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// PostgreSQL lets nothing write a generated column, so a replica computes its own values.
// They are compared with the origin's wherever those are known: in a copy, and in the log
// of a server from 18 on. Elsewhere any reason to doubt them blocks the stream.

// Generated is one of the origin's generated columns, which is generated here too.
type Generated struct {
	Theirs, Ours catalog.Column
	// Place is where a row of the stream has the value to compare with. It is negative if there is none.
	Place int
	// Fault is what to report if the values differ. Doubted is set if there is a known reason why they may.
	// Both take the database to find out, so whoever inspects the table sets them.
	Fault   *status.Fault
	Doubted bool
}

// IsCompared reports whether the stream's rows show the column's values to be right.
func (g Generated) IsCompared() bool { return g.Place >= 0 }

func (t *Target) pairGenerated() error {
	sent := t.Replica.Table.Sent()
	for _, theirs := range t.Replica.Table.Generated() {
		ours := t.Replica.Column(theirs, &t.Table)
		if ours == nil {
			continue
		}
		name := pg.Ident(ours.Name)
		if ours.Generated == "" {
			return t.mismatch(theirs.Name, "is generated there and not here",
				fmt.Sprintf("DROP COLUMN %s, ADD COLUMN %[1]s %s GENERATED ALWAYS AS (%s) STORED", name, theirs.Type, theirs.Default))
		}
		if !t.Shared && !catalog.Holds(*ours, theirs) {
			return t.mismatch(theirs.Name, fmt.Sprintf("is %s there and %s here", theirs.Type, ours.Type), "ALTER COLUMN "+name+" TYPE "+theirs.Type)
		}
		g := Generated{Theirs: theirs, Ours: *ours, Place: -1}
		if t.Indexed || t.canEvaluate(g) {
			g.Place = slices.IndexFunc(sent, func(c catalog.Column) bool { return c.Num == theirs.Num })
		}
		t.Generated = append(t.Generated, g)
	}
	return nil
}

// canEvaluate reports whether a query can compute the column from a row of the stream alone.
func (t *Target) canEvaluate(g Generated) bool {
	// Reading a literal of a user's type may run its checks, which the node must not.
	contained := t.Runner != "" || len(t.Replica.Table.Types) == 0
	hasAllColumns := len(t.Columns) == len(t.Replica.Table.Stored())
	sameExpression := g.Ours.Default == g.Theirs.Default && len(g.Ours.Operators) == 0
	return t.Keyless && contained && hasAllColumns && sameExpression
}

// ComparesGenerated reports whether rows must be looked at again after they are written.
func (t *Target) ComparesGenerated() bool {
	return slices.ContainsFunc(t.Generated, Generated.IsCompared)
}

// UncheckableDoubt refuses the table if a generated column is in doubt and no comparison will settle that. Otherwise it is nil.
func (t *Target) UncheckableDoubt() *RefusedError {
	for _, g := range t.Generated {
		if g.Doubted && !g.IsCompared() {
			return &RefusedError{Fault: *g.Fault, Table: t}
		}
	}
	return nil
}

// Differs is the error for values that were seen to differ.
func (t *Target) Differs(g Generated, detail string) *RefusedError {
	refused := &RefusedError{Fault: *g.Fault, Table: t}
	refused.Detail = detail
	return refused
}

// OrCopy turns a refusal over generated columns in the stream into the need for a copy, where one may help.
// Under a shared parent the DBA may have run a migration here first, which only a copy from after the
// origin's own will fit. And a copy replaces a description that the first release stored in part.
func (e *RefusedError) OrCopy() error {
	if e.Table.Shared || !e.Table.Replica.Whole {
		return NeedsCopyError{e.Table.OID()}
	}
	return e
}
