package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"satchel/internal/model/placement"
)

// Rules returns one rule for each combination of primary and replicas. It also
// returns the common tables that it left out because no rule can name them
// alone: a * in a name is a wildcard, and there is no escape for it.
func (p *Plan) Rules() (rules placement.Map, unnameable []string) {
	index := map[string]int{}
	schemas := map[string][]string{}
	for _, place := range p.Places {
		schema := schemaOf(place.Table)
		schemas[schema] = append(schemas[schema], place.Table)
		if len(place.Replicas) == 0 {
			continue
		}
		if placement.IsWildcard(place.Table) {
			unnameable = append(unnameable, place.Table)
			continue
		}
		route := place.Primary + "\x00" + strings.Join(place.Replicas, "\x00")
		if _, known := index[route]; !known {
			index[route] = len(rules)
			rules = append(rules, placement.Rule{Primary: place.Primary, Replicas: place.Replicas})
		}
		rule := &rules[index[route]]
		rule.Match = append(rule.Match, place.Table)
	}
	for i := range rules {
		rules[i].Match, rules[i].Exclude = p.shorten(rules[i].Match, schemas)
	}
	slices.SortFunc(rules, func(a, b placement.Rule) int {
		return cmp.Or(cmp.Compare(a.Primary, b.Primary), slices.Compare(a.Replicas, b.Replicas))
	})
	return rules, unnameable
}

// shorten replaces most of a schema by "schema.*" and a list of exceptions. The
// tables are sorted; schemas lists every known table of each schema.
func (p *Plan) shorten(tables []string, schemas map[string][]string) (match, exclude []string) {
	const fewest = 3
	for len(tables) > 0 {
		schema := schemaOf(tables[0])
		n := 1
		for n < len(tables) && schemaOf(tables[n]) == schema {
			n++
		}
		ours := tables[:n]
		all := schemas[schema]
		tables = tables[n:]
		// Anything may turn up in public, so its tables are always named.
		safe := p.Usage.Complete && schema != defaultSchema && !p.Usage.Tangled[schema]
		if !safe || n < fewest || 4*n < 3*len(all) || slices.ContainsFunc(all, placement.IsWildcard) {
			match = append(match, ours...)
			continue
		}
		match = append(match, schema+".*")
		for _, table := range all {
			if _, found := slices.BinarySearch(ours, table); !found {
				exclude = append(exclude, table)
			}
		}
	}
	return match, exclude
}

// TOML returns rules as [[tables]] entries, in the style of the example configuration.
func TOML(rules placement.Map) string {
	entries := make([]string, len(rules))
	for i, rule := range rules {
		entries[i] = "[[tables]]\n" + tomlList("match", rule.Match)
		if len(rule.Exclude) > 0 {
			entries[i] += tomlList("exclude", rule.Exclude)
		}
		entries[i] += "primary = " + tomlString(rule.Primary) + "\n" + tomlList("replicas", rule.Replicas)
	}
	return strings.Join(entries, "\n")
}

// tomlList gives a long list a line for each name, which keeps a later edit's diff small.
func tomlList(key string, names []string) string {
	const widest = 100
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = tomlString(name)
	}
	if line := key + " = [" + strings.Join(quoted, ", ") + "]\n"; len(line) <= widest {
		return line
	}
	return key + " = [\n  " + strings.Join(quoted, ",\n  ") + ",\n]\n"
}

// tomlString uses only the escapes that every TOML version has, which Go's quoting does not.
func tomlString(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out.WriteString(`\` + string(r))
		case unicode.IsGraphic(r):
			out.WriteRune(r)
		default:
			fmt.Fprintf(&out, `\U%08X`, r)
		}
	}
	return `"` + out.String() + `"`
}
