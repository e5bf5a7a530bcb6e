package projection

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
)

// firstOwnNumber is above the number of any table's column. An output that repeats a column has that column's number,
// so that a replica follows a rename. Other outputs are numbered from here.
const firstOwnNumber = 2000

// ownNumber returns a number that d does not have yet. It goes by the output's SQL and not by its place in the list. A
// replica would otherwise take another expression in that place for a new alias, and its views would show the new values.
func (p *Plan) ownNumber(d *catalog.Table, o Output) int16 {
	for attempt := 0; ; attempt++ {
		number := int16(firstOwnNumber + sum([]string{p.Salt, o.SQL, strconv.Itoa(attempt)})%(math.MaxInt16-firstOwnNumber))
		if d.Column(number) == nil {
			return number
		}
	}
}

// describe returns the projection's description, but for its Revision. It starts from nothing and adds
// what belongs to projected columns, so that a field which descriptions gain is withheld too.
func (p *Plan) describe(t *catalog.Table) catalog.Table {
	d := catalog.Table{
		OID:         p.ID,
		Schema:      p.Schema,
		Name:        p.Name,
		Table:       placement.Projected(p.Schema + "." + p.Name),
		Term:        t.Term,
		Lineage:     catalog.Lineage{Past: t.Past},
		Listed:      p.Outputs != nil,
		Readers:     t.Readers,
		SchemaUsers: t.SchemaUsers,
		RowSecurity: t.RowSecurity,
	}
	names := map[string]string{} // of the table's columns in the projection
	for _, o := range p.OutputsOf(t) {
		column := p.describeColumn(t, o)
		if o.Source == "" || names[o.Source] != "" {
			column.Num = p.ownNumber(&d, o)
		} else {
			names[o.Source] = o.Name
		}
		d.Columns = append(d.Columns, column)
	}
	if !slices.ContainsFunc(t.Key, func(number int16) bool { return d.Column(number) == nil }) {
		d.Key = t.Key
	}
	d.Full = len(d.Key) == 0
	d.Indexes = p.describeIndexes(t, names)
	d.Checks = p.describeChecks(t, names)
	p.describeNeeds(t, &d)
	return d
}

// describeColumn makes an ordinary column of any kind, as a projection is never written.
func (p *Plan) describeColumn(t *catalog.Table, o Output) catalog.Column {
	source := t.ColumnNamed(o.Source)
	if o.Source == "" {
		source = p.Expressions.ColumnNamed(o.Name)
	}
	column := catalog.Column{
		Num:       source.Num,
		Name:      o.Name,
		Type:      source.Type,
		TypeOID:   source.TypeOID,
		TypeMod:   source.TypeMod,
		Collation: source.Collation,
		NotNull:   source.NotNull,
		Missing:   source.Missing,
	}
	if source.Generated == "" && !source.HasCode {
		column.Default = source.Default
		column.Operators = source.Operators
	}
	return column
}

// translate gives a definition the projection's names. It fails if the definition uses a column that has none.
func translate(t *catalog.Table, names map[string]string, definition string) (translated string, ok bool) {
	ok = !catalog.UsesWholeRow(definition)
	translated = t.ReplaceColumns(definition, func(c catalog.Column) string {
		name, isProjected := names[c.Name]
		ok = ok && isProjected
		return pg.Ident(name)
	})
	if !slices.ContainsFunc(t.ColumnsIn(definition), func(name string) bool { return names[name] != name }) {
		return definition, ok
	}
	return translated, ok
}

// included is the clause for the columns that an index only stores.
var included = regexp.MustCompile(` INCLUDE \((?:"[^"]*"|[^")])*\)`)

func (p *Plan) describeIndexes(t *catalog.Table, names map[string]string) (indexes []catalog.Index) {
	for _, index := range t.Indexes {
		definition, ok := translate(t, names, index.Definition)
		name := p.rename(t, index.Name)
		if !ok && index.IsKey {
			// The key's own name may list what it includes.
			definition, ok = translate(t, names, included.ReplaceAllString(index.Definition, ""))
			name = p.Name + "_key"
		}
		if ok {
			index.Definition = definition
			index.Name = name
			index.Inherited = false
			indexes = append(indexes, index)
		}
	}
	return indexes
}

func (p *Plan) describeChecks(t *catalog.Table, names map[string]string) (checks []catalog.Check) {
	for _, check := range t.Checks {
		if definition, ok := translate(t, names, check.Definition); ok {
			check.Definition = definition
			check.Name = p.rename(t, check.Name)
			checks = append(checks, check)
		}
	}
	return checks
}

