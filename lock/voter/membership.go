package voter

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/wake"
	"satchel/lock/quorum"
)

// maxPromotionLag is how many entries a new member may lack when it gets its vote.
const maxPromotionLag = 2048

// configChange is one step towards the configured voters.
type configChange struct {
	kind changeKind
	id   raft.ServerID
}

var noChange configChange

// changeKind is worded for the log.
type changeKind string

const (
	addNonvoter        changeKind = "adding a member without a vote"
	promote            changeKind = "giving a member its vote"
	removeServer       changeKind = "removing a member"
	transferLeadership changeKind = "passing the lead to a member that stays"
)

// membership is what the leader knows when it chooses a change. Its methods do no I/O.
type membership struct {
	// wanted is the voters in the leader's own file, and members is Raft's configuration.
	wanted    []string
	members   []raft.Server
	statuses  quorum.Statuses
	lastIndex uint64
}

func (m membership) answered(member raft.Server) bool { return hasAnswered(m.statuses, member) }
func (m membership) isWanted(name string) bool        { return slices.Contains(m.wanted, name) }
func (m membership) isMember(name string) bool        { return slices.Contains(names(m.members), name) }

// disagreement says why the wanted list cannot be taken for the cluster's yet, or is empty.
// Files are edited site by site, and leaders change, so one file must not decide.
func (m membership) disagreement() string {
	agrees := func(name string) bool { return slices.Equal(m.statuses[name].Voters, m.wanted) }
	for _, name := range m.wanted {
		if _, answered := m.statuses[name]; answered && !agrees(name) {
			return "the file of " + name + " lists other voters"
		}
	}
	if 2*len(m.statuses.Silent(m.wanted)) >= len(m.wanted) {
		return "most of those do not answer"
	}
	if !isMajority(m.members, func(member raft.Server) bool { return agrees(nameOf(member.ID)) }) {
		return "most of the present voters do not list the same in their files"
	}
	return ""
}

// nextChange picks one change towards the wanted list. A member votes only once it has
// the log, and those that answer are still a majority after every change.
func (m membership) nextChange() configChange {
	agreed := m.disagreement() == ""
	// A member that has a new disk may return even while the files disagree.
	mayJoin := func(name string) bool { return m.isWanted(name) && (agreed || m.isMember(name)) }

	// Add the servers that are waiting to join.
	for _, name := range m.wanted {
		id := m.statuses[name].ID
		if id != "" && mayJoin(name) && !hasMember(m.members, id) {
			return configChange{addNonvoter, id}
		}
	}
	// Remove the old ID of a node that has a new disk.
	for _, member := range m.members {
		currentID := m.statuses[nameOf(member.ID)].ID
		if currentID != "" && currentID != member.ID && m.canRemove(member) {
			return configChange{removeServer, member.ID}
		}
	}
	// Promote a non-voter, or wait for it to catch up.
	for _, member := range m.members {
		name := nameOf(member.ID)
		if member.Suffrage == raft.Voter || !m.answered(member) || !mayJoin(name) {
			continue
		}
		lastIndex := m.statuses[name].LastIndex
		if lastIndex > 0 && lastIndex+maxPromotionLag >= m.lastIndex {
			return configChange{promote, member.ID}
		}
		return noChange
	}
	if !agreed {
		return noChange
	}
	// Remove those that are no longer listed. One that answers stays until all the listed have joined.
	allJoined := !slices.ContainsFunc(m.wanted, func(name string) bool { return !m.isMember(name) })
	for _, member := range m.members {
		if m.isWanted(nameOf(member.ID)) || !m.canRemove(member) {
			continue
		}
		if allJoined || !m.answered(member) {
			return configChange{removeServer, member.ID}
		}
	}
	return noChange
}

// forLeader replaces a leader's removal of itself with a transfer of the leadership.
// If it were deposed before the others had the entry that removes it, it could not be a
// candidate, and with its longer log it would vote for none of them.
func (m membership) forLeader(leader raft.ServerID, change configChange) configChange {
	if change != (configChange{removeServer, leader}) {
		return change
	}
	for _, member := range withVote(m.members) {
		if m.answered(member) && m.isWanted(nameOf(member.ID)) {
			return configChange{transferLeadership, member.ID}
		}
	}
	return noChange
}

