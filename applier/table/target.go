// Package table works out how one of the origin's tables is written at a replica: which
// columns take which values, how a row is found, and which constraints need checking. It does no I/O.
package table

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/xmltext"
	"satchel/internal/platform/pg"
)

// Target is a replica table as the stream writes it. It holds until the next schema change at either end.
type Target struct {
	Inspection
	Origin  string
	Replica *catalog.ReplicaTable
	// Name is for messages, and SQL for statements.
	Name, SQL string
	// Fingerprint and Width are those of the rows in the stream.
	Fingerprint uint32
	Width       int

	// Columns are those that are written.
	Columns   []Column
	Generated []Generated
	Inputs    Inputs
	// Identity finds a row: it is the key, or all the columns of a keyless table.
	Identity []Column
	Keyless  bool
	// Indexed is set if a unique index leads from the identity to its row.
	Indexed bool
	// HasOwnColumns is set if the table has columns that only this database fills.
	HasOwnColumns bool
	// NeedsRowOrder is set if each change has effects, so that none may be merged or reordered.
	NeedsRowOrder bool
	// NeedsUpdateInPlace is set if a row whose key changes cannot be deleted and inserted instead.
	NeedsUpdateInPlace bool
	// HasOtherUnique is set if rows can collide other than by their key.
	HasOtherUnique bool

	// Checks has the constraints that the applier must check, and Returning the columns that they need of each row written.
	Checks    []Check
	Returning []string
}

// Column is one of the origin's columns that has a counterpart here.
type Column struct {
	// Place is its number in a row of the stream.
	Place int
	Name  string
	// TypeOID is that of its type here.
	TypeOID uint32
	// Cast follows "::" to read a text as the column's type.
	Cast string
	// Always is set for GENERATED ALWAYS AS IDENTITY, which UPDATE cannot set.
	Always bool
	XML    *xmltext.Layout
	// Sorted is as in Input.
	Sorted bool
	// Index is set if an index can find rows by this column.
	Index *IndexColumn
}

// New pairs the origin's description of a table with what was found here. All has the origin's other tables too.
func New(origin string, replica *catalog.ReplicaTable, all catalog.ReplicaTables, found Inspection, inputs Inputs) (*Target, error) {
	theirs := &replica.Table
	t := &Target{
		Inspection:    found,
		Origin:        origin,
		Replica:       replica,
		Name:          found.Table.String(),
		SQL:           found.Table.SQL(),
		Fingerprint:   uint32(theirs.Fingerprint()),
		Width:         len(theirs.Sent()),
		Inputs:        inputs,
		Keyless:       len(theirs.Key) == 0,
		NeedsRowOrder: found.HasTriggers,
	}
	if err := t.pairColumns(); err != nil {
		return nil, err
	}
	t.HasOwnColumns = len(found.Table.Stored()) > len(t.Columns)
	t.NeedsUpdateInPlace = t.HasOwnColumns // they would lose their values
	t.chooseIndex()
	t.findChecks(all)
	if err := t.pairGenerated(); err != nil {
		return nil, err
	}
	return t, nil
}

// OID is the table's OID at the origin.
func (t *Target) OID() uint32 { return t.Replica.Table.OID }

func (t *Target) pairColumns() error {
	for place, theirs := range t.Replica.Table.Sent() {
		ours, err := t.counterpart(theirs)
		if err != nil {
			return err
		}
		if ours == nil {
			continue
		}
		input := t.Inputs[ours.Name]
		c := Column{Place: place, Name: ours.Name, TypeOID: ours.TypeOID, Cast: input.cast(t.Casts[ours.Name]), Always: ours.Identity == "a", XML: input.XML, Sorted: input.Sorted}
		t.Columns = append(t.Columns, c)
		if t.Keyless || slices.Contains(t.Replica.Table.Key, theirs.Num) {
			t.Identity = append(t.Identity, c)
		}
	}
	return nil
}

