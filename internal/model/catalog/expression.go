package catalog

import (
	"regexp"
	"slices"
	"strings"
)

// Operator is an operator from outside pg_catalog. An expression's operators are listed only if its text
// cannot name the schema of one of them, as with NULLIF.
type Operator struct {
	// Schema is already quoted.
	Schema string `json:"schema"`
	Name   string `json:"name"`
	// Operands has the types, in parentheses.
	Operands string `json:"operands"`
}

// DependencyKind says what sort of thing a Dependency is on.
type DependencyKind string

// The things that make one expression give other values in another database.
const (
	OnLocale   DependencyKind = "locale"
	OnSearch   DependencyKind = "search" // a text search configuration
	OnFunction DependencyKind = "function"
	OnEncoding DependencyKind = "encoding"
	OnZone     DependencyKind = "zone"
)

// Dependency is something that a generated column's values depend on, besides its expression and its row.
type Dependency struct {
	Kind DependencyKind `json:"kind"`
	// Name is that of the function, configuration or time zone, or says what the locale or encoding is used for.
	Name string `json:"name"`
	// Setting is an encoding, or a locale as the options of CREATE COLLATION.
	Setting string `json:"setting,omitempty"`
	// Digest sums up how the thing behaves. It is empty where that could not be tested.
	Digest string `json:"mark,omitempty"`
	// Fixed is set if the database's own locale counts, whatever a COLLATE clause says.
	Fixed bool `json:"fixed,omitempty"`
}

// codeset is the part of a locale's name that tells its encoding.
var codeset = regexp.MustCompile(`\.[\w-]+`)

func (r Dependency) sameSubject(other Dependency) bool {
	return r.Kind == other.Kind && r.Name == other.Name
}

// behavesLike compares the digests, or the settings if either end has no digest.
func (r Dependency) behavesLike(other Dependency) bool {
	if !r.sameSubject(other) {
		return false
	}
	if r.Digest != "" && other.Digest != "" {
		return r.Digest == other.Digest
	}
	return strings.EqualFold(codeset.ReplaceAllString(r.Setting, ""), codeset.ReplaceAllString(other.Setting, ""))
}

// Disagreement is a Dependency of one column in two databases. At an end that lacks
// it, only Kind and Name are set.
type Disagreement struct{ There, Here Dependency }

// Disagree returns the first reason why the column here may compute other values than
// the origin's, or nil. It finds none if the origin's release does not describe them.
func Disagree(there, here Column) *Disagreement {
	if there.Dependencies == nil {
		return nil
	}
	for _, theirs := range there.Dependencies {
		if slices.ContainsFunc(here.Dependencies, theirs.behavesLike) {
			continue
		}
		if ours := Find(here.Dependencies, theirs.sameSubject); ours != nil {
			return &Disagreement{There: theirs, Here: *ours}
		}
		// A listed function may only share its name with the one that is called. If it is
		// called, its absence here causes an error anyway.
		if theirs.Kind != OnFunction {
			return &Disagreement{There: theirs, Here: Dependency{Kind: theirs.Kind, Name: theirs.Name}}
		}
	}
	// A nondeterministic collation, or SQL_ASCII, makes a difference where nothing else would.
	for _, ours := range here.Dependencies {
		if (ours.Kind == OnLocale || ours.Kind == OnEncoding) && !slices.ContainsFunc(there.Dependencies, ours.behavesLike) {
			return &Disagreement{There: Dependency{Kind: ours.Kind, Name: ours.Name}, Here: ours}
		}
	}
	return nil
}

// Generated returns the generated columns, stored and virtual.
func (t *Table) Generated() []Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c Column) bool { return c.Generated == "" })
}
