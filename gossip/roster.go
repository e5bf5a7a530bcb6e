package gossip

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// ErrUnknownNode is returned by Forget for a name that this node never saw.
var ErrUnknownNode = errors.New("no such node")

// sighting is an instance that gossip holds to be alive. Gossip goes on saying
// so for a while after a crash, so only one that has shown its card counts,
// and the card is taken only from a run that the register has admitted.
type sighting struct {
	digest     string // as gossiped
	card       *Card
	cardDigest string
}

// roster decides who is a member. It does no I/O and reads no clock.
type roster struct {
	self      instance
	card      Card
	sightings map[instance]*sighting
	members   map[string]Member // the others, dead ones too
	forgotten map[string]bool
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
func (r *roster) answered(who instance, card Card, digest string) bool {
	s := r.sightings[who]
	if s == nil {
		return false
	}
	news := s.card == nil || s.cardDigest != digest
	s.card = &card
	s.cardDigest = digest
	return news
}

// absent notes that a node has answered at an address, so that no other is there.
// Mere silence is left to gossip's more patient judgement.
func (r *roster) absent(address string, answerer instance) {
	for who := range r.sightings {
		if who.address() == address && who != answerer {
			r.discredit(who)
		}
	}
}

// discredit stops counting an instance, whatever gossip says of it.
func (r *roster) discredit(who instance) {
	if s := r.sightings[who]; s != nil {
		s.card = nil
	}
}

// reinstate undoes the membership of a run that was taken in before it was fenced.
// The first is then sought at its own address again.
func (r *roster) reinstate(first, later claim, seen time.Time) {
	member, known := r.members[later.name()]
	if !known || member.Address != later.address() || !slices.Equal(member.Databases, later.Databases) {
		return
	}
	if later.name() != first.name() {
		delete(r.members, later.name())
		return
	}
	member.Address = first.address()
	member.Databases = first.Databases
	member.LastSeen = seen
	r.members[member.Name] = member
}

func (r *roster) counts(who instance) bool {
	s := r.sightings[who]
	return who == r.self || (s != nil && s.card != nil)
}

// doubts lists the addresses of the instances that should be asked for their card.
func (r *roster) doubts() []string {
	var addresses []string
	for who, s := range r.sightings {
		if s.card == nil || s.digest != s.cardDigest {
			addresses = append(addresses, who.address())
		}
	}
	return addresses
}

// settle brings the members up to date with the sightings, and returns those that came, went or moved.
func (r *roster) settle(now time.Time) (moved []Member) {
	live := map[string]Member{}
	for who, s := range r.sightings {
		if s.card != nil && who.name() != r.card.Name {
			live[who.name()] = Member{*s.card, who.address(), true, now}
		}
	}
	for name, member := range r.members {
		if member.Alive && !live[name].Alive {
			member.Alive = false
			member.LastSeen = now
			r.members[name] = member
			moved = append(moved, member)
		}
	}
	for name, member := range live {
		if old := r.members[name]; !old.Alive || old.Address != member.Address {
			moved = append(moved, member)
		}
		r.members[name] = member
		delete(r.forgotten, name)
	}
	return moved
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

// host picks among the nodes that list a database. No two admitted runs do, so a
// second live one can only be this node, fenced.
func (r *roster) host(database string, now time.Time) (Member, error) {
	var last Member
	for _, member := range r.list(now) {
		if !slices.Contains(member.Databases, database) {
			continue
		}
		if member.Alive || !last.Alive && (last.Name == "" || member.LastSeen.After(last.LastSeen)) {
			last = member
		}
	}
	if last.Name == "" {
		return Member{}, fmt.Errorf("no known node hosts database %q; start its node, or check the name's spelling and the join setting", database)
	}
	return last, nil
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
