package reshape

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/catalog"
	"satchel/internal/pg"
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

// usingAll is for a statement that has PostgreSQL print and read the table's expressions again.
func (s statement) usingAll(t *catalog.Table) statement {
	for _, column := range t.Columns {
		s = s.using(column.Operators)
	}
	for _, index := range t.Indexes {
		s = s.using(index.Operators)
	}
	for _, check := range t.Checks {
		s = s.using(check.Operators)
	}
	return s
}

// withOperators runs sql while the operators are in pg_catalog, where every expression
// finds them. The event triggers must not see it, as they would describe them there.
func withOperators(sql string, operators []catalog.Operator) string {
	if len(operators) == 0 {
		return sql
	}
	list, _ := json.Marshal(operators) // strings always encode
	return fmt.Sprintf("SELECT satchel_private.move_operators(%[1]s, false); %[2]s; SELECT satchel_private.move_operators(%[1]s, true)", pg.Literal(string(list)), sql)
}

// moved is sql as it must read inside withOperators.
func moved(sql string, operators []catalog.Operator) string {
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

// forDBA is sql as a DBA must run it for its expressions to find the operators.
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
