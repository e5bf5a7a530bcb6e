package ddlsync

import (
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// The patterns below scan expressions as PostgreSQL prints them. Each also matches strings and quoted names
// as a whole, so that nothing inside those is mistaken for what the pattern looks for.
const (
	stringPattern = `'(?:[^']|'')*'`
	quotedPattern = `"(?:[^"]|"")*"`
	namePattern   = `(?:` + quotedPattern + `|[a-z_][a-z0-9_]*)`
)

var (
	quotedOrOperator  = regexp.MustCompile(`OPERATOR\(` + namePattern + `\.[^)]+\)|` + stringPattern + `|` + quotedPattern)
	quotedOrCollation = regexp.MustCompile(` COLLATE ` + namePattern + `(?:\.` + namePattern + `)?|` + stringPattern + `|` + quotedPattern)
	quotedOrCast      = regexp.MustCompile(`::` + namePattern + `(?:\.` + namePattern + `)?|[()]|` + stringPattern + `|` + quotedPattern)
	leadingName       = regexp.MustCompile(`^` + namePattern)
	quotedWithType    = regexp.MustCompile(stringPattern + `(?:::` + namePattern + `\.)?|` + quotedPattern)
	// operand matches a string with its cast to text, or a name. It includes a "::" or "." before the name and
	// a "." or "(" after it, so that types, schemas and functions are not mistaken for columns.
	operand = regexp.MustCompile(stringPattern + `(?:::text(?:\[\]|\w+)?)?|(?:::|\.)?(?:` + quotedPattern + `|[A-Za-z_][A-Za-z0-9_]*)[.(]?`)
)

// without removes what the pattern matches outside strings and quoted names.
func without(pattern *regexp.Regexp, expression string) string {
	return pattern.ReplaceAllStringFunc(expression, func(word string) string {
		if word[0] == '\'' || word[0] == '"' {
			return word
		}
		return ""
	})
}

// castLiteralsFromText turns 'x'::schema.type into 'x'::text::schema.type. Merely parsing the first may run
// a domain's checks, whereas the cast does nothing until it is evaluated.
func castLiteralsFromText(expression string) string {
	return quotedWithType.ReplaceAllStringFunc(expression, func(word string) string {
		if !strings.HasSuffix(word, ".") {
			return word
		}
		literal := quotedOrOperator.FindString(word)
		return literal + "::text" + word[len(literal):]
	})
}

// columnFor returns the column that a match of operand names, or nil.
func columnFor(word string, t *catalog.Table) *catalog.Column {
	if len(word) > 1 && word[0] == '"' && word[len(word)-1] == '"' {
		return t.ColumnNamed(strings.ReplaceAll(word[1:len(word)-1], `""`, `"`))
	}
	if word != strings.ToLower(word) {
		return nil // a keyword
	}
	return t.ColumnNamed(word)
}

// InputOf names a column that an UPDATE can set to itself to have a generated one computed
// again: PostgreSQL does that only if an input is set. It returns "" if there is none.
func InputOf(generated catalog.Column, t *catalog.Table) string {
	for _, word := range operand.FindAllString(generated.Default, -1) {
		if column := columnFor(word, t); column != nil && column.Generated == "" && column.Identity != "a" {
			return column.Name
		}
	}
	return ""
}

// withLocalNames rewrites one of the origin's expressions to use the names that its columns have here.
func withLocalNames(rt *catalog.ReplicaTable, expression string, here *catalog.Table) string {
	return operand.ReplaceAllStringFunc(expression, func(word string) string {
		theirs := columnFor(word, &rt.Table)
		if theirs == nil {
			return word
		}
		if ours := rt.Column(*theirs, here); ours != nil && ours.Name != theirs.Name {
			return pg.Ident(ours.Name)
		}
		return word
	})
}

// collated puts every text operand of an expression under one collation. It reports false if there is no
// such operand.
func collated(expression string, t *catalog.Table, collation string) (string, bool) {
	var found bool
	expression = operand.ReplaceAllStringFunc(without(quotedOrCollation, expression), func(word string) string {
		column := columnFor(word, t)
		if !strings.HasSuffix(word, "'::text") && (column == nil || !isCollatable(*column)) {
			return word
		}
		found = true
		return "(" + word + " COLLATE " + collation + ")"
	})
	return expression, found
}

func isCollatable(c catalog.Column) bool {
	switch c.TypeOID {
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.TextArrayOID, pgtype.VarcharArrayOID:
		return true
	}
	return c.Collation != ""
}
