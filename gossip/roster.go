package gossip

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// ErrUnknownNode is returned by Forget for a name that this node never saw.
var ErrUnknownNode = errors.New("no such node")

// sighting is an instance that gossip holds to be alive. Gossip goes on saying
// so for a while after a crash, so only one that has shown its card counts.
type sighting struct {
	digest      string // as gossiped
	card        *Card
	cardDigest  string
	first, last time.Time // when it answered
}

// roster decides who is a member. It does no I/O and reads no clock.
type roster struct {
	self      instance
	card      Card
	sightings map[instance]*sighting
	members   map[string]Member // the others, dead ones too
	forgotten map[string]bool
	// rivals has the addresses of the live nodes that share a name.
	rivals map[string][]string
}

func newRoster(self instance, card Card, past memory) *roster {
	r := &roster{
		self: self, card: card,
		sightings: map[instance]*sighting{}, members: map[string]Member{}, forgotten: map[string]bool{},
	}
	for _, member := range past.Members {
		if member.Name != card.Name {
			r.members[member.Name] = member
		}
	}
	for _, name := range past.Forgotten {
		r.forgotten[name] = true
	}
	return r
}

// gossiped notes that an instance is alive with a card of that digest.
func (r *roster) gossiped(who instance, digest string) {
	if who == r.self {
		return
	}
	if r.sightings[who] == nil {
		r.sightings[who] = &sighting{}
	}
	r.sightings[who].digest = digest
}

// agrees reports whether gossip already has an instance with that digest.
func (r *roster) agrees(who instance, digest string) bool {
	s := r.sightings[who]
	return who == r.self || (s != nil && s.digest == digest)
}

// answered notes an instance's card. It reports whether the card is news.
func (r *roster) answered(who instance, card Card, digest string, now time.Time) bool {
	s := r.sightings[who]
	if s == nil {
		return false
	}
	if s.card == nil {
		s.first = now
	}
	news := s.card == nil || s.cardDigest != digest
	s.card, s.cardDigest, s.last = &card, digest, now
	return news
}

// absent notes who was not found at an address: everyone but answerer, which is
// empty if nobody answered. Mere silence discredits only an instance with a
// namesake; the others are left to gossip's more patient judgement.
func (r *roster) absent(address string, answerer instance) {
	for who, s := range r.sightings {
		if who.address() == address && who != answerer && (answerer != "" || r.hasNamesake(who)) {
			s.card = nil
		}
	}
}

func (r *roster) hasNamesake(who instance) bool {
	for other, s := range r.sightings {
		if other != who && s.card != nil && other.name() == who.name() {
			return true
		}
	}
	return who.name() == r.card.Name
}

func (r *roster) counts(who instance) bool {
	s := r.sightings[who]
	return who == r.self || (s != nil && s.card != nil)
}

// doubts lists the addresses of the instances that should be asked for their card.
func (r *roster) doubts() []string {
	var addresses []string
	for who, s := range r.sightings {
		if s.card == nil || s.digest != s.cardDigest || r.hasNamesake(who) {
			addresses = append(addresses, who.address())
		}
	}
	return addresses
}

// settle brings members and rivals up to date with the sightings. It returns
// the members that came, went or moved, and whether the rivals changed.
func (r *roster) settle(now time.Time) (moved []Member, rivalry bool) {
	live := map[string][]instance{}
	for who, s := range r.sightings {
		if s.card != nil {
			live[who.name()] = append(live[who.name()], who)
		}
	}
	for name, member := range r.members {
		if member.Alive && live[name] == nil {
			member.Alive, member.LastSeen = false, now
			r.members[name] = member
			moved = append(moved, member)
		}
	}
	rivals := map[string][]string{}
	for name, runs := range live {
		runs = r.contemporaries(runs)
		if name == r.card.Name {
			runs = append([]instance{r.self}, runs...)
		}
		if len(runs) > 1 {
			for _, who := range runs {
				rivals[name] = append(rivals[name], who.address())
			}
		}
		if runs[0] == r.self {
			continue
		}
		old, member := r.members[name], Member{*r.sightings[runs[0]].card, runs[0].address(), true, now}
		if !old.Alive || old.Address != member.Address {
			moved = append(moved, member)
		}
		r.members[name] = member
		delete(r.forgotten, name)
	}
	rivalry = !maps.EqualFunc(r.rivals, rivals, slices.Equal)
	r.rivals = rivals
	return moved, rivalry
}

// contemporaries keeps the newest run of a name and those that have answered
// since it appeared, oldest first. The rest are its predecessors.
func (r *roster) contemporaries(runs []instance) []instance {
	slices.SortFunc(runs, func(a, b instance) int {
		return cmp.Or(r.sightings[a].first.Compare(r.sightings[b].first), cmp.Compare(a, b))
	})
	newest := r.sightings[runs[len(runs)-1]]
	return slices.DeleteFunc(runs, func(who instance) bool { return r.sightings[who].last.Before(newest.first) })
}

// list returns every member and this node, by name.
func (r *roster) list(now time.Time) []Member {
	members := slices.AppendSeq([]Member{{r.card, r.self.address(), true, now}}, maps.Values(r.members))
	for i := range members {
		if members[i].Alive {
			members[i].LastSeen = now
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

func (r *roster) host(database string, now time.Time) (Member, error) {
	var last Member
	var live []string
	for _, member := range r.list(now) {
		if !slices.Contains(member.Databases, database) {
			continue
		}
		if member.Alive {
			last, live = member, append(live, member.Name)
		} else if !last.Alive && (last.Name == "" || member.LastSeen.After(last.LastSeen)) {
			last = member
		}
	}
	switch {
	case last.Name == "":
		return Member{}, fmt.Errorf("no known node hosts database %q; start its node, or check the name's spelling and the join setting", database)
	case len(live) > 1:
		return Member{}, fmt.Errorf("nodes %s each have a database named %q; names are unique in the cluster, so change [databases] on all but one",
			strings.Join(live, " and "), database)
	case r.rivals[last.Name] != nil && last.Name != r.card.Name:
		return Member{}, errors.New(r.rivalry(last.Name))
	}
	return last, nil
}

func (r *roster) rivalry(name string) string {
	return fmt.Sprintf("the nodes at %s are both named %q; stop one, or give it another name",
		strings.Join(slices.Sorted(slices.Values(r.rivals[name])), " and "), name)
}

func (r *roster) problems(now time.Time) []string {
	var problems []string
	for name := range r.rivals {
		problems = append(problems, r.rivalry(name))
	}
	for _, member := range r.list(now) {
		for _, database := range member.Databases {
			if _, err := r.host(database, now); err != nil {
				problems = append(problems, err.Error())
			}
		}
	}
	return problems
}

func (r *roster) forget(name string) error {
	member, known := r.members[name]
	switch {
	case name == r.card.Name:
		return fmt.Errorf("%q is this node, which is alive; stop it, then run forget at another", name)
	case member.Alive:
		return errAlive(member)
	case !known && !r.forgotten[name]:
		return fmt.Errorf("%w: %q; `satchel status` lists the members", ErrUnknownNode, name)
	}
	delete(r.members, name)
	r.forgotten[name] = true
	return nil
}

func errAlive(member Member) error {
	return fmt.Errorf("node %q is alive at %s; stop it for good, and forget it once `satchel status` shows it dead", member.Name, member.Address)
}
