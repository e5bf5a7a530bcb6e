// Package differences lists what a table's old primary has and its new primary lacks, with the
// SQL that adds it.
//
// Inspect or FromDescriptions makes an Inventory of the old primary. Missing makes one of the new
// primary and compares the two, which does no I/O. In the comparison "theirs" is the old primary's
// and "ours" the new one's. Objects are matched by their definitions, and columns by their names.
package differences

import (
	"satchel/internal/platform/pg"
)

// The kinds of status.Gap.
const (
	KindTable       = "table"
	KindDomain      = "domain"
	KindColumn      = "column"
	KindGenerated   = "generated column"
	KindNotNull     = "not null"
	KindDefault     = "default"
	KindIdentity    = "identity"
	KindSequence    = "sequence"
	KindCheck       = "check"
	KindUnique      = "unique"
	KindExclusion   = "exclusion"
	KindForeignKey  = "foreign key"
	KindTrigger     = "trigger"
	KindRule        = "rule"
	KindPolicy      = "policy"
	KindRowSecurity = "row security"
	KindGrant       = "grant"
)

// Inventory is what decides, in one database, who may write some tables and which rows they take.
type Inventory struct {
	// Tables includes the partitioned tables above those that were asked for.
	Tables []Table `json:"tables,omitempty"`
	// Domains come after those that they are built from.
	Domains   []Domain   `json:"domains,omitempty"`
	Sequences []Sequence `json:"sequences,omitempty"`
	Functions []Function `json:"functions,omitempty"`
	// Roles are those that the rest names.
	Roles []Role `json:"roles,omitempty"`
	// Described is set if it comes from stored descriptions, which tell only a part.
	Described bool `json:"described,omitempty"`

	// found is set only at the new primary.
	found found
}

// found is what the new primary has of the things that the old one's inventory names.
type found struct {
	// Version is server_version_num.
	Version    int      `json:"version"`
	Schemas    []string `json:"schemas"`
	Extensions []string `json:"extensions"`
	// Relations are tables, indexes and all else that shares their names.
	Relations []Name `json:"relations"`
	// Grants are those that hold in effect, be it through PUBLIC, a membership or as a superuser.
	Grants []Grant `json:"grants"`
}

// Name is that of an object in a schema.
type Name struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

// String is the name as the map spells it.
func (n Name) String() string { return n.Schema + "." + n.Name }

// SQL is the quoted name.
func (n Name) SQL() string { return pg.Ident(n.Schema, n.Name) }

// Table is a table or a partitioned table.
type Table struct {
	Name
	// Moving is not set for a partitioned table that is listed only for its partitions' sake.
	Moving      bool `json:"moving,omitempty"`
	Partitioned bool `json:"partitioned,omitempty"`
	Partition   bool `json:"partition,omitempty"`
	// Parents are the tables that it inherits from, or is a partition of.
	Parents []Name `json:"parents,omitempty"`
	Owner   string `json:"owner,omitempty"`

	RowSecurity      bool `json:"row_security,omitempty"`
	ForceRowSecurity bool `json:"force_row_security,omitempty"`

	Columns []Column `json:"columns,omitempty"`
	Objects []Object `json:"objects,omitempty"`
	// Grants are those that its writers have and need. They are sorted by role, with PUBLIC first.
	Grants []Grant `json:"grants,omitempty"`
}

// Column is a column of a table.
type Column struct {
	Name      string `json:"name"`
	Type      string `json:"type"`
	Collation string `json:"collation,omitempty"`
	// NotNull is set only if all rows obey it. One that is NOT VALID is listed as a check.
	NotNull bool `json:"not_null,omitempty"`
	// Identity is "a" for ALWAYS or "d" for BY DEFAULT.
	Identity string `json:"identity,omitempty"`
	// Generated is "s" for stored or "v" for virtual. Default is then the expression, if that is known.
	Generated string `json:"generated,omitempty"`
	Default   string `json:"default,omitempty"`
	Needs     Needs  `json:"needs,omitzero"`
}

// Object is a constraint, a unique index, a trigger, a rule or a policy.
type Object struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Definition follows the name in the statement that creates it; for a policy or an index it
	// follows the table. It lacks NOT VALID, and the condition that waives a check.
	Definition string `json:"definition"`
	// Constraint is set for all constraints, and for a constraint trigger.
	Constraint bool `json:"constraint,omitempty"`
	// Unproven is set if the rows that are there already may violate it.
	Unproven bool `json:"unproven,omitempty"`
	// Inherited is set if it comes from a parent, and so cannot be dropped by itself.
	Inherited bool `json:"inherited,omitempty"`
	// Mode is as pg_trigger.tgenabled, or empty for what cannot be disabled.
	Mode  string `json:"mode,omitempty"`
	Needs Needs  `json:"needs,omitzero"`
}

