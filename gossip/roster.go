package gossip

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"satchel/internal/model/failover"
	"satchel/internal/platform/peer"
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
	self      peer.Run
	info      NodeInfo
	liveRuns  map[peer.Run]*liveRun
	members   map[string]Member // the others, dead ones too
	forgotten map[string]bool
}

func newRoster(self peer.Run, info NodeInfo, past savedPeers) *roster {
	r := &roster{
		self: self, info: info,
		liveRuns: map[peer.Run]*liveRun{}, members: map[string]Member{}, forgotten: map[string]bool{},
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
func (r *roster) markAlive(who peer.Run, digest string) {
	if who == r.self {
		return
	}
	if r.liveRuns[who] == nil {
		r.liveRuns[who] = &liveRun{}
	}
	r.liveRuns[who].digest = digest
}

// hasDigest reports whether gossip already has a run with that digest.
func (r *roster) hasDigest(who peer.Run, digest string) bool {
	s := r.liveRuns[who]
	return who == r.self || (s != nil && s.digest == digest)
}

// setInfo notes a run's NodeInfo. It reports whether the NodeInfo is news.
func (r *roster) setInfo(who peer.Run, info NodeInfo, digest string) bool {
	s := r.liveRuns[who]
	if s == nil {
		return false
	}
	news := s.info == nil || s.infoDigest != digest
	s.info = &info
	s.infoDigest = digest
	return news
}

// dropReplaced notes that a run has answered in place of a target, which proves that the runs which the
// target stands for are gone, unless a link leads to them: sites behind NAT may advertise the same
// address. An address that is merely silent is left to memberlist's failure detector.
func (r *roster) dropReplaced(target, answerer peer.Run, isLinked func(peer.Run) bool) {
	for who := range r.liveRuns {
		if target.StandsFor(who) && who != answerer && !isLinked(who) {
			r.dropInfo(who)
		}
	}
}

// dropInfo stops counting a run as a member, whatever memberlist says of it.
func (r *roster) dropInfo(who peer.Run) {
	if s := r.liveRuns[who]; s != nil {
		s.info = nil
	}
}

// restoreFirst undoes the membership of a run that was admitted before it was fenced. If it had replaced
// the first run, the member gets that run's address back.
func (r *roster) restoreFirst(first, later claim, seen time.Time) {
	member, known := r.members[later.Name()]
	if !known || member.Address != later.Address() || !slices.Equal(member.Databases, later.Databases) {
		return
	}
	if later.Name() != first.Name() {
		delete(r.members, later.Name())
		return
	}
	member.Address = first.Address()
	member.run = ""
	member.Databases = first.Databases
	member.LastSeen = seen
	r.members[member.Name] = member
}

// isConfirmed reports whether a run is this one, or is alive and has had its NodeInfo fetched.
func (r *roster) isConfirmed(who peer.Run) bool {
	s := r.liveRuns[who]
	return who == r.self || (s != nil && s.info != nil)
}

// needInfo lists the runs that should be asked for their NodeInfo.
func (r *roster) needInfo() (runs []peer.Run) {
	for who, s := range r.liveRuns {
		if s.info == nil || s.digest != s.infoDigest {
			runs = append(runs, who)
		}
	}
	return runs
}

// addresses lists those of all other nodes that are known of.
func (r *roster) addresses() (addresses []string) {
	for who := range r.liveRuns {
		addresses = append(addresses, who.Address())
	}
	for _, member := range r.members {
		addresses = append(addresses, member.Address)
	}
	return addresses
}

// reconcile brings the members up to date with the live runs, and returns those that came, went or moved.
func (r *roster) reconcile(now time.Time) (moved []Member) {
	live := map[string]Member{}
	for who, s := range r.liveRuns {
		if s.info != nil && who.Name() != r.info.Name {
			live[who.Name()] = Member{*s.info, who.Address(), true, now, who}
		}
	}
	for name, member := range r.members {
		if member.Alive && !live[name].Alive {
			member.Alive = false
			member.run = ""
			r.members[name] = member
			moved = append(moved, member)
		}
	}
	for name, member := range live {
		old := r.members[name]
		if old.run == member.run {
			member.LastSeen = old.LastSeen
		}
		if !old.Alive || old.Address != member.Address {
			moved = append(moved, member)
		}
		r.members[name] = member
		delete(r.forgotten, name)
	}
	return moved
}

// noteHeard notes a sign of life from a live member. Memberlist finds a member dead only some
// 10 seconds after the last one, so the time of that verdict is not when it was last seen.
func (r *roster) noteHeard(name string, now time.Time) {
	if member := r.members[name]; member.Alive {
		member.LastSeen = now
		r.members[name] = member
	}
}

// list returns every member and this node, by name.
func (r *roster) list(now time.Time) []Member {
	members := slices.AppendSeq([]Member{{r.info, r.self.Address(), true, now, r.self}}, maps.Values(r.members))
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// host picks among the nodes that list a database, given their servers. Two that are alive can both do so if one
// is this node and fenced, has yet to hear of a failover, or has never seen its server.
func (r *roster) host(database string, servers []failover.Named, now time.Time) (Member, error) {
	serverOf := func(m Member) failover.Server {
		if i := slices.IndexFunc(servers, func(s failover.Named) bool { return s.Name == m.Name }); i >= 0 {
			return servers[i].Server
		}
		return failover.Server{}
	}
	var best Member
	var waiting []string
	for _, member := range r.list(now) {
		server := serverOf(member)
		_, isSuperseded := failover.Latest(failover.Named{Server: server}, nil, servers)
		isListed := slices.Contains(member.Databases, database)
		switch {
		case slices.Contains(member.Waiting, database), isListed && (isSuperseded || server.IsStandby):
			waiting = append(waiting, member.Name)
		case !isListed, !server.IsKnown() && serverOf(best).IsKnown() && best.Alive:
		case member.Alive, !best.Alive && (best.Name == "" || member.LastSeen.After(best.LastSeen)):
			best = member
		}
	}
	switch {
	case best.Name != "":
		return best, nil
	case len(waiting) > 0:
		return Member{}, fmt.Errorf("no known node is beside the primary server of database %q, only beside standbys or former primaries (%s); "+
			"start the primary's node, or promote a standby", database, strings.Join(waiting, ", "))
	default:
		return Member{}, fmt.Errorf("no known node hosts database %q; start its node, or check the name's spelling and the join setting", database)
	}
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