// rename puts the projection's name in place of the table's at the start of another name, if that then fits.
func (p *Plan) rename(t *catalog.Table, name string) string {
	const longest = 63
	rest, hasPrefix := strings.CutPrefix(name, t.Name+"_")
	if renamed := p.Name + "_" + rest; hasPrefix && len(renamed) <= longest {
		return renamed
	}
	return name
}

// describeNeeds adds the types, extensions and collations that the rest of d names.
func (p *Plan) describeNeeds(t, d *catalog.Table) {
	var columns, others []string
	for _, c := range d.Columns {
		columns = append(columns, c.Type, c.Collation)
		others = append(others, c.Default)
	}
	for _, index := range d.Indexes {
		others = append(others, index.Definition)
	}
	for _, check := range d.Checks {
		others = append(others, check.Definition)
	}
	known := slices.Clone(t.Types)
	for _, typ := range p.Expressions.Types {
		if !slices.ContainsFunc(known, func(other catalog.Type) bool { return other.OID == typ.OID }) {
			known = append(known, typ)
		}
	}
	_, essential := typesUnder(known, columns)
	types, all := typesUnder(known, slices.Concat(columns, others))
	d.Types = types
	d.Extensions = neededExtensions(slices.Concat(t.Extensions, p.Expressions.Extensions), namesIn(essential), namesIn(all), types)
	for _, collation := range t.Collations {
		if slices.Contains(essential, collation.Name) {
			d.Collations = append(d.Collations, collation)
		}
	}
}

func namesIn(definitions []string) (names []catalog.QualifiedName) {
	for _, definition := range definitions {
		names = append(names, catalog.QualifiedNames(definition)...)
	}
	return names
}

// typesUnder returns those of the types that some definitions name, directly or through each other, in the given
// order. It also returns the definitions together with those of the types' parts.
func typesUnder(types []catalog.Type, definitions []string) (used []catalog.Type, all []string) {
	all = slices.Clone(definitions)
	isUsed := map[uint32]bool{}
	for i := 0; i < len(all); i++ {
		names := catalog.QualifiedNames(all[i])
		for _, typ := range types {
			own := append(catalog.QualifiedNames(typ.Multirange), catalog.QualifiedName{Schema: typ.Schema, Name: typ.Name})
			if !isUsed[typ.OID] && slices.ContainsFunc(own, func(name catalog.QualifiedName) bool { return slices.Contains(names, name) }) {
				isUsed[typ.OID] = true
				all = append(all, partsOf(typ)...)
			}
		}
	}
	return slices.DeleteFunc(append(used, types...), func(typ catalog.Type) bool { return !isUsed[typ.OID] }), all
}

func partsOf(typ catalog.Type) []string {
	parts := []string{typ.Base, typ.Collation}
	for _, c := range typ.Columns {
		parts = append(parts, c.Type, c.Collation)
	}
	for _, check := range typ.Checks {
		parts = append(parts, check.Definition)
	}
	return parts
}

// neededExtensions returns those that have an essential type. Descriptions do not say which has a function
// or an operator class, so every optional one in the schema of such a name is returned too.
func neededExtensions(extensions []catalog.Extension, essential, all []catalog.QualifiedName, types []catalog.Type) (needed []catalog.Extension) {
	others := slices.DeleteFunc(slices.Clone(all), func(name catalog.QualifiedName) bool {
		return slices.ContainsFunc(types, func(typ catalog.Type) bool { return typ.Schema == name.Schema && typ.Name == name.Name }) ||
			slices.ContainsFunc(extensions, func(e catalog.Extension) bool { return slices.Contains(namesIn(e.Types), name) })
	})
	for _, e := range extensions {
		isEssential := slices.ContainsFunc(namesIn(e.Types), func(name catalog.QualifiedName) bool { return slices.Contains(essential, name) })
		mayHelp := slices.ContainsFunc(others, func(name catalog.QualifiedName) bool { return name.IsIn(e) })
		isListed := slices.ContainsFunc(needed, func(other catalog.Extension) bool { return other.Name == e.Name })
		if (isEssential || mayHelp) && !isListed {
			needed = append(needed, catalog.Extension{Name: e.Name, Schema: e.Schema, Optional: !isEssential})
		}
	}
	return needed
}
