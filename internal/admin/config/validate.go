package config

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xrash/smetrics"
)

func (r *reader) validate() {
	c := r.config
	r.name(setting{"name"}, "name", c.Name)
	r.path(setting{"data_dir"}, c.DataDir)
	r.path(setting{"secret_file"}, c.SecretFile)
	r.addresses()
	r.voters()
	r.databaseNames()
	for i, rule := range c.Tables {
		if rule.Projection != nil {
			r.projection(r.config.entries[i], rule)
		} else {
			r.rule(r.config.entries[i], rule)
		}
	}
	r.countProjections()
	r.validateGuests()
	r.validateLocks()
	if len(r.mistakes) == 0 {
		r.conflicts()
		r.unknownDatabases()
	}
}

func (r *reader) name(at setting, what, name string) {
	switch {
	case name == "":
		r.fail(at, `%s is missing or empty; give one in quotes, as in %s = "..."`, what, what)
	case !ValidName(name):
		r.fail(at, "%.80q cannot be used as %s; %s", name, what, NameRule)
	}
}

// names checks a list in which each name must stand once.
func (r *reader) names(at setting, key string, names []string) {
	seen := map[string]bool{}
	for i, name := range names {
		switch {
		case !ValidName(name):
			r.fail(at.item(i), "%.80q in %s is not a name; give each name its own quotes, and %s", name, key, NameRule)
		case seen[name]:
			r.fail(at.item(i), "%q is in %s twice; remove one, or write the name that was meant", name, key)
		}
		seen[name] = true
	}
}

// path reports whether it has found no mistake.
func (r *reader) path(at setting, path string) bool {
	key := at[0]
	switch {
	case strings.TrimSpace(path) == "":
		r.fail(at, "%s is empty; give a path, or remove the line for the default", key)
	case strings.HasPrefix(path, "~"), strings.HasPrefix(path, "$"):
		r.fail(at, "%s starts with %q, which only a shell expands; write the path in full", key, path[:1])
	case path != strings.TrimSpace(path):
		r.fail(at, "%s starts or ends with a space; remove the space", key)
	default:
		return true
	}
	return false
}

func (r *reader) addresses() {
	c := r.config
	r.address(setting{"listen"}, c.Listen, true)
	if c.Dashboard != "" {
		r.address(setting{"dashboard"}, c.Dashboard, true)
		if c.Dashboard == c.Listen && !strings.HasSuffix(c.Listen, ":0") {
			r.fail(setting{"dashboard"}, `dashboard and listen are both %q; give dashboard another port, or "off"`, c.Listen)
		}
	}
	if c.Advertise != "" {
		r.address(setting{"advertise"}, c.Advertise, false)
	}
	for i, address := range c.Join {
		r.address(setting{"join"}.item(i), address, false)
	}
}

var hostPattern = regexp.MustCompile(`^[\w.-]*[A-Za-z][\w.-]*$`)

// address checks host:port. One to listen on may leave the host or the port to the system.
func (r *reader) address(at setting, address string, local bool) {
	key := at[0]
	if key == "guests" {
		key = "address"
	}
	host, portText, err := net.SplitHostPort(address)
	ip, notIP := netip.ParseAddr(host)
	if err != nil || len(host) > 253 || (notIP != nil && host != "" && !hostPattern.MatchString(host)) {
		r.fail(at, `%s has %.80q, which is not an address; write host:port, as in "db.example.edu:7400", "10.0.0.5:7400" or "[fd00::5]:7400"`, key, address)
		return
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case err != nil || (port == 0 && !local):
		r.fail(at, "%s has %.80q, whose port is not valid; use a number from 1 to 65535", key, address)
	case !local && (host == "" || ip.IsUnspecified()):
		r.fail(at, "%s has %q, which names no one machine; write the host name or IP at which peers reach that node", key, address)
	}
}

func (r *reader) voters() {
	c := r.config
	at := setting{"voters"}
	r.names(at, "voters", c.Voters)
	if slices.Contains(c.Voters, c.Name) {
		return
	}
	for i, voter := range c.Voters {
		if !likelyTypo(voter, c.Name) {
			continue
		}
		report := r.fail
		if smetrics.WagnerFischer(fold(voter), fold(c.Name), 2, 2, 1) == 1 && !respelt(voter, c.Name) {
			report = r.warn // real names differ in one letter too, as db-neu and db-weu do
		}
		report(at.item(i), "unknown name %q in voters; did you mean this node, %q? Spell both the same", voter, c.Name)
	}
}

func (r *reader) databaseNames() {
	folded := map[string]string{}
	for _, name := range r.config.DatabaseNames() {
		at := setting{"databases", name}
		if !ValidName(name) {
			r.fail(at, "%.80q cannot be used as a database's name; %s (it need not be the name in PostgreSQL)", name, NameRule)
		}
		if other, taken := folded[strings.ToLower(name)]; taken {
			r.fail(at, "databases %q and %q differ only in case, which some file systems ignore; rename one", other, name)
		}
		folded[strings.ToLower(name)] = name
	}
}