// The modes in which an object does not act on an application's writes.
const (
	disabled    = "D"
	replicaOnly = "R"
)

func (o Object) inForce() bool { return o.Mode != disabled && o.Mode != replicaOnly }

// Needs are the things that must exist before a definition can be created.
type Needs struct {
	// Functions has signatures.
	Functions  []string    `json:"functions,omitempty"`
	Sequences  []Name      `json:"sequences,omitempty"`
	Tables     []Name      `json:"tables,omitempty"`
	Extensions []Extension `json:"extensions,omitempty"`
	Roles      []string    `json:"roles,omitempty"`
	// Unknown is set if it may call functions that a description does not name.
	Unknown bool `json:"unknown,omitempty"`
	// Address is the catalog row to look the rest up by. It is empty once that is done.
	Address address `json:"address,omitzero"`
}

type address struct {
	Catalog string `json:"catalog"`
	OID     uint32 `json:"oid"`
}

// Extension is an extension, and the schema that it is in.
type Extension struct {
	Name   string `json:"name"`
	Schema string `json:"schema"`
}

// Domain is a domain that a column's type is, or is built from.
type Domain struct {
	Name
	// Table is the first that uses it.
	Table   Name     `json:"table"`
	Base    string   `json:"base"`
	NotNull bool     `json:"not_null,omitempty"`
	Default string   `json:"default,omitempty"`
	Checks  []Object `json:"checks,omitempty"`
	// Needs are those of Default.
	Needs Needs `json:"needs,omitzero"`
}

// Sequence is a sequence that a definition uses, or that of an identity column.
type Sequence struct {
	Name
	// Table and Column are set if it belongs to a column.
	Table    Name   `json:"table,omitzero"`
	Column   string `json:"column,omitempty"`
	Identity bool   `json:"identity,omitempty"`
	// Type, Increment and Range are unknown to a description. Range has the other options of CREATE SEQUENCE.
	Type      string `json:"type,omitempty"`
	Increment int64  `json:"increment,omitempty"`
	Range     string `json:"range,omitempty"`
}

// Function is a function or procedure that comes with neither PostgreSQL nor an extension.
type Function struct {
	Name
	Signature string `json:"signature"`
	// Definition is a CREATE OR REPLACE statement. Body is the part of it that the server keeps as it was written.
	Definition string `json:"definition"`
	Body       string `json:"body,omitempty"`
	// Owner is empty for a superuser.
	Owner string `json:"owner,omitempty"`
	// Restricted is set if PUBLIC may not call it. Callers then has those who may.
	Restricted bool     `json:"restricted,omitempty"`
	Callers    []string `json:"callers,omitempty"`
	Needs      Needs    `json:"needs,omitzero"`
}

// Role is a role of the server.
type Role struct {
	Name  string `json:"name"`
	Login bool   `json:"login,omitempty"`
}

// Grant is one privilege of one role.
type Grant struct {
	// Role is empty for PUBLIC.
	Role      string `json:"role"`
	Privilege string `json:"privilege"`
	// On is "TABLE", "SEQUENCE" or "SCHEMA". For the last, Object has no Name.
	On     string `json:"on"`
	Object Name   `json:"object"`
	Column string `json:"column,omitempty"`
}

const (
	onTable    = "TABLE"
	onSequence = "SEQUENCE"
	onSchema   = "SCHEMA"
	// bypassPolicies is listed as a privilege of an owner whom row-level security does not bind.
	bypassPolicies = "BYPASS"
)

// needs returns those of all definitions, to be read or filled in.
func (inv *Inventory) needs() (all []*Needs) {
	for _, t := range inv.Tables {
		for i := range t.Columns {
			all = append(all, &t.Columns[i].Needs)
		}
		for i := range t.Objects {
			all = append(all, &t.Objects[i].Needs)
		}
	}
	for i, d := range inv.Domains {
		all = append(all, &inv.Domains[i].Needs)
		for j := range d.Checks {
			all = append(all, &d.Checks[j].Needs)
		}
	}
	for i := range inv.Functions {
		all = append(all, &inv.Functions[i].Needs)
	}
	return all
}
