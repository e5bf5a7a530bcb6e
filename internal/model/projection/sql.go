package projection

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Select returns the query for the projection's rows. It reads the given tables, which have them all.
func (p *Plan) Select(tables []*catalog.Table) string { return p.SelectWhere(tables, "true") }

// SelectWhere is Select for those of the tables' rows that meet a condition.
func (p *Plan) SelectWhere(tables []*catalog.Table, condition string) string {
	var outputs, read []string
	for _, o := range p.OutputsOf(p.Table) {
		outputs = append(outputs, p.valueOf(o)+" AS "+pg.Ident(o.Name))
		read = append(read, p.Table.ColumnsIn(o.SQL)...)
	}
	read = append(read, p.Table.ColumnsIn(p.Filter)...)
	read = slices.Compact(slices.Sorted(slices.Values(read)))
	var parts []string
	for _, t := range tables {
		parts = append(parts, "SELECT "+pg.Idents(read)+" FROM ONLY "+t.SQL()+" WHERE "+condition)
	}
	return fmt.Sprintf("SELECT %s FROM (%s) AS source%s", strings.Join(outputs, ", "), strings.Join(parts, " UNION ALL "), p.where())
}

func (p *Plan) valueOf(o Output) string {
	if o.Source != "" {
		return o.SQL
	}
	return "(" + o.SQL + ")::" + p.Expressions.ColumnNamed(o.Name).Type
}

func (p *Plan) where() string {
	if p.Filter == "" {
		return ""
	}
	return " WHERE " + p.Filter
}

// Evaluation returns the query that does an Evaluator's work, and how many values it computes. It takes the
// inputs of $2 rows in the text array $1, column after column. For each row that passes the filter it returns
// the row's number, from 1, and the texts of its values. Detours are as from satchel_private.input_detour, by column.
func (p *Plan) Evaluation(detours map[string]string) (sql string, width int) {
	number := "number"
	for p.Table.ColumnNamed(number) != nil {
		number += "_"
	}
	logged, generated := p.inputs(p.Table)
	arrays := []string{"pg_catalog.generate_series(1, $2)"}
	texts := []string{number}
	typed := []string{number}
	for i, c := range logged {
		text := pg.Ident(c.Name)
		arrays = append(arrays, fmt.Sprintf("pg_catalog.unnest($1[%d * $2 + 1 : %d * $2])", i, i+1))
		texts = append(texts, text)
		if detour := detours[c.Name]; detour != "" {
			text += "::" + detour
		}
		typed = append(typed, asColumn(text, c))
	}
	source := fmt.Sprintf("SELECT %s FROM ROWS FROM (%s) AS texts(%s)", strings.Join(typed, ", "), strings.Join(arrays, ", "), strings.Join(texts, ", "))
	if len(generated) > 0 {
		all := []string{"*"}
		for _, c := range generated {
			all = append(all, asColumn(c.Default, c))
		}
		source = fmt.Sprintf("SELECT %s FROM (%s) AS logged", strings.Join(all, ", "), source)
	}
	values := []string{number + " AS number"}
	printed := []string{"number"}
	for i, o := range p.computed(p.Table) {
		name := fmt.Sprintf("value_%d", i)
		values = append(values, p.valueOf(o)+" AS "+name)
		printed = append(printed, pg.TextOf(name))
	}
	// OFFSET keeps each value from being computed twice.
	return fmt.Sprintf("SELECT %s FROM (SELECT %s FROM (%s) AS source%s OFFSET 0) AS computed",
		strings.Join(printed, ", "), strings.Join(values, ", "), source, p.where()), len(values) - 1
}

// asColumn gives a value the type, collation and name of a column.
func asColumn(value string, c catalog.Column) string {
	sql := "(" + value + ")::" + c.Type
	if c.Collation != "" {
		sql += " COLLATE " + c.Collation
	}
	return sql + " AS " + pg.Ident(c.Name)
}
