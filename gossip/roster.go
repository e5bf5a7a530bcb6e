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

// liveRun is a run that memberlist reports alive. Memberlist goes on doing so for a while after a crash,
// so a run counts as a member only once its NodeInfo has been fetched. That is taken only from a run that
// the registry has admitted.
type liveRun struct {
	digest     string // as gossiped
	info       *NodeInfo
	infoDigest string
}

// roster decides who is a member. It does no I/O and reads no clock.
type roster struct {
	self      runID
	info      NodeInfo
	liveRuns  map[runID]*liveRun
	members   map[string]Member // the others, dead ones too
	forgotten map[string]bool
}

func newRoster(self runID, info NodeInfo, past savedPeers) *roster {
	r := &roster{
		self: self, info: info,
		liveRuns: map[runID]*liveRun{}, members: map[string]Member{}, forgotten: map[string]bool{},
	}
	for _, member := range past.Members {
		if member.Name != info.Name {
			r.members[member.Name] = member
		}
	}
	for _, name := range past.Forgotten {
		r.forgotten[name] = true
	}
	return r
}

// markAlive notes that a run is alive with a NodeInfo of that digest.
func (r *roster) markAlive(who runID, digest string) {
	if who == r.self {
		return
	}
	if r.liveRuns[who] == nil {
		r.liveRuns[who] = &liveRun{}
	}
	r.liveRuns[who].digest = digest
}

// hasDigest reports whether gossip already has a run with that digest.
func (r *roster) hasDigest(who runID, digest string) bool {
	s := r.liveRuns[who]
	return who == r.self || (s != nil && s.digest == digest)
}

// setInfo notes a run's NodeInfo. It reports whether the NodeInfo is news.
func (r *roster) setInfo(who runID, info NodeInfo, digest string) bool {
	s := r.liveRuns[who]
	if s == nil {
		return false
	}
	news := s.info == nil || s.infoDigest != digest
	s.info = &info
	s.infoDigest = digest
	return news
}

// dropOthersAt notes that a run has answered at an address, which proves that no other is there. An
// address that is merely silent is left to memberlist's failure detector.
func (r *roster) dropOthersAt(address string, answerer runID) {
	for who := range r.liveRuns {
		if who.address() == address && who != answerer {
			r.dropInfo(who)
		}
	}
}

// dropInfo stops counting a run as a member, whatever memberlist says of it.
func (r *roster) dropInfo(who runID) {
	if s := r.liveRuns[who]; s != nil {
		s.info = nil
	}
}

// restoreFirst undoes the membership of a run that was admitted before it was fenced. If it had replaced
// the first run, the member gets that run's address back.
func (r *roster) restoreFirst(first, later claim, seen time.Time) {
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

// isConfirmed reports whether a run is this one, or is alive and has had its NodeInfo fetched.
func (r *roster) isConfirmed(who runID) bool {
	s := r.liveRuns[who]
	return who == r.self || (s != nil && s.info != nil)
}

// needInfo lists the addresses of the runs that should be asked for their NodeInfo.
func (r *roster) needInfo() []string {
	var addresses []string
	for who, s := range r.liveRuns {
		if s.info == nil || s.digest != s.infoDigest {
			addresses = append(addresses, who.address())
		}
	}
	return addresses
}

// reconcile brings the members up to date with the live runs, and returns those that came, went or moved.
func (r *roster) reconcile(now time.Time) (moved []Member) {
	live := map[string]Member{}
	for who, s := range r.liveRuns {
		if s.info != nil && who.name() != r.info.Name {
			live[who.name()] = Member{*s.info, who.address(), true, now}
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
	members := slices.AppendSeq([]Member{{r.info, r.self.address(), true, now}}, maps.Values(r.members))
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
	case name == r.info.Name:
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
