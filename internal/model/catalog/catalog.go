// Package catalog owns the description of a table, as the origin's event
// triggers write it and replicas read it. It does no I/O.
package catalog

import (
	"hash/crc32"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
)

// Entry is one table's description at one point in the origin's history.
type Entry struct {
	// Version is shared by the entries of one DDL statement, and grows with each.
	Version  uint64   `json:"version"`
	Fate     Fate     `json:"fate,omitempty"`
	Contents Contents `json:"contents,omitempty"`
	Table    Table    `json:"table"`
	// Gone says that a table which had Left has since been dropped.
	Gone bool `json:"gone,omitempty"`
	// Baseline is the digest of the table's rows at the start of the epoch, if another epoch came before.
	Baseline string `json:"baseline,omitempty"`
	// HandOver is set if the table has Left for another primary.
	HandOver *HandOver `json:"hand_over,omitempty"`
}

// HandOver is a primary's last word on a table. It follows all of the rows that were written there.
type HandOver struct {
	To   string `json:"to"`
	Term uint64 `json:"term"`
	// Sequences are sent only to the new primary.
	Sequences []Sequence `json:"sequences,omitempty"`
}

// Fate says why a table is no longer replicated. It is empty while it still is.
type Fate string

// A table may be dropped, or still exist but have left the publication.
const (
	Dropped Fate = "dropped"
	Left    Fate = "left"
)

// Contents says what a replica can know of the rows at an entry. It is empty if
// the log has carried them all along.
type Contents string

// What an entry can say of a table's rows.
const (
	Empty    Contents = "empty"
	Unlogged Contents = "unlogged" // they came or changed outside the log: a copy is needed
	Moved    Contents = "moved"    // they are as at the last of the table's Past
)

// Table describes a table or a partitioned table. OIDs and column numbers are
// those of the database that wrote it, and hold for one epoch.
type Table struct {
	OID    uint32 `json:"oid"`
	Schema string `json:"schema"`
	Name   string `json:"name"`
	placement.Table

	// Term is explained in package move. A projection has that of its table, and its Past.
	Term uint64 `json:"term,omitempty"`
	Lineage

	// Revision is set for a projection. It changes with the description, and with all that decides the rows.
	Revision uint64 `json:"revision,omitempty"`
	// Listed is set for a projection whose columns the map lists.
	Listed bool `json:"listed,omitempty"`

	Columns []Column `json:"columns,omitempty"`
	// Key has the numbers of the columns that identify a row; none if only the whole row does.
	Key []int16 `json:"key,omitempty"`
	// Full is set if the log carries whole old rows.
	Full bool `json:"full,omitempty"`
	// SendsGenerated is set if the log carries stored generated columns.
	SendsGenerated bool `json:"sends_generated,omitempty"`

	PartitionBy   string `json:"partition_by,omitempty"`
	PartitionCode bool   `json:"partition_code,omitempty"`
	// PartitionOperators are those that PartitionBy uses without a schema. See Operator.
	PartitionOperators []Operator `json:"partition_operators,omitempty"`
	// Bound is set for a partition, whose Inherits then has its one parent.
	Bound    string   `json:"bound,omitempty"`
	Inherits []uint32 `json:"inherits,omitempty"`
	// Joined changes when the table leaves a parent and comes back.
	Joined string `json:"joined,omitempty"`
	// Parents are the partitioned tables above a partition, nearest first.
	Parents []Table `json:"parents,omitempty"`
	// Unlogged is set in the last entry of a table that has left by SET UNLOGGED.
	Unlogged bool `json:"unlogged,omitempty"`
	// UnloggedPartitions are the partitions below a partitioned table whose rows the log
	// never carries: unlogged and foreign tables.
	UnloggedPartitions []placement.Table `json:"unlogged_partitions,omitempty"`
	// ForeignAddedColumns are the columns that a partition has only because another site added them to its parent.
	ForeignAddedColumns []ForeignAddedColumn `json:"echoes,omitempty"`

	Indexes     []Index      `json:"indexes,omitempty"`
	Checks      []Check      `json:"checks,omitempty"`
	ForeignKeys []ForeignKey `json:"foreign_keys,omitempty"`
	// Types come in an order in which they can be created.
	Types      []Type      `json:"types,omitempty"`
	Extensions []Extension `json:"extensions,omitempty"`
	// Collations are those that its columns and types need. Earlier releases list none.
	Collations []Collation `json:"collations,omitempty"`

	// Readers and SchemaUsers are role names; the empty name is PUBLIC.
	Readers     []string `json:"readers,omitempty"`
	SchemaUsers []string `json:"schema_users,omitempty"`
	RowSecurity bool     `json:"row_security,omitempty"`
}

