package differences

import (
	"regexp"
	"slices"
	"strings"

	"satchel/internal/platform/pg"
)

// A definition's text is not enough to compare it by. Versions quote different keywords, and
// PostgreSQL prints some expressions otherwise once it has read them back, as a replica has.

var (
	token = regexp.MustCompile(`'(?:[^']|'')*'|"(?:[^"]|"")*"|\w+|::|[-+*/<>=~!@#%^&|?]+|\S`)
	// needlessQuotes matches a name that is quoted at most for being a keyword. Keywords themselves are printed in upper case.
	needlessQuotes = regexp.MustCompile(`^"[a-z_][a-z0-9_]*"$`)
	// relationConstant matches any string, so that no match starts inside one, and the call and cast that make it a relation.
	relationConstant = regexp.MustCompile(`"(?:[^"]|"")*"|(nextval\()?'((?:[^']|'')*)'(::regclass)?`)
)

// term is a token, or an opening bracket with all up to its end.
type term struct {
	text   string
	inside []term
}

func is(text string) func(term) bool { return func(t term) bool { return t.text == text } }

// canonical returns a text that is the same for all the ways in which PostgreSQL prints one definition.
func canonical(definition string) string { return join(parse(definition)) }

func parse(definition string) []term {
	terms, _ := parseUntilClosed(token.FindAllString(definition, -1), false)
	return terms
}

func parseUntilClosed(tokens []string, nested bool) (terms []term, rest []string) {
	for len(tokens) > 0 {
		next := term{text: tokens[0]}
		tokens = tokens[1:]
		if nested && (next.text == ")" || next.text == "]") {
			break
		}
		if next.text == "(" || next.text == "[" {
			next.inside, tokens = parseUntilClosed(tokens, true)
		} else if needlessQuotes.MatchString(next.text) {
			next.text = strings.Trim(next.text, `"`)
		}
		terms = append(terms, next)
	}
	terms = flatten(terms, "AND")
	terms = flatten(terms, "OR")
	return castElements(terms), tokens
}

func join(terms []term) string {
	texts := make([]string, len(terms))
	for i, t := range terms {
		switch t.text {
		case "(":
			texts[i] = "(" + join(t.inside) + ")"
		case "[":
			texts[i] = "[" + join(t.inside) + "]"
		default:
			texts[i] = t.text
		}
	}
	return strings.Join(texts, " ")
}

// split returns the runs of terms between a separator.
func split(terms []term, separator string) (runs [][]term) {
	for {
		i := slices.IndexFunc(terms, is(separator))
		if i < 0 {
			return append(runs, terms)
		}
		runs = append(runs, terms[:i])
		terms = terms[i+1:]
	}
}

// flatten turns (a AND b) AND c, which BETWEEN leaves behind, into a AND b AND c.
func flatten(terms []term, operator string) (flat []term) {
	operands := split(terms, operator)
	if len(operands) == 1 {
		return terms
	}
	for i, operand := range operands {
		if i > 0 {
			flat = append(flat, term{text: operator})
		}
		if len(operand) == 1 && slices.ContainsFunc(operand[0].inside, is(operator)) {
			operand = operand[0].inside
		}
		flat = append(flat, operand...)
	}
	return flat
}

// castElements turns (ARRAY[a, b])::text[], which IN on a varchar leaves behind, into ARRAY[(a)::text, (b)::text].
func castElements(terms []term) []term {
	last := len(terms) - 1
	if last < 3 || terms[1].text != "::" || terms[last].text != "[" || len(terms[last].inside) > 0 {
		return terms
	}
	array := terms[0].inside
	if len(array) != 2 || array[0].text != "ARRAY" {
		return terms
	}
	var elements []term
	for i, element := range split(array[1].inside, ",") {
		if i > 0 {
			elements = append(elements, term{text: ","})
		}
		elements = append(elements, term{text: "(", inside: element})
		elements = append(elements, terms[1:last]...)
	}
	return []term{array[0], {text: "[", inside: elements}}
}

// uniqueness returns what a unique index, or a constraint with an index, demands of the rows. It
// leaves out how that was declared, and what only concerns the index's order and storage.
func uniqueness(definition string) string {
	var keys []string
	var rest []term
	terms := parse(definition)
	for i := 0; i < len(terms); i++ {
		switch t := terms[i]; {
		case t.text == "(" && keys == nil:
			for _, key := range split(t.inside, ",") {
				keys = append(keys, join(before(key, "DESC", "NULLS")))
			}
		case t.text == "INCLUDE" || t.text == "WITH":
			i++
		case keys != nil || !slices.Contains([]string{"PRIMARY", "KEY", "UNIQUE", "USING", "btree"}, t.text):
			rest = append(rest, t)
		}
	}
	slices.Sort(keys)
	return "(" + strings.Join(keys, ", ") + ") " + join(rest)
}

// before returns the terms up to the first of some keywords. An exclusion constraint's operator, which comes later, stays.
func before(terms []term, keywords ...string) []term {
	end := slices.IndexFunc(terms, func(t term) bool { return slices.Contains(keywords, t.text) })
	if end < 0 || slices.ContainsFunc(terms, is("WITH")) {
		return terms
	}
	return terms[:end]
}

// withoutActions returns as much of a foreign key as a description tells.
func withoutActions(definition string) string {
	text := join(before(parse(definition), "ON", "DEFERRABLE"))
	return strings.ReplaceAll(text, " PERIOD ", " ")
}

// relationIn returns the name in a match of relationConstant, if that is a relation.
func relationIn(match []string) (Name, bool) {
	parts := token.FindAllString(strings.ReplaceAll(match[2], "''", "'"), -1)
	if match[3] == "" || len(parts) != 3 {
		return Name{}, false
	}
	return Name{unquote(parts[0]), unquote(parts[2])}, true
}

func unquote(name string) string {
	if len(name) < 2 || name[0] != '"' {
		return name
	}
	return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
}

// sequencesIn returns the sequences that an expression calls nextval on.
func sequencesIn(expression string) (names []Name) {
	for _, match := range relationConstant.FindAllStringSubmatch(expression, -1) {
		if name, ok := relationIn(match); ok && match[1] != "" {
			names = append(names, name)
		}
	}
	return names
}

// renameRelations replaces the regclass constants of an expression, and quotes them all alike.
func renameRelations(expression string, rename func(Name) Name) string {
	return relationConstant.ReplaceAllStringFunc(expression, func(text string) string {
		match := relationConstant.FindStringSubmatch(text)
		name, ok := relationIn(match)
		if !ok {
			return text
		}
		return match[1] + pg.Literal(rename(name).SQL()) + match[3]
	})
}
