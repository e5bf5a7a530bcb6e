package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2"

	"satchel/internal/model/placement"
)

var (
	topKeys = []string{
		"name", "data_dir", "listen", "advertise", "join", "voters", "secret_file", "dashboard", "queue_limit",
		"send_limit", "verify_every", "guest_of", "include", "databases", "tables", "projections", "guests", "locks",
	}
	ruleKeys       = []string{"match", "exclude", "primary", "replicas"}
	projectionKeys = []string{"from", "primary", "replicas", "as", "columns", "where", "local_columns"}
)

const (
	maxMistakes   = 20
	minQueueLimit = 4000
)

// reader fills a Config and collects every mistake on the way. It takes values
// from a generic document, so that its messages can speak of the file's settings
// rather than of Go's types.
type reader struct {
	config   *Config
	mistakes []mistake
	// isDraft lets anything stand where another node's key belongs, and passes over the included files.
	isDraft bool
}

type mistake struct {
	place
	text string
}

// section is a decoded TOML table.
type section struct {
	at     setting
	values map[string]any
}

func (r *reader) fail(s setting, format string, args ...any) {
	r.mistakes = append(r.mistakes, mistake{r.config.lines.of(s), fmt.Sprintf(format, args...)})
}

func (r *reader) warn(s setting, format string, args ...any) {
	r.config.Warnings = append(r.config.Warnings, r.config.Where(s...)+": "+fmt.Sprintf(format, args...))
}

func (r *reader) err() error {
	slices.SortStableFunc(r.mistakes, func(a, b mistake) int { return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.line, b.line)) })
	var errs []error
	for i, m := range r.mistakes {
		if i == maxMistakes {
			errs = append(errs, fmt.Errorf("%s: and %d more mistakes", r.config.Path, len(r.mistakes)-i))
			break
		}
		errs = append(errs, fmt.Errorf("%s: %s", r.config.at(m.place), m.text))
	}
	return errors.Join(errs...)
}

func (r *reader) decode(text []byte) {
	c := r.config
	var top section
	if err := toml.Unmarshal(text, &top.values); err != nil {
		r.mistakes = append(r.mistakes, syntaxMistake(c.Path, text, err))
		return
	}
	c.lines = indexLines(c.Path, text)
	c.SecretFile = r.text(top, "secret_file", DefaultSecretFile)
	if !r.isDraft {
		r.include(top)
	}
	r.onlyKeys(top, topKeys)
	c.Name = r.text(top, "name", "")
	c.DataDir = r.text(top, "data_dir", DefaultDataDir)
	c.Listen = r.text(top, "listen", DefaultListen)
	c.Advertise = r.text(top, "advertise", "")
	c.Join = r.list(top, "join")
	c.Voters = r.list(top, "voters")
	c.Dashboard = r.text(top, "dashboard", DefaultDashboard)
	if strings.EqualFold(c.Dashboard, "off") {
		c.Dashboard = ""
	}
	c.QueueLimit = r.size(top, "queue_limit")
	c.SendLimit = r.rate(top, "send_limit")
	c.VerifyEvery = r.period(top, "verify_every", DefaultVerifyEvery)
	c.GuestOf = r.guestOf(top)
	c.Guests = r.guests(top)
	c.Databases = r.databases(top)
	c.Locks = r.lockRules(top)
	c.Tables = append(r.rules(top, "tables", r.tablesRule), r.rules(top, "projections", r.projectionRule)...)
}

// syntaxMistake never quotes the line, which may hold a password.
func syntaxMistake(file string, text []byte, err error) mistake {
	m := mistake{place: place{file: file}}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		m.line, _ = syntax.Position()
	}
	remedy := `write key = "text" or key = ["a", "b"], with straight quotes, and each key once`
	switch {
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		remedy = "save the file as UTF-8"
	case bytes.Count(text, []byte("\r")) > bytes.Count(text, []byte("\r\n")):
		remedy = "save the file with Unix or Windows line ends"
	case bytes.ContainsRune(text, '\u00a0'):
		remedy = "retype any no-break spaces, which come with text pasted from a page, and " + remedy
	}
	m.text = fmt.Sprintf("not valid TOML (%s); %s", strings.TrimPrefix(err.Error(), "toml: "), remedy)
	return m
}

func (r *reader) onlyKeys(s section, known []string) {
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if !slices.Contains(known, key) {
			r.unknownKey(s, key, known)
		}
	}
}