// canRemove reports whether a majority of the other voters answered.
func (m membership) canRemove(member raft.Server) bool {
	rest := slices.DeleteFunc(slices.Clone(m.members), func(other raft.Server) bool { return other.ID == member.ID })
	return isMajority(rest, m.answered)
}

// voting names the members that have a vote, sorted.
func (m membership) voting() []string {
	voting := names(withVote(m.members))
	slices.Sort(voting)
	return voting
}

// problem says why the voters differ from the wanted list, if an operator has to act.
func (m membership) problem() string {
	voting := m.voting()
	if slices.Equal(voting, m.wanted) {
		return ""
	}
	why := m.disagreement()
	if silent := m.statuses.Silent(m.wanted); why == "" && len(silent) > 0 {
		why = "there is no answer from " + list(silent)
	}
	if why == "" {
		return "" // the change is under way
	}
	return fmt.Sprintf("the voters are %s, while this node's file lists %s: %s; give every node the same list, of nodes that run",
		list(voting), list(m.wanted), why)
}

// leaderProblems is what the leader's latest poll found wrong. An empty text means nothing.
type leaderProblems struct {
	membership string
	// otherCluster also stops all grants and all changes of membership.
	otherCluster string
}

// reconcileVoters keeps Raft's membership in step with the files until the term ends.
func (s *Server) reconcileVoters(ctx context.Context, t *leaderTerm) {
	logged := ""
	for ctx.Err() == nil {
		m := s.readMembership(ctx, t.node)
		if voting := list(m.voting()); voting != logged {
			logged = voting
			s.o.Log.Info("leading the lock voters", "voters", voting, "term", t.term)
		}
		otherCluster := t.otherCluster(m.statuses)
		t.problems.Store(&leaderProblems{membership: m.problem(), otherCluster: otherCluster})
		s.agreeOnHomes(ctx, t)
		interval := s.peers.ElectionTimeout / 3
		change := m.forLeader(t.node.id, m.nextChange())
		if change != noChange && otherCluster == "" && ctx.Err() == nil {
			s.o.Log.Info("lock voters: "+string(change.kind), "member", change.id)
			if err := change.apply(t.node.raft); err == nil {
				interval /= 20 // another change is likely to follow
			}
		}
		wake.After(ctx, interval)
	}
}

func (s *Server) readMembership(ctx context.Context, node *raftNode) membership {
	m := membership{
		wanted:    s.peers.Voters(),
		members:   servers(node.raft),
		lastIndex: node.raft.LastIndex(),
	}
	polled := slices.Concat(m.wanted, names(m.members))
	// Any other node that lists itself as a voter may lead a cluster of its own.
	for _, other := range s.peers.Members() {
		if other.Alive && slices.Contains(other.Voters, other.Name) {
			polled = append(polled, other.Name)
		}
	}
	m.statuses = s.pollPeers(ctx, polled, nil)
	return m
}

// otherCluster describes the leader of another cluster, if one answered. Nodes that start
// with different lists, and cannot reach each other, bootstrap one cluster each.
func (t *leaderTerm) otherCluster(statuses quorum.Statuses) string {
	own := t.node.fsm.clusterID()
	for name, status := range statuses {
		if status.IsLeader() && status.ClusterID != own {
			return fmt.Sprintf("no lock is granted, because %s and %s lead two separate sets of voters; give every node the same voters, "+
				"then stop the nodes of one set and delete the folder raft in their data_dir", nameOf(t.node.id), name)
		}
	}
	return ""
}

func (c configChange) apply(r *raft.Raft) error {
	switch c.kind {
	case addNonvoter:
		return r.AddNonvoter(c.id, raft.ServerAddress(c.id), 0, ioTimeout).Error()
	case promote:
		return r.AddVoter(c.id, raft.ServerAddress(c.id), 0, ioTimeout).Error()
	case transferLeadership:
		return r.LeadershipTransferToServer(c.id, raft.ServerAddress(c.id)).Error()
	default:
		return r.RemoveServer(c.id, 0, ioTimeout).Error()
	}
}