// Column is a column of a table, or an attribute of a composite type.
type Column struct {
	Num       int16  `json:"num"`
	Name      string `json:"name"`
	Type      string `json:"type"`
	TypeOID   uint32 `json:"type_oid"`
	TypeMod   int32  `json:"type_mod"`
	Collation string `json:"collation,omitempty"`
	NotNull   bool   `json:"not_null,omitempty"`
	// Identity is "a" for ALWAYS or "d" for BY DEFAULT.
	Identity string `json:"identity,omitempty"`
	// Generated is "s" for stored or "v" for virtual; Default is then the expression.
	Generated string `json:"generated,omitempty"`
	Default   string `json:"default,omitempty"`
	// Travels is set if the origin generates it, and one replica stores the values as those of an ordinary column. See WithValues.
	Travels bool `json:"travels,omitempty"`
	// ExpressionOID changes when a generated column's expression is replaced.
	ExpressionOID uint32 `json:"expression_oid,omitempty"`
	// HasCode is set if Default calls a function that is not carried.
	HasCode bool `json:"has_code,omitempty"`
	// Operators are those that Default uses without a schema. See Operator.
	Operators []Operator `json:"operators,omitempty"`
	// Dependencies is set for a generated column. It is nil, not empty, from a release that does not describe
	// them.
	Dependencies []Dependency `json:"reliances,omitzero"`
	// Sequence names the sequence of a serial column.
	Sequence string `json:"sequence,omitempty"`
	// Missing is the value of the rows that were there when the column was added.
	Missing *string `json:"missing,omitempty"`
}

// Portable reports whether the column's binary form means the same on every
// supported server. That of interval does not: 17 gave two of its values to infinity.
func (c Column) Portable() bool {
	switch c.TypeOID {
	case pgtype.BoolOID, pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID,
		pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.ByteaOID, pgtype.UUIDOID, pgtype.JSONOID, pgtype.JSONBOID,
		pgtype.DateOID, pgtype.TimeOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		return true
	}
	return false
}

// ForeignAddedColumn says which database's migration added a column, by the Version of its Entry.
type ForeignAddedColumn struct {
	Column  string `json:"column"`
	Origin  string `json:"origin"`
	Version uint64 `json:"version"`
}

// Index is an index, or the constraint that owns one.
type Index struct {
	OID        uint32 `json:"oid"`
	Name       string `json:"name"`
	Unique     bool   `json:"unique,omitempty"`
	Constraint bool   `json:"constraint,omitempty"`
	IsKey      bool   `json:"is_key,omitempty"`
	// Inherited is set for a partition's part of its parent's index.
	Inherited bool `json:"inherited,omitempty"`
	// Definition is a constraint's text, or an index's from USING on.
	Definition string     `json:"definition"`
	Operators  []Operator `json:"operators,omitempty"`
	Carried    bool       `json:"carried,omitempty"`
}

// Check is a CHECK constraint. One that is not Carried is described only so that
// a replica which has it too can follow its removal.
type Check struct {
	OID        uint32     `json:"oid"`
	Name       string     `json:"name"`
	Definition string     `json:"definition"`
	Operators  []Operator `json:"operators,omitempty"`
	Carried    bool       `json:"carried,omitempty"`
	// Mutable is set if it may judge a row otherwise at another time or in another session.
	Mutable bool `json:"mutable,omitempty"`
	// Waived is set if it lets the rows of a stream pass. Definition lacks the condition that does so.
	Waived bool `json:"waived,omitempty"`
}

// SQL is the check as ADD CONSTRAINT takes it.
func (k Check) SQL() string {
	if !k.Waived {
		return k.Definition
	}
	definition, noInherit := strings.CutSuffix(k.Definition, " NO INHERIT")
	definition = "CHECK (current_setting('session_replication_role') = 'replica' OR " + strings.TrimPrefix(definition, "CHECK ") + ")"
	if noInherit {
		definition += " NO INHERIT"
	}
	return definition
}