func (r *reader) unknownKey(s section, key string, known []string) {
	isGuestEntry := slices.Equal(known, guestKeys)
	remedy := "remove it, or use one of " + strings.Join(known, ", ")
	switch near := nearest(key, known); {
	case !isGuestEntry && s.hasGuestKey() && slices.Contains(guestKeys, key):
		remedy = "put a [[guests]] line above the guest's settings"
	case isGuestEntry && (key == "listen" || key == "advertise"):
		remedy = `where members dial a guest is address = "host:port"; this node's own settings go above the first [section]`
	case isGuestEntry && key == "guest_of":
		remedy = "it belongs in the guest's own file, above the first [section]"
	case isGuestEntry && key == "secret":
		remedy = "a guest's secret stays at the guest; write key = what `satchel key` prints there"
	case slices.Contains(topKeys, key) && !slices.Contains(sharedKeys, key) && r.config.isIncluded(s.at):
		remedy = "move it to " + r.config.Path + ", where the node's own settings go"
	case slices.Contains(topKeys, key):
		remedy = "move it above the first [section], where the node's own settings go"
	case slices.Equal(known, lockKeys) && key == "exclude":
		remedy = "give those keys another home, with a narrower pattern in an entry of their own"
	case slices.Equal(known, lockKeys) && s.values["home"] == nil && (key == "primary" || key == "database"):
		remedy = `the database that grants the keys is home = "..."`
	case key == "home":
		remedy = "put a [[locks]] line above it and its match"
	case key == "match" && slices.Contains(known, "from"):
		remedy = `a projection has one table; write from = "schema.table"`
	case key == "exclude" && slices.Contains(known, "from"):
		remedy = "a projection leaves out what columns and where do not give; list the columns to send, or move it below a [[tables]] line"
	case slices.Contains(ruleKeys, key):
		remedy = "move it below a [[tables]] line"
		if slices.Contains(projectionKeys, key) {
			remedy += ", or a [[projections]] line"
		}
	case slices.Contains(projectionKeys, key):
		remedy = "move it below a [[projections]] line"
	case slices.Contains(guestKeys, key):
		remedy = "move it below a [[guests]] line"
	case near != "":
		remedy = fmt.Sprintf("did you mean %q?", near)
	}
	r.fail(s.at.key(key), "unknown key %.80q; %s", key, remedy)
}

func (r *reader) text(s section, key, fallback string) string {
	value, given := s.values[key]
	if !given {
		return fallback
	}
	text, ok := value.(string)
	if !ok {
		r.fail(s.at.key(key), `%s must be one text in quotes; write %s = "..."`, key, key)
	}
	return text
}

func (r *reader) list(s section, key string) []string {
	value, given := s.values[key]
	if !given {
		return nil
	}
	items, ok := value.([]any)
	texts := make([]string, len(items))
	for i := 0; ok && i < len(items); i++ {
		texts[i], ok = items[i].(string)
	}
	if !ok {
		r.fail(s.at.key(key), `%s must be a list of texts in quotes; write %s = ["...", "..."]`, key, key)
	}
	return texts
}

func (r *reader) size(s section, key string) int64 {
	value, given := s.values[key]
	if !given {
		return 0
	}
	text, _ := value.(string)
	if number, ok := value.(int64); ok {
		text = strconv.FormatInt(number, 10)
	}
	size, err := humanize.ParseBytes(strings.TrimSpace(text))
	switch {
	case strings.Contains(text, ","):
		r.fail(s.at.key(key), `%s %.80q has a comma, which could mean decimals or thousands; write "1.5GB" or "1500MB"`, key, text)
	case err != nil || size > math.MaxInt64:
		r.fail(s.at.key(key), `%s is not a size; write a number and a unit in quotes, such as "20GB"`, key)
	case size < minQueueLimit:
		r.fail(s.at.key(key), `%s is only %d bytes; give a unit, as in "20GB", or remove the line for the default`, key, size)
	default:
		return int64(size)
	}
	return 0
}

func (r *reader) databases(top section) map[string]string {
	value, given := top.values["databases"]
	values, ok := value.(map[string]any)
	at := setting{"databases"}
	if given && !ok {
		r.fail(at, `databases must be a section; write [databases], and below it lines such as hr = "postgres:///hr"`)
	}
	databases := make(map[string]string, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		url, isText := values[name].(string)
		looksRight := strings.Contains(url, "=") || strings.Contains(url, "://")
		switch {
		case section{values: values}.hasGuestKey() && slices.Contains(guestKeys, name):
			r.fail(at.key(name), "%s is inside [databases]; put a [[guests]] line above it", name)
		case !looksRight && slices.Contains(topKeys, name):
			r.fail(at.key(name), "%s is inside [databases]; move it above the first [section]", name)
		case !looksRight && values["from"] != nil && slices.Contains(projectionKeys, name):
			r.fail(at.key(name), "%s is inside [databases]; put a [[projections]] line above it", name)
		case !looksRight && values["home"] != nil && slices.Contains(lockKeys, name):
			r.fail(at.key(name), "%s is inside [databases]; put a [[locks]] line above it", name)
		case !looksRight && slices.Contains(ruleKeys, name):
			r.fail(at.key(name), "%s is inside [databases]; put a [[tables]] line above it", name)
		case !isText || url == "":
			r.fail(at.key(name), `database %.80q needs a connection string in quotes, such as "postgres:///hr"; a name with a dot needs quotes too`, name)
		}
		databases[name] = url
	}
	return databases
}

// sections returns the entries of one kind.
func (r *reader) sections(top section, kind string) (found []section) {
	value, given := top.values[kind]
	entries, ok := value.([]any)
	at := top.at.key(kind)
	for i := 0; ok && i < len(entries); i++ {
		s := section{at: at.item(i)}
		s.values, ok = entries[i].(map[string]any)
		found = append(found, s)
	}
	if given && !ok {
		r.fail(at, "%s must be a list; start each entry with [[%[1]s]], in double brackets", kind)
	}
	return found
}

func (r *reader) rules(top section, kind string, read func(section) placement.Rule) (rules placement.Map) {
	for _, s := range r.sections(top, kind) {
		rules = append(rules, read(s))
		r.config.entries = append(r.config.entries, s.at)
	}
	return rules
}

func (r *reader) tablesRule(s section) placement.Rule {
	r.onlyKeys(s, ruleKeys)
	return placement.Rule{
		Match:    r.list(s, "match"),
		Exclude:  r.list(s, "exclude"),
		Primary:  r.text(s, "primary", ""),
		Replicas: r.list(s, "replicas"),
	}
}
