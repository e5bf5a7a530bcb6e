package config

import (
	"regexp"
	"slices"
	"strings"

	"satchel/internal/model/placement"
)

const (
	// maxExpression bounds the bytes of where, and of each item of columns.
	maxExpression = 64 << 10
	// maxProjections is how many IDs a database has for them.
	maxProjections = 16383
	// maxColumns and maxName are PostgreSQL's limits.
	maxColumns, maxName = 1600, 63
)

func (r *reader) projectionRule(s section) placement.Rule {
	r.onlyKeys(s, projectionKeys)
	c := r.config
	p := &placement.Projection{
		From:         r.text(s, "from", ""),
		Columns:      r.list(s, "columns"),
		Where:        r.expression(s.at.key("where"), r.text(s, "where", "")),
		LocalColumns: r.list(s, "local_columns"),
		Lines: placement.Lines{
			From:         c.Where(s.at.key("from")...),
			Where:        c.Where(s.at.key("where")...),
			LocalColumns: c.Where(s.at.key("local_columns")...),
		},
	}
	for i, item := range p.Columns {
		at := s.at.key("columns").item(i)
		p.Columns[i] = r.expression(at, item)
		p.Lines.Columns = append(p.Lines.Columns, c.Where(at...))
	}
	// An empty filter may be one that was lost in an edit, and would send every row.
	if _, isText := s.values["where"].(string); isText && p.Where == "" {
		r.fail(s.at.key("where"), "where is empty; give a condition, or remove the line to send every row")
	}
	return placement.Rule{
		Match:      []string{r.text(s, "as", p.From)},
		Primary:    r.text(s, "primary", ""),
		Replicas:   r.list(s, "replicas"),
		Projection: p,
	}
}

// expression returns a piece of SQL as it would be in a file with Unix line ends.
func (r *reader) expression(at setting, text string) string {
	if len(text) > maxExpression {
		r.fail(at, "this expression is longer than the limit of %d KiB; put it in an IMMUTABLE function", maxExpression>>10)
	}
	if strings.ContainsRune(text, 0) {
		r.fail(at, "this expression has a NUL character, which SQL cannot have; remove it")
	}
	text = strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n"))
	if found := typographic.FindString(quotedSQL.ReplaceAllString(text, "")); found != "" {
		r.fail(at, "this expression has the character %U outside SQL's quotes, as text pasted from a page may, and PostgreSQL "+
			"would take it for part of a name; retype its quotes and spaces as plain ones", []rune(found)[0])
	}
	return text
}

var (
	// typographic is a curly quote, a space other than the plain one, or an invisible character.
	typographic = regexp.MustCompile(`[\p{Pi}\p{Pf}‚„´\p{Cf}]|[^\PZ ]`)
	// quotedSQL is a string, a quoted name or a comment, where any character may be meant.
	quotedSQL = regexp.MustCompile(`(?s)\b[eE]'(?:\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$\w*\$.*\$\w*\$`)
)

// projection checks what needs no database. Only the primary's can say whether the SQL is right.
func (r *reader) projection(at setting, rule placement.Rule) {
	p := rule.Projection
	if p.From == "" {
		r.fail(at.key("from"), `this projection has no table; add from = "schema.table"`)
	} else {
		r.oneTable(at.key("from"), p.From)
	}
	if rule.Target() != p.From {
		r.oneTable(at.key("as"), rule.Target())
		r.newTableName(at.key("as"), rule.Target())
	}
	r.databasesOf(at, rule)
	switch {
	case p.Columns != nil && len(p.Columns) == 0:
		r.fail(at.key("columns"), "columns is empty; list some, or remove the line to send them all")
	case len(p.Columns) > maxColumns:
		r.fail(at.key("columns"), "columns has more items than the %d that a table can have; take some out", maxColumns)
	case slices.Contains(p.Columns, ""):
		r.fail(at.key("columns").item(slices.Index(p.Columns, "")), "an item of columns is empty; remove it")
	}
	for i, name := range p.LocalColumns {
		r.localColumn(at.key("local_columns").item(i), name)
	}
}

func (r *reader) countProjections() {
	counts := map[string]int{}
	for i, rule := range r.config.Tables {
		if rule.Projection == nil {
			continue
		}
		counts[rule.Primary]++
		if counts[rule.Primary] == maxProjections+1 {
			r.fail(r.config.entries[i], "%q has more projections than the limit of %d; take some out", rule.Primary, maxProjections)
		}
	}
}

func (r *reader) oneTable(at setting, name string) {
	r.pattern(at, name)
	schema, _, _ := strings.Cut(name, ".")
	if placement.IsWildcard(name) {
		r.fail(at, "%.80q has a wildcard, and a projection is of one table; write a [[projections]] entry for each", name)
	}
	if slices.Contains([]string{"satchel", "satchel_private", "satchel_sealed", "information_schema"}, schema) || strings.HasPrefix(schema, "pg_") {
		r.fail(at, "%.80q is in a schema of Satchel's or PostgreSQL's own; name another", name)
	}
}

// newTableName checks a name that no catalog vouches for.
func (r *reader) newTableName(at setting, name string) {
	schema, table, _ := strings.Cut(name, ".")
	if len(schema) > maxName || len(table) > maxName {
		r.fail(at, "%.80q has a part longer than PostgreSQL's %d bytes; shorten it", name, maxName)
	}
}

func (r *reader) localColumn(at setting, name string) {
	switch {
	case name == "" || len(name) > maxName || strings.ContainsRune(name, 0):
		r.fail(at, "%.80q is not a column's name; write it as the catalog stores it", name)
	case strings.HasPrefix(name, `"`) && strings.HasSuffix(name, `"`):
		r.fail(at, "%.80q has SQL quotes; write the name as the catalog stores it: %.80q", name, strings.Trim(name, `"`))
	case strings.Contains(name, ",") || strayEdges.MatchString(name):
		r.warn(at, "%.80q is read as one column's name; give each column its own quotes, with no spaces around it", name)
	}
}
