// Package projection turns a table's description and changes into those of a projection of it. To a replica,
// a projection is a table like any other. The package does no I/O: what needs PostgreSQL comes in a Plan,
// and through an Evaluator.
package projection

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Query is a projection's columns and filter, as the origin's PostgreSQL has read them. Its SQL
// is as PostgreSQL prints it, so it needs no search path, and names columns without their table.
type Query struct {
	// Outputs is nil for all columns.
	Outputs []Output
	// Filter is empty for all rows.
	Filter string
}

// Output is one column of a projection.
type Output struct {
	Name string
	// Source names the table's column that it repeats. It is empty for an expression.
	Source string
	SQL    string
}

// Plan is a Query that is ready to run. It is immutable.
type Plan struct {
	Query
	// ID stands in for the projection's OID, and Schema and Name are those at its replicas.
	ID           uint32
	Schema, Name string
	// Table is the description that the query was read against.
	Table *catalog.Table
	// Expressions describes a table that has the outputs without a Source as its columns.
	Expressions catalog.Table
	// Functions has the OIDs, bodies and row versions of those that the query calls, outside PostgreSQL's own. The
	// version shows a body that was replaced and put back, as rows may have been computed in between.
	Functions string
	// Salt keeps a replica from guessing what a revision was made from.
	Salt string
}

// OutputsOf returns the outputs for a table that the query fits.
func (q Query) OutputsOf(t *catalog.Table) []Output {
	if q.Outputs != nil {
		return q.Outputs
	}
	outputs := make([]Output, len(t.Columns))
	for i, c := range t.Columns {
		outputs[i] = Output{Name: c.Name, Source: c.Name, SQL: pg.Ident(c.Name)}
	}
	return outputs
}

// isLogged reports whether the log has a column's values. Those of any other are computed again.
func isLogged(t *catalog.Table, c *catalog.Column) bool {
	return c.Generated == "" || c.Generated == "s" && t.SendsGenerated
}

// computed returns the outputs whose values are not in the log.
func (q Query) computed(t *catalog.Table) []Output {
	return slices.DeleteFunc(slices.Clone(q.OutputsOf(t)), func(o Output) bool {
		source := t.ColumnNamed(o.Source)
		return o.Source != "" && (source == nil || isLogged(t, source))
	})
}

// inputs returns the columns that the filter and the computed outputs read: those that are
// logged, and the generated ones that are not. The former include what the latter are made from.
func (q Query) inputs(t *catalog.Table) (logged, generated []catalog.Column) {
	names := t.ColumnsIn(q.Filter)
	for _, o := range q.computed(t) {
		names = append(names, t.ColumnsIn(o.SQL)...)
	}
	for _, c := range t.Columns {
		if !isLogged(t, &c) && slices.Contains(names, c.Name) {
			generated = append(generated, c)
			names = append(names, t.ColumnsIn(c.Default)...)
		}
	}
	for _, c := range t.Columns {
		if isLogged(t, &c) && slices.Contains(names, c.Name) {
			logged = append(logged, c)
		}
	}
	return logged, generated
}

// Inputs returns the columns whose values an Evaluator takes.
func (p *Plan) Inputs() []catalog.Column {
	logged, _ := p.inputs(p.Table)
	return logged
}

// GeneratesOtherwise reports whether a partition has an expression of its own for a generated column that the plan computes again.
func (p *Plan) GeneratesOtherwise(partition *catalog.Table) bool {
	_, generated := p.inputs(p.Table)
	return slices.ContainsFunc(generated, func(c catalog.Column) bool {
		own := partition.ColumnNamed(c.Name)
		return own != nil && own.Default != c.Default
	})
}

// NeedsEvaluator is false for a projection that only picks and renames columns.
func (p *Plan) NeedsEvaluator() bool { return p.Filter != "" || len(p.computed(p.Table)) > 0 }

// basis is all that decides which rows and values a projection makes of a table's rows.
type basis struct {
	Salt, Functions string
	Query           Query
	Expressions     catalog.Table
	Table           uint32
	Name            string
	// Sources has the numbers of the listed columns, or 0 for one that is missing.
	Sources  []int16
	Computed []Output
	Inputs   []catalog.Column
	Types    []catalog.Type
}

// basisOn sums up the plan's basis for a description of its table.
func (p *Plan) basisOn(t *catalog.Table) uint64 {
	b := basis{Salt: p.Salt, Functions: p.Functions, Query: p.Query, Expressions: p.Expressions, Table: t.OID, Name: t.SQL(), Computed: p.computed(t)}
	for _, o := range p.Outputs {
		var number int16
		if source := t.ColumnNamed(o.Source); source != nil {
			number = source.Num
		}
		b.Sources = append(b.Sources, number)
	}
	var types []string
	for _, c := range slices.Concat(p.inputs(t)) {
		input := catalog.Column{Num: c.Num, Name: c.Name, Type: c.Type, TypeOID: c.TypeOID, Collation: c.Collation}
		if !isLogged(t, &c) {
			input.Default = c.Default
		}
		b.Inputs = append(b.Inputs, input)
		types = append(types, c.Type)
	}
	b.Types, _ = typesUnder(t.Types, types)
	return sum(b)
}

// Basis is the same for two plans exactly if they make the same rows.
func (p *Plan) Basis() uint64 { return p.basisOn(p.Table) }

// sum hashes a value into a number that PostgreSQL's bigint holds.
func sum[T any](value T) uint64 {
	text, _ := json.Marshal(value) // descriptions always encode
	hash := sha256.Sum256(text)
	return binary.BigEndian.Uint64(hash[:]) >> 1
}
