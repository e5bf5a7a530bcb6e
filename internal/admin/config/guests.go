package config

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/platform/peer"
)

var guestKeys = []string{"name", "key", "databases", "address"}

// IsGuest reports whether the file is a guest's.
func (c *Config) IsGuest() bool { return len(c.GuestOf) > 0 }

// GuestDatabases lists the databases of all guests, sorted.
func (c *Config) GuestDatabases() (names []string) {
	for _, guest := range c.Guests {
		names = append(names, guest.Databases...)
	}
	slices.Sort(names)
	return names
}

// checkOwnKey refuses a file in which a guest and the members have one secret.
func (c *Config) checkOwnKey(own peer.Key) error {
	if i := slices.Index(c.GuestOf, own); i >= 0 {
		return fmt.Errorf("%s: guest_of has this node's own key; put there what `satchel key` prints at a member. "+
			"A guest must not hold the cluster's secret: give it one of its own, from `satchel keygen`", c.Where(setting{"guest_of"}.item(i)...))
	}
	if i := slices.IndexFunc(c.Guests, func(g peer.Guest) bool { return g.Key == own }); i >= 0 {
		return fmt.Errorf("%s: that is the cluster's own key; give the guest a secret of its own, from `satchel keygen`, "+
			"and put here what `satchel key` prints there", c.Where(setting{"guests"}.item(i).key("key")...))
	}
	return nil
}

// hasGuestKey tells the settings of a guest that have ended up in another section.
func (s section) hasGuestKey() bool {
	text, _ := s.values["key"].(string)
	_, err := peer.ParseKey(strings.TrimSpace(text))
	return err == nil
}

func (r *reader) guests(top section) (guests []peer.Guest) {
	for _, s := range r.sections(top, "guests") {
		r.onlyKeys(s, guestKeys)
		guests = append(guests, peer.Guest{
			Name:      r.text(s, "name", ""),
			Key:       r.key(s.at.key("key"), "key", r.text(s, "key", ""), "the guest"),
			Databases: r.list(s, "databases"),
			Address:   r.text(s, "address", ""),
		})
	}
	return guests
}

func (r *reader) guestOf(top section) (keys []peer.Key) {
	at := setting{"guest_of"}
	for i, text := range r.list(top, "guest_of") {
		keys = append(keys, r.key(at.item(i), "guest_of", text, "a member"))
	}
	if items, isList := top.values["guest_of"].([]any); isList && len(items) == 0 && !r.isDraft {
		r.fail(at, "guest_of is empty; put in it what `satchel key` prints at a member, or remove the line if this node is a member")
	}
	return keys
}

// key never quotes the text, which may be a secret that was pasted by mistake.
func (r *reader) key(at setting, what, text, where string) peer.Key {
	key, err := peer.ParseKey(strings.TrimSpace(text))
	if err != nil && !r.isDraft {
		r.fail(at, "%s needs the line that `satchel key` prints at %s, and not a secret", what, where)
	}
	return key
}

func (r *reader) validateGuests() {
	c := r.config
	if c.IsGuest() {
		r.validateAsGuest()
		return
	}
	for i, guest := range c.Guests {
		at := setting{"guests"}.item(i)
		r.name(at.key("name"), "name", guest.Name)
		r.names(at.key("databases"), "databases", guest.Databases)
		if len(guest.Databases) == 0 {
			r.fail(at.key("databases"), `databases is missing or empty; list those beside the guest, as in databases = ["web"]`)
		}
		if guest.Address != "" {
			r.guestAddress(at.key("address"), guest.Address)
		}
		if guest.Name == c.Name || slices.Contains(c.Voters, guest.Name) {
			r.fail(at.key("name"), "%q is the name of this node or of a voter, and a guest is neither; rename it, or take it out of voters", guest.Name)
		}
		r.guestDatabases(at, guest)
		for _, earlier := range c.Guests[:i] {
			r.distinctGuests(at, earlier, guest)
		}
	}
}

func (r *reader) guestAddress(at setting, address string) {
	c := r.config
	r.address(at, address, false)
	if address == c.Listen || address == c.Advertise {
		r.fail(at, "%q is this node's own address; write the one at which members reach the guest", address)
	}
	if i := slices.Index(c.Join, address); i >= 0 {
		r.warn(setting{"join"}.item(i), "%q is a guest's address, and join is for members; take it out", address)
	}
}

func (r *reader) guestDatabases(at setting, guest peer.Guest) {
	c := r.config
	for i, name := range guest.Databases {
		at := at.key("databases").item(i)
		_, isLocal := c.Databases[name]
		switch {
		case isLocal:
			r.fail(at, "%q is in this node's [databases], so it cannot be a guest's; correct one of the two names", name)
		case c.Tables.IsOrigin(name):
			r.fail(at, "%q is the primary in a rule, and a guest only receives; correct the name, or the rule", name)
		}
	}
}

func (r *reader) distinctGuests(at setting, earlier, guest peer.Guest) {
	if earlier.Name == guest.Name {
		r.fail(at.key("name"), "two guests are named %q; rename one", guest.Name)
	}
	if earlier.Key == guest.Key {
		r.fail(at.key("key"), "guests %q and %q have the same key; give each a secret of its own", earlier.Name, guest.Name)
	}
	if guest.Address != "" && earlier.Address == guest.Address {
		r.fail(at.key("address"), "guests %q and %q have the same address; correct one", earlier.Name, guest.Name)
	}
	for _, name := range guest.Databases {
		if slices.Contains(earlier.Databases, name) {
			r.fail(at.key("databases"), "guests %q and %q both have a database %q; rename one", earlier.Name, guest.Name, name)
		}
	}
}

// warnUnlessIncluded is for what a guest has no use for. It may include the very file that the members do.
func (r *reader) warnUnlessIncluded(at setting, text string) {
	if !r.config.isIncluded(at) {
		r.warn(at, "%s", text)
	}
}

// validateAsGuest drops what only members use, so that a guest's file can be made from a member's.
func (r *reader) validateAsGuest() {
	c := r.config
	if len(c.Voters) > 0 {
		r.warnUnlessIncluded(setting{"voters"}, "a guest takes no locks, so voters does nothing here; remove the line")
		c.Voters = nil
	}
	if c.Advertise != "" {
		r.warn(setting{"advertise"}, "a guest announces no address; remove the line, and give it as address in the members' [[guests]] entry")
	}
	if len(c.Guests) > 0 {
		r.warnUnlessIncluded(setting{"guests"}.item(0), "a guest has no guests, so [[guests]] does nothing here; remove it")
		c.Guests = nil
	}
	for i, rule := range c.Tables {
		if _, isLocal := c.Databases[rule.Primary]; isLocal {
			r.fail(r.config.entries[i].key("primary"), "%q is beside this node, which is a guest and cannot be a primary; remove the rule", rule.Primary)
		}
	}
}
