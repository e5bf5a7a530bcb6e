package ddlsync

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// using notes operators that the statement's expressions cannot name with their schemas.
func (s statement) using(operators []catalog.Operator) statement {
	s.operators = slices.Clone(s.operators)
	for _, o := range operators {
		if !slices.Contains(s.operators, o) {
			s.operators = append(s.operators, o)
		}
	}
	return s
}

// retyping adds the operators of every expression that uses one of the columns. When a column's type
// changes, PostgreSQL prints those expressions and parses them again, and must find their operators.
func (s statement) retyping(t *catalog.Table, columns []string) statement {
	for _, column := range t.Columns {
		if slices.Contains(columns, column.Name) || mentions(column.Default, columns) {
			s = s.using(column.Operators)
		}
	}
	for _, index := range t.Indexes {
		if mentions(index.Definition, columns) {
			s = s.using(index.Operators)
		}
	}
	for _, check := range t.Checks {
		if mentions(check.Definition, columns) {
			s = s.using(check.Operators)
		}
	}
	return s
}

// mentions reports whether sql may use one of the columns. It errs towards yes.
func mentions(sql string, columns []string) bool {
	return slices.ContainsFunc(columns, func(name string) bool {
		return strings.Contains(sql, pg.Ident(name)) || slices.Contains(bareWord.FindAllString(sql, -1), name)
	})
}

var bareWord = regexp.MustCompile(`\w+`)

// isUntrustedOperator reports whether withOperators has refused another role's operator. The error's hint is the remedy.
func isUntrustedOperator(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && server.DataTypeName == "regoperator"
}

// withOperators wraps sql so that the operators are moved into pg_catalog while it runs. That is the only
// schema in the search path, and forms such as NULLIF cannot name an operator's schema. The caller must
// hide this from the event triggers, which would describe the operators as being in pg_catalog.
func withOperators(sql string, operators []catalog.Operator) string {
	if len(operators) == 0 {
		return sql
	}
	list, _ := json.Marshal(operators) // strings always encode
	return fmt.Sprintf("SELECT satchel_private.move_operators(%[1]s, false); %[2]s; SELECT satchel_private.move_operators(%[1]s, true)", pg.Literal(string(list)), sql)
}

// qualifyMovedOperators rewrites OPERATOR(schema.name) to OPERATOR(pg_catalog.name), for use inside
// withOperators.
func qualifyMovedOperators(sql string, operators []catalog.Operator) string {
	var pairs []string
	for _, o := range operators {
		pairs = append(pairs, "OPERATOR("+o.Schema+"."+o.Name+")", "OPERATOR(pg_catalog."+o.Name+")")
	}
	if pairs == nil {
		return sql
	}
	replacer := strings.NewReplacer(pairs...)
	return quotedOrOperator.ReplaceAllStringFunc(sql, func(word string) string {
		if strings.HasPrefix(word, "OPERATOR(") {
			return replacer.Replace(word)
		}
		return word
	})
}

// forDBA wraps sql for a remedy: it sets a search_path under which the expressions find their operators.
func forDBA(sql string, operators []catalog.Operator) string {
	if len(operators) == 0 {
		return sql
	}
	var schemas []string
	for _, o := range operators {
		if !slices.Contains(schemas, o.Schema) {
			schemas = append(schemas, o.Schema)
		}
	}
	return "SET search_path = " + strings.Join(schemas, ", ") + "; " + sql + "; RESET search_path"
}
