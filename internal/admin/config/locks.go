package config

import (
	"slices"
	"strings"
	"unicode"

	"satchel/internal/model/homes"
)

var lockKeys = []string{"match", "home"}

const (
	// maxLockPatterns bounds what every lock call is matched against, and what gossip carries.
	maxLockPatterns = 1000
	maxPatternBytes = 1024
)

func (r *reader) lockRules(top section) (rules []homes.Rule) {
	for _, s := range r.sections(top, "locks") {
		r.onlyKeys(s, lockKeys)
		rule := homes.Rule{Home: r.text(s, "home", "")}
		for _, text := range r.list(s, "match") {
			rule.Match = append(rule.Match, homes.Pattern(text))
		}
		rules = append(rules, rule)
	}
	return rules
}

func (r *reader) validateLocks() {
	c := r.config
	if len(c.Locks) == 0 {
		return
	}
	first := setting{"locks"}.item(0)
	if c.IsGuest() {
		r.warnUnlessIncluded(first, "a guest takes no locks, so [[locks]] does nothing here; remove it")
		c.Locks = nil
		return
	}
	if len(c.Voters) == 0 {
		r.fail(first, `[[locks]] needs voters, who agree on the keys' homes; add a line such as voters = ["a", "b", "c"] above the first [section]`)
	}
	var earlier []homes.Entry
	for i, rule := range c.Locks {
		at := setting{"locks"}.item(i)
		r.home(at.key("home"), rule.Home)
		if len(rule.Match) == 0 {
			r.fail(at.key("match"), `match is missing or empty; list the keys, as in match = ["course:sp:*"]`)
		}
		for j, pattern := range rule.Match {
			if len(earlier) == maxLockPatterns {
				r.fail(at.key("match").item(j), "[[locks]] may have %d patterns in all; use a star for keys that begin alike", maxLockPatterns)
				return
			}
			entry := homes.Entry{Pattern: pattern, Home: rule.Home}
			r.lockPattern(at.key("match").item(j), entry, earlier)
			earlier = append(earlier, entry)
		}
	}
}

func (r *reader) home(at setting, name string) {
	c := r.config
	r.name(at, "home", name)
	if slices.Contains(c.GuestDatabases(), name) {
		r.fail(at, "%q is a guest's database, and a guest takes no locks; name a member's", name)
	}
	if _, isLocal := c.Databases[name]; isLocal {
		return
	}
	if name == c.Name && len(c.Databases) > 0 {
		r.warn(at, "%q is this node's name, and a home is a database; did you mean %s?", name, strings.Join(c.DatabaseNames(), " or "))
	}
	for _, known := range c.DatabaseNames() {
		if respelt(name, known) {
			r.fail(at, "unknown database name %q; did you mean %q, as in [databases]?", name, known)
		} else if likelyTypo(name, known) { // two sites may really have databases with such close names
			r.warn(at, "unknown database name %q; did you mean %q, as in [databases]?", name, known)
		}
	}
}

func (r *reader) lockPattern(at setting, entry homes.Entry, earlier []homes.Entry) {
	text := string(entry.Pattern)
	isInvisible := func(c rune) bool { return !unicode.IsPrint(c) }
	switch {
	case text == "" || len(text) > maxPatternBytes:
		r.fail(at, `a pattern of keys has 1 to %d bytes, as in "course:sp:*"`, maxPatternBytes)
		return
	case text != strings.TrimSpace(text) || strings.ContainsFunc(text, isInvisible):
		r.fail(at, "the pattern %.80q has a space at one end, or a character that cannot be seen; remove that, or write a star in its place", text)
	case strings.HasSuffix(text, "%"):
		r.warn(at, "in the pattern %.80q, %% stands for itself; a star stands for any text", text)
	case strings.HasPrefix(text, "^") || strings.HasSuffix(text, "$") || strings.HasSuffix(text, ":.*"):
		r.warn(at, "%.80q looks like a regular expression, but only a star has a meaning here: it stands for any text", text)
	case strings.Contains(text, "*,"):
		r.warn(at, "%.80q is one pattern, with a comma in it; give each pattern its own quotes", text)
	}
	switch i := slices.IndexFunc(earlier, entry.Conflicts); {
	case i < 0:
	case earlier[i].Pattern == entry.Pattern:
		r.fail(at, "%.80q has two homes, %q and %q; take it out of one entry", text, earlier[i].Home, entry.Home)
	default:
		r.fail(at, "some keys match both %.80q, whose home is %q, and %.80q, whose home is %q; make one pattern lie within the other, or keep them apart",
			earlier[i].Pattern, earlier[i].Home, text, entry.Home)
	}
}
