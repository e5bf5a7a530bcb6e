package quorum

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/wake"
)

// maxPromotionLag is how many entries a new member may lack when it gets its vote.
const maxPromotionLag = 2048

// configChange is one change of membership. The zero move changes nothing.
type configChange struct {
	kind changeKind
	id   raft.ServerID
}

type changeKind string

const (
	addNonvoter        changeKind = "adding a member without a vote"
	promote            changeKind = "giving a member its vote"
	removeServer       changeKind = "removing a member"
	transferLeadership changeKind = "passing the lead to a member that stays"
)

// membership is what the leader knows when it chooses a move.
type membership struct {
	wanted    []string
	members   []raft.Server
	statuses  peerStatuses
	lastIndex uint64
}

// disagreement says why the wanted list cannot be taken for the cluster's yet. Files
// are edited site by site, and leaders change, so one file must not decide.
func (v membership) disagreement() string {
	agrees := func(name string) bool { return slices.Equal(v.statuses[name].Voters, v.wanted) }
	for _, name := range v.wanted {
		if _, answered := v.statuses[name]; answered && !agrees(name) {
			return "the file of " + name + " lists other voters"
		}
	}
	if 2*len(v.statuses.silent(v.wanted)) >= len(v.wanted) {
		return "most of those do not answer"
	}
	if !isMajority(v.members, func(s raft.Server) bool { return agrees(nameOf(s.ID)) }) {
		return "most of the present voters do not list the same in their files"
	}
	return ""
}

// nextChange picks one move towards the wanted list. A member votes only once it has
// the log, and those that answer stay a majority after every move.
func (v membership) nextChange() configChange {
	agreed := v.disagreement() == ""
	admissible := func(name string) bool {
		return slices.Contains(v.wanted, name) && (agreed || slices.Contains(names(v.members), name))
	}
	for _, name := range v.wanted {
		id := v.statuses[name].ID
		if id != "" && admissible(name) && !slices.ContainsFunc(v.members, func(s raft.Server) bool { return s.ID == id }) {
			return configChange{addNonvoter, id}
		}
	}
	for _, s := range v.members {
		if now, answered := v.statuses[nameOf(s.ID)]; answered && now.ID != "" && now.ID != s.ID && v.canRemove(s) {
			return configChange{removeServer, s.ID} // its node has a new disk
		}
	}
	for _, s := range v.members {
		if s.Suffrage != raft.Voter && v.statuses.has(s) && admissible(nameOf(s.ID)) {
			if has := v.statuses[nameOf(s.ID)].LastIndex; has > 0 && has+maxPromotionLag >= v.lastIndex {
				return configChange{promote, s.ID}
			}
			return configChange{}
		}
	}
	awaited := slices.ContainsFunc(v.wanted, func(name string) bool { return !slices.Contains(names(v.members), name) })
	for _, s := range v.members {
		if agreed && !slices.Contains(v.wanted, nameOf(s.ID)) && v.canRemove(s) && (!awaited || !v.statuses.has(s)) {
			return configChange{removeServer, s.ID}
		}
	}
	return configChange{}
}

// forLeader makes a move fit for the leader that is to make it. None removes itself: were it
// deposed before the others had that entry, it could not stand, and would vote for none of them.
func (v membership) forLeader(leader raft.ServerID, m configChange) configChange {
	if m != (configChange{removeServer, leader}) {
		return m
	}
	for _, s := range v.members {
		if s.Suffrage == raft.Voter && v.statuses.has(s) && slices.Contains(v.wanted, nameOf(s.ID)) {
			return configChange{transferLeadership, s.ID}
		}
	}
	return configChange{}
}

func (v membership) canRemove(s raft.Server) bool {
	rest := slices.DeleteFunc(slices.Clone(v.members), func(other raft.Server) bool { return other.ID == s.ID })
	return isMajority(rest, v.statuses.has)
}

func (v membership) voting() []string {
	voting := names(slices.DeleteFunc(slices.Clone(v.members), func(s raft.Server) bool { return s.Suffrage != raft.Voter }))
	slices.Sort(voting)
	return voting
}

// problem says how the membership differs from the wanted list, if it does.
func (v membership) problem() string {
	voting := v.voting()
	if slices.Equal(voting, v.wanted) {
		return ""
	}
	why := v.disagreement()
	if silent := v.statuses.silent(v.wanted); why == "" && len(silent) > 0 {
		why = "there is no answer from " + list(silent)
	}
	if why == "" {
		return "" // the change is under way
	}
	return fmt.Sprintf("the voters are %s, while this node's file lists %s: %s; give every node the same list, of nodes that run",
		list(voting), list(v.wanted), why)
}

// leaderProblems is what the leader's latest survey found wrong.
type leaderProblems struct{ membership, otherCluster string }

// reconcileVoters keeps the membership in step with the files for as long as the reign lasts.
func (q *Quorum) reconcileVoters(ctx context.Context, r *leaderTerm) {
	for logged := ""; ctx.Err() == nil; {
		v := q.readMembership(ctx, r.node)
		if voting := list(v.voting()); voting != logged {
			logged = voting
			q.o.Log.Info("leading the lock voters", "voters", voting, "term", r.term)
		}
		rival := r.otherCluster(v.statuses)
		r.problems.Store(&leaderProblems{membership: v.problem(), otherCluster: rival})
		pace := q.o.ElectionTimeout / 3
		if m := v.forLeader(r.node.id, v.nextChange()); m != (configChange{}) && rival == "" && ctx.Err() == nil {
			q.o.Log.Info("lock voters: "+string(m.kind), "member", m.id)
			if m.apply(r.node.raft) == nil {
				pace /= 20
			}
		}
		wake.After(ctx, pace)
	}
}

func (q *Quorum) readMembership(ctx context.Context, v *raftNode) membership {
	wanted := q.Voters()
	members := servers(v.raft)
	lastIndex := v.raft.LastIndex()
	asked := slices.Concat(wanted, names(members))
	for _, m := range q.o.Members() {
		if m.Alive && slices.Contains(m.Voters, m.Name) {
			asked = append(asked, m.Name)
		}
	}
	return membership{wanted: wanted, members: members, lastIndex: lastIndex, statuses: q.pollPeers(ctx, asked, nil)}
}

// otherCluster describes another cluster's leader, if one answered. Nodes that began
// apart with different lists found one each.
func (r *leaderTerm) otherCluster(heard peerStatuses) string {
	founded := r.node.fsm.clusterID()
	for name, s := range heard {
		if s.ClusterID != 0 && s.ClusterID != founded {
			return fmt.Sprintf("no lock is granted, because %s and %s lead two separate sets of voters; give every node the same voters, "+
				"then stop the nodes of one set and delete the folder raft in their data_dir", nameOf(r.node.id), name)
		}
	}
	return ""
}

func (m configChange) apply(r *raft.Raft) error {
	switch m.kind {
	case addNonvoter:
		return r.AddNonvoter(m.id, raft.ServerAddress(m.id), 0, ioTimeout).Error()
	case promote:
		return r.AddVoter(m.id, raft.ServerAddress(m.id), 0, ioTimeout).Error()
	case transferLeadership:
		return r.LeadershipTransferToServer(m.id, raft.ServerAddress(m.id)).Error()
	default:
		return r.RemoveServer(m.id, 0, ioTimeout).Error()
	}
}
