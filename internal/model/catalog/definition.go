package catalog

import (
	"regexp"
	"slices"
	"strings"
)

// A definition is the text of an expression, a constraint, an index or a type, as PostgreSQL prints it.

const identifier = `(?:"(?:[^"]|"")*"|[A-Za-z_][A-Za-z0-9_]*)`

var (
	// word is a string or a name, with what shows that the name is not a column's.
	word = regexp.MustCompile(`'(?:[^']|'')*'|(?:::|USING |\.)?` + identifier + `(?:\.(?:` + identifier + `|\*))*\(?`)
	// bareName is how a column is printed. Keywords are in upper case.
	bareName = regexp.MustCompile(`^(?:"(?:[^"]|"")*"|[a-z_][a-z0-9_]*)$`)
	namePart = regexp.MustCompile(identifier)
)

func unquote(name string) string {
	if !strings.HasPrefix(name, `"`) {
		return name
	}
	return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
}

// ReplaceStrings replaces the string constants in a definition. They are given with their quotes.
func ReplaceStrings(definition string, replace func(literal string) string) string {
	return word.ReplaceAllStringFunc(definition, func(w string) string {
		if w[0] == '\'' {
			return replace(w)
		}
		return w
	})
}

// ReplaceColumns replaces the names of the table's columns in a definition. It misses none, but may
// take a word of a type such as "time zone" for one.
func (t *Table) ReplaceColumns(definition string, replace func(Column) string) string {
	return word.ReplaceAllStringFunc(definition, func(w string) string {
		if !bareName.MatchString(w) {
			return w
		}
		if column := t.ColumnNamed(unquote(w)); column != nil {
			return replace(*column)
		}
		return w
	})
}

// ColumnsIn returns the names of the columns that ReplaceColumns finds, each once.
func (t *Table) ColumnsIn(definition string) (names []string) {
	t.ReplaceColumns(definition, func(c Column) string {
		if !slices.Contains(names, c.Name) {
			names = append(names, c.Name)
		}
		return ""
	})
	return names
}

// UsesWholeRow reports whether a definition refers to a row by its table's name.
func UsesWholeRow(definition string) bool {
	return slices.ContainsFunc(word.FindAllString(definition, -1), func(w string) bool { return strings.HasSuffix(w, ".*") })
}

// QualifiedName is that of an object outside pg_catalog.
type QualifiedName struct{ Schema, Name string }

// QualifiedNames returns those that a definition has.
func QualifiedNames(definition string) (names []QualifiedName) {
	for _, w := range word.FindAllString(definition, -1) {
		parts := namePart.FindAllString(strings.TrimPrefix(w, "USING "), -1)
		if w[0] != '\'' && len(parts) == 2 {
			names = append(names, QualifiedName{unquote(parts[0]), unquote(parts[1])})
		}
	}
	return names
}

// IsIn reports whether the name is in the extension's schema.
func (n QualifiedName) IsIn(e Extension) bool { return n.Schema == unquote(e.Schema) }