// counterpart returns the column here that takes the values of theirs, or nil if none does.
func (t *Target) counterpart(theirs catalog.Column) (*catalog.Column, error) {
	ours := t.Replica.Column(theirs, &t.Table)
	name := pg.Ident(theirs.Name)
	isKey := slices.Contains(t.Replica.Table.Key, theirs.Num)
	switch {
	case ours == nil && theirs.Generated != "":
		return nil, nil
	case ours == nil && t.Shared && !isKey:
		return nil, nil // under a shared parent, the DBA has dropped it here first
	case ours == nil:
		return nil, NeedsCopyError{t.OID()} // it was dropped by hand, and the copy adds it again
	case ours.Generated != "" && theirs.Generated != "":
		return nil, nil
	case ours.Generated != "":
		return nil, t.mismatch(theirs.Name, "is generated here", "ALTER COLUMN "+name+" DROP EXPRESSION")
	case t.Replica.Replaced(theirs, *ours) && t.Shared && t.Replica.Numbers[theirs.Num] != 0:
		return nil, nil // the DBA has dropped it here first, and added another of that name
	case t.Replica.Replaced(theirs, *ours):
		return nil, NeedsCopyError{t.OID()} // it was dropped and added again, and has lost its values
	case !t.Shared && !catalog.Holds(*ours, theirs):
		fault := t.mismatch(theirs.Name, fmt.Sprintf("is %s there and %s here", theirs.Type, ours.Type),
			fmt.Sprintf("ALTER COLUMN %s TYPE %s USING %[1]s::%[2]s", name, theirs.Type))
		if t.Replica.Table.Projected {
			fault.Remedy = fmt.Sprintf("cast it to %s in the projection's columns at %q and reload that node, or %s", ours.Type, t.Origin, fault.Remedy)
		}
		return nil, fault
	}
	return ours, nil
}

func (t *Target) mismatch(column, how, action string) *status.Fault {
	return &status.Fault{
		Cause:  fmt.Sprintf("column %s of %s from %q %s", column, t.Name, t.Origin, how),
		Remedy: fmt.Sprintf("run ALTER TABLE %s %s;", t.SQL, action),
	}
}

// chooseIndex takes an index that starts with columns of the identity, and prefers a unique one.
func (t *Target) chooseIndex() {
	chosen := false
	for _, ix := range t.Indexes {
		usable := t.identityPrefix(ix)
		isKey := ix.Unique && len(usable) == ix.Width && !t.Keyless
		isIdentity := isKey && len(usable) >= len(t.Identity)
		if (ix.Unique || ix.Exclusion) && !ix.Deferrable && !isIdentity {
			t.HasOtherUnique = true
		}
		isBetter := !chosen || isKey && !t.Indexed
		if len(usable) == 0 || !isBetter {
			continue
		}
		for n, i := range usable {
			t.Identity[i].Index = &ix.Columns[n]
		}
		chosen = true
		t.Indexed = isKey
	}
}

// identityPrefix returns the places in the identity of the index's leading columns.
// A NULL equals nothing, so a nullable column ends the prefix.
func (t *Target) identityPrefix(ix Index) (places []int) {
	if ix.Partial {
		return nil
	}
	for _, c := range ix.Columns {
		i := slices.IndexFunc(t.Identity, func(id Column) bool { return id.Name == c.Name })
		if i < 0 || t.Keyless && !t.Table.ColumnNamed(c.Name).NotNull {
			break
		}
		places = append(places, i)
	}
	return places
}

// InIdentity reports whether the named column is part of the identity.
func (t *Target) InIdentity(name string) bool {
	return slices.ContainsFunc(t.Identity, func(c Column) bool { return c.Name == name })
}

// AppendIdentity appends a text that only rows with the same identity have.
func (t *Target) AppendIdentity(text []byte, row change.Row) []byte {
	for _, c := range t.Identity {
		value := row[c.Place]
		if len(value.Text) > 64<<10 {
			// A long value is not copied. Its sum follows a tag that no value starts with.
			sum := sha256.Sum256(value.Text)
			text = append(append(text, 0x80, 0), sum[:]...)
		} else {
			text = value.Append(text)
		}
	}
	return text
}

// ChangesAlwaysColumn reports whether an update changes a GENERATED ALWAYS column. The old row must be whole.
func (t *Target) ChangesAlwaysColumn(old, row change.Row) bool {
	return slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Always && !bytes.Equal(old[c.Place].Text, row[c.Place].Text) })
}

// TakesCopy reports whether COPY, which runs as the node and returns no rows, may insert into the table.
func (t *Target) TakesCopy() bool {
	return t.Runner == "" && len(t.Returning) == 0 && len(t.Columns) > 0
}

// Names returns the names of some columns.
func Names(columns []Column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}

// KeyText shows the identity of a row of the stream.
func (t *Target) KeyText(row change.Row) string {
	values := make(change.Row, len(t.Identity))
	for i, c := range t.Identity {
		values[i] = row[c.Place]
	}
	return KeyText(Names(t.Identity), values)
}

// KeyText reads like PostgreSQL's own "(id)=(7)".
func KeyText(names []string, values change.Row) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = "null"
		if v.State == change.Text {
			texts[i] = fmt.Sprintf("%.80s", v.Text)
		}
	}
	return "(" + strings.Join(names, ", ") + ")=(" + strings.Join(texts, ", ") + ")"
}