// ForeignKey is a foreign key of which the table is the child.
type ForeignKey struct {
	Name          string  `json:"name"`
	Columns       []int16 `json:"columns"`
	Parent        uint32  `json:"parent"`
	ParentColumns []int16 `json:"parent_columns"`
	Valid         bool    `json:"valid,omitempty"`
	MatchFull     bool    `json:"match_full,omitempty"`
	Inherited     bool    `json:"inherited,omitempty"`
}

// TypeKind is pg_type.typtype.
type TypeKind string

// The kinds of type that are carried.
const (
	Enum      TypeKind = "e"
	Domain    TypeKind = "d"
	Composite TypeKind = "c"
	Range     TypeKind = "r"
)

// Type is a user-defined type.
type Type struct {
	OID        uint32   `json:"oid"`
	Schema     string   `json:"schema"`
	Name       string   `json:"name"`
	Kind       TypeKind `json:"kind"`
	Labels     []Label  `json:"labels,omitempty"`
	Base       string   `json:"base,omitempty"`
	Collation  string   `json:"collation,omitempty"`
	Multirange string   `json:"multirange,omitempty"`
	NotNull    bool     `json:"not_null,omitempty"`
	Checks     []Check  `json:"checks,omitempty"`
	Columns    []Column `json:"columns,omitempty"`
	// OperatorClass orders a range's bounds, if the default one does not.
	OperatorClass string `json:"operator_class,omitempty"`
}

// Label is one value of an enum.
type Label struct {
	OID  uint32 `json:"oid"`
	Name string `json:"name"`
}

// Extension is an extension that a table needs. Schema is already quoted.
type Extension struct {
	Name   string `json:"name"`
	Schema string `json:"schema"`
	// Optional is set if only indexes, checks and defaults need it.
	Optional bool `json:"optional,omitempty"`
	// Types are those of its types that the table uses, as in SQL.
	Types []string `json:"types,omitempty"`
}

// Collation is a collation that a table needs. Name is as in SQL, and has a schema unless that is pg_catalog.
type Collation struct {
	Name string `json:"name"`
	// Options are those of CREATE COLLATION.
	Options string `json:"options"`
}

// String is the table's name as the map spells it.
func (t *Table) String() string { return t.Schema + "." + t.Name }

// SQL is the table's quoted name.
func (t *Table) SQL() string { return pg.Ident(t.Schema, t.Name) }

// SQL is the type's quoted name.
func (t *Type) SQL() string { return pg.Ident(t.Schema, t.Name) }

// Partitioned reports whether the table has partitions instead of rows.
func (t *Table) Partitioned() bool { return t.PartitionBy != "" }

// Column returns the column with that number, or nil.
func (t *Table) Column(num int16) *Column {
	return Find(t.Columns, func(c Column) bool { return c.Num == num })
}

// ColumnNamed returns the column with that name, or nil.
func (t *Table) ColumnNamed(name string) *Column {
	return Find(t.Columns, func(c Column) bool { return c.Name == name })
}

// Sent returns the columns of a row in the log, in order.
func (t *Table) Sent() []Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c Column) bool {
		return c.Generated == "v" || c.Generated != "" && !t.SendsGenerated
	})
}

// Stored returns the columns of a row in a copy, in order: those that are not generated.
func (t *Table) Stored() []Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c Column) bool { return c.Generated != "" })
}

// Fingerprint is what the log must say of rows that fit this description.
func (t *Table) Fingerprint() Fingerprint {
	var f Fingerprint
	for _, c := range t.Sent() {
		f = f.With(c.Name, t.Full || slices.Contains(t.Key, c.Num))
	}
	return f
}

// Fingerprint sums up the columns of logged rows, so that a replica notices
// a schema change that slipped past the event triggers.
type Fingerprint uint32

// With adds the next column.
func (f Fingerprint) With(name string, identifies bool) Fingerprint {
	end := byte(0)
	if identifies {
		end = 1
	}
	return Fingerprint(crc32.Update(uint32(f), crc32.IEEETable, append([]byte(name), end)))
}

// Names returns the columns' names.
func Names(columns []Column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}

// Find returns the first item that fits, or nil.
func Find[T any](items []T, fits func(T) bool) *T {
	if i := slices.IndexFunc(items, fits); i >= 0 {
		return &items[i]
	}
	return nil
}
