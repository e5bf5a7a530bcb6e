package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"satchel/internal/model/placement"
)

func (r *reader) rule(at setting, rule placement.Rule) {
	if len(rule.Match) == 0 {
		r.fail(at.key("match"), `this rule matches nothing; add match = ["schema.table"]`)
	}
	for i, pattern := range rule.Match {
		r.pattern(at.key("match").item(i), pattern)
		if strings.HasPrefix(pattern, "satchel.") {
			r.fail(at.key("match").item(i), "%.80q is in Satchel's own schema, which is never replicated; remove it", pattern)
		}
	}
	for i, pattern := range rule.Exclude {
		r.pattern(at.key("exclude").item(i), pattern)
	}
	r.databasesOf(at, rule)
}

func (r *reader) databasesOf(at setting, rule placement.Rule) {
	r.name(at.key("primary"), "primary", rule.Primary)
	r.names(at.key("replicas"), "replicas", rule.Replicas)
	if rule.Replicas == nil {
		r.warn(at, "this rule has no replicas, so it sends nothing; add them, or write replicas = []")
	}
	if i := slices.Index(rule.Replicas, rule.Primary); i >= 0 {
		r.fail(at.key("replicas").item(i), "%q is both the primary and a replica; take it out of replicas", rule.Primary)
	}
}

var (
	sqlQuoted    = regexp.MustCompile(`^"[^"]+"\.|\."[^"]+"$`)
	severalInOne = regexp.MustCompile(`\..*[,;]\s*\w+\.`)
	strayEdges   = regexp.MustCompile(`^[\s\pZ]|[\s\pZ]$`)
)

// pattern only warns of spellings that a catalog could hold, however unlikely.
func (r *reader) pattern(at setting, pattern string) {
	schema, table, qualified := strings.Cut(pattern, ".")
	switch {
	case !qualified && pattern != "":
		r.fail(at, "%.80q has no schema; write schema.table, as in %.80q", pattern, "public."+pattern)
	case schema == "" || table == "" || strings.ContainsRune(pattern, 0):
		r.fail(at, `%.80q is not a table name; write schema.table, or "schema.*" for a whole schema`, pattern)
	case sqlQuoted.MatchString(pattern):
		r.fail(at, "%.80q has SQL quotes; write the name as the catalog stores it: %.80q", pattern, strings.ReplaceAll(pattern, `"`, ""))
	case severalInOne.MatchString(pattern):
		r.warn(at, "%.80q is read as one table's name; give each table its own quotes", pattern)
	case strayEdges.MatchString(pattern):
		r.warn(at, "%.80q starts or ends with a space, which counts as part of the name; remove it", pattern)
	case strings.HasSuffix(pattern, "%"):
		r.warn(at, "%% in %.80q stands for itself; the wildcard is *", pattern)
	}
}

func (r *reader) conflicts() {
	for _, conflict := range r.config.Tables.Conflicts() {
		later := r.config.entries[conflict.Later]
		earlier := r.config.lines.of(r.config.entries[conflict.Earlier])
		other := fmt.Sprintf("line %d", earlier.line)
		if earlier.file != r.config.lines.of(later).file {
			other = r.config.at(earlier)
		}
		r.fail(later, "%s (the other rule is at %s); %s", conflict.Problem, other, conflict.Remedy)
	}
}

// unknownDatabases looks for misspellings of this node's databases and its guests'. Any other
// name may belong to another site; `status` shows those that nobody hosts.
func (r *reader) unknownDatabases() {
	c := r.config
	firstUse := map[string]setting{}
	var used []string
	use := func(at setting, name string) {
		if firstUse[name] == nil {
			firstUse[name] = at
			used = append(used, name)
		}
	}
	for i, rule := range c.Tables {
		at := r.config.entries[i]
		use(at.key("primary"), rule.Primary)
		for j, replica := range rule.Replicas {
			use(at.key("replicas").item(j), replica)
		}
	}
	guests := c.GuestDatabases()
	check := func(at setting, known, section string) {
		unused := firstUse[known] == nil
		if unused {
			r.warn(at, "no rule names database %q, so nothing is replicated to or from it; add it to a [[tables]] or [[projections]] rule", known)
		}
		for _, name := range used {
			if _, isLocal := c.Databases[name]; isLocal || slices.Contains(guests, name) || !likelyTypo(name, known) {
				continue
			}
			report := r.warn // two sites may really have databases with such close names
			if unused || respelt(name, known) {
				report = r.fail
			}
			report(firstUse[name], "unknown database name %q; did you mean %q, as in %s?", name, known, section)
		}
	}
	for _, name := range c.DatabaseNames() {
		check(setting{"databases", name}, name, "[databases]")
	}
	for i, guest := range c.Guests {
		for j, name := range guest.Databases {
			check(setting{"guests"}.item(i).key("databases").item(j), name, "[[guests]]")
		}
	}
}
