package applier

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/xmltext"
	"satchel/internal/platform/pg"
)

// shape is how one of the origin's tables is written here.
type shape struct {
	inspection
	held        *catalog.ReplicaTable
	name, sql   string
	fingerprint uint32
	width       int // of a row in the stream

	columns   []column // those that are written
	generated []generated
	inputs    inputs
	// identity finds a row: the key, or all the columns if keyless.
	identity []column
	keyless  bool
	// indexed is set if a unique index leads from the identity to its row.
	indexed bool
	// strict is set if each change has effects, so that none may be folded or reordered.
	strict bool
	// hasExtras is set if there are columns that only this database fills.
	hasExtras bool
	// entangled is set if rows can collide other than by their key.
	entangled bool

	// watched has the columns whose values constraints need, from each row written.
	watched []string
	watches []watch
}

// column is one of the origin's columns that has a counterpart here.
type column struct {
	place  int // in a row of the stream
	name   string
	cast   string
	always bool // GENERATED ALWAYS AS IDENTITY, which UPDATE cannot set
	xml    *xmltext.Layout
	// probe is set if an index can find rows by this column.
	probe *compared
}

func newShape(origin string, held *catalog.ReplicaTable, all catalog.ReplicaTables, found inspection, inputs inputs) (*shape, error) {
	table := &held.Table
	s := &shape{
		inspection: found, inputs: inputs, held: held, name: found.Table.String(), sql: found.Table.SQL(),
		fingerprint: uint32(table.Fingerprint()), width: len(table.Sent()), keyless: len(table.Key) == 0, strict: found.HasTriggers,
	}
	for place, theirs := range table.Sent() {
		ours, err := s.counterpart(origin, theirs)
		if err != nil {
			return nil, err
		} else if ours == nil {
			continue
		}
		in := inputs[ours.Name]
		c := column{place: place, name: ours.Name, cast: in.cast(found.Casts[ours.Name]), always: ours.Identity == "a", xml: in.XML}
		if s.columns = append(s.columns, c); s.keyless || slices.Contains(table.Key, theirs.Num) {
			s.identity = append(s.identity, c)
		}
	}
	s.hasExtras = len(found.Table.Stored()) > len(s.columns)
	s.chooseIndex()
	s.watchConstraints(all)
	return s, s.findGenerated(origin)
}

// counterpart returns the column here that takes the values of theirs, or nil if none does.
func (s *shape) counterpart(origin string, theirs catalog.Column) (*catalog.Column, error) {
	ours := s.held.Column(theirs, &s.Table)
	name := pg.Ident(theirs.Name)
	switch {
	case ours == nil && (theirs.Generated != "" || s.Shared && !slices.Contains(s.held.Table.Key, theirs.Num)):
		return nil, nil // under a shared parent, the DBA has dropped it here first
	case ours == nil:
		return nil, s.mismatch(origin, theirs.Name, "is missing here", "ADD COLUMN "+name+" "+theirs.Type)
	case ours.Generated != "" && theirs.Generated != "":
		return nil, nil
	case ours.Generated != "":
		return nil, s.mismatch(origin, theirs.Name, "is generated here", "ALTER COLUMN "+name+" DROP EXPRESSION")
	case s.held.Replaced(theirs, *ours) && s.Shared && s.held.Numbers[theirs.Num] != 0:
		return nil, nil // likewise, and the column of that name is its successor
	case s.held.Replaced(theirs, *ours):
		return nil, needCopy{s.held.Table.OID} // it was dropped and added again, and has lost its values
	case !s.Shared && !catalog.Holds(*ours, theirs):
		return nil, s.mismatch(origin, theirs.Name, fmt.Sprintf("is %s there and %s here", theirs.Type, ours.Type),
			fmt.Sprintf("ALTER COLUMN %s TYPE %s USING %[1]s::%[2]s", name, theirs.Type))
	}
	return ours, nil
}

func (s *shape) mismatch(origin, column, how, action string) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("column %s of %s from %q %s", column, s.name, origin, how),
		Remedy: fmt.Sprintf("run ALTER TABLE %s %s;", s.sql, action),
	}
}

// outdated reports whether a refusal may end with a fresh copy. Under a shared parent
// the DBA may have run a migration here first, which rows from before it will never
// fit. And a migration with an old snapshot can miss an enum's newest label.
func (s *shape) outdated(code string) bool {
	const notNull, check, badText = "23502", "23514", "22P02"
	return s.Shared && (strings.HasPrefix(code, "22") || code == notNull || code == check) || code == badText && len(s.held.Table.Types) > 0
}

// chooseIndex takes the first index, unique ones first, that starts with columns
// of the identity. A NULL equals nothing, so a nullable column ends its use.
func (s *shape) chooseIndex() {
	var chosen bool
	for _, ix := range s.Indexes {
		var usable []int
		for _, c := range ix.Columns {
			i := slices.IndexFunc(s.identity, func(id column) bool { return id.name == c.Name })
			if i < 0 || ix.Partial || s.keyless && !s.Table.ColumnNamed(c.Name).NotNull {
				break
			}
			usable = append(usable, i)
		}
		isKey := ix.Unique && len(usable) == ix.Width && !s.keyless
		if (ix.Unique || ix.Exclusion) && !ix.Deferrable && (!isKey || len(usable) < len(s.identity)) {
			s.entangled = true
		}
		if len(usable) > 0 && (!chosen || isKey && !s.indexed) {
			for n, i := range usable {
				s.identity[i].probe = &ix.Columns[n]
			}
			chosen, s.indexed = true, isKey
		}
	}
}

// keyText reads like PostgreSQL's own "(id)=(7)".
func (s *shape) keyText(row change.Row) string {
	names, values := make([]string, len(s.identity)), make(change.Row, len(s.identity))
	for i, c := range s.identity {
		names[i], values[i] = c.name, row[c.place]
	}
	return keyText(names, values)
}

func keyText(names []string, values change.Row) string {
	texts := make([]string, len(values))
	for i, v := range values {
		if texts[i] = fmt.Sprintf("%.80s", v.Text); v.State != change.Text {
			texts[i] = "null"
		}
	}
	return "(" + strings.Join(names, ", ") + ")=(" + strings.Join(texts, ", ") + ")"
}

// needCopy says that a table's rows here cannot be carried forward by the stream.
type needCopy struct{ oid uint32 }

func (needCopy) Error() string { return catalog.ErrNeedCopy.Error() }
func (needCopy) Unwrap() error { return catalog.ErrNeedCopy }
