package quorum

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/wake"
)

// caughtUp is how many entries a new member may lack when it gets its vote.
const caughtUp = 2048

// move is one change of membership. The zero move changes nothing.
type move struct {
	kind moveKind
	id   raft.ServerID
}

type moveKind string

const (
	enrol   moveKind = "adding a member without a vote"
	promote moveKind = "giving a member its vote"
	dismiss moveKind = "removing a member"
	yield   moveKind = "passing the lead to a member that stays"
)

// view is what the leader knows when it chooses a move.
type view struct {
	wanted    []string
	members   []raft.Server
	heard     answers
	lastIndex uint64
}

// dissent says why the wanted list cannot be taken for the cluster's yet. Files
// are edited site by site, and leaders change, so one file must not decide.
func (v view) dissent() string {
	agrees := func(name string) bool { return slices.Equal(v.heard[name].Voters, v.wanted) }
	for _, name := range v.wanted {
		if _, answered := v.heard[name]; answered && !agrees(name) {
			return "the file of " + name + " lists other voters"
		}
	}
	if 2*len(v.heard.silent(v.wanted)) >= len(v.wanted) {
		return "most of those do not answer"
	}
	if !isMajority(v.members, func(s raft.Server) bool { return agrees(nameOf(s.ID)) }) {
		return "most of the present voters do not list the same in their files"
	}
	return ""
}

// next picks one move towards the wanted list. A member votes only once it has
// the log, and those that answer stay a majority after every move.
func (v view) next() move {
	agreed := v.dissent() == ""
	admissible := func(name string) bool {
		return slices.Contains(v.wanted, name) && (agreed || slices.Contains(names(v.members), name))
	}
	for _, name := range v.wanted {
		id := v.heard[name].ID
		if id != "" && admissible(name) && !slices.ContainsFunc(v.members, func(s raft.Server) bool { return s.ID == id }) {
			return move{enrol, id}
		}
	}
	for _, s := range v.members {
		if now, answered := v.heard[nameOf(s.ID)]; answered && now.ID != "" && now.ID != s.ID && v.canSpare(s) {
			return move{dismiss, s.ID} // its node has a new disk
		}
	}
	for _, s := range v.members {
		if s.Suffrage != raft.Voter && v.heard.has(s) && admissible(nameOf(s.ID)) {
			if has := v.heard[nameOf(s.ID)].LastIndex; has > 0 && has+caughtUp >= v.lastIndex {
				return move{promote, s.ID}
			}
			return move{}
		}
	}
	awaited := slices.ContainsFunc(v.wanted, func(name string) bool { return !slices.Contains(names(v.members), name) })
	for _, s := range v.members {
		if agreed && !slices.Contains(v.wanted, nameOf(s.ID)) && v.canSpare(s) && (!awaited || !v.heard.has(s)) {
			return move{dismiss, s.ID}
		}
	}
	return move{}
}

// by makes a move fit for the leader that is to make it. None removes itself: were it
// deposed before the others had that entry, it could not stand, and would vote for none of them.
func (v view) by(leader raft.ServerID, m move) move {
	if m != (move{dismiss, leader}) {
		return m
	}
	for _, s := range v.members {
		if s.Suffrage == raft.Voter && v.heard.has(s) && slices.Contains(v.wanted, nameOf(s.ID)) {
			return move{yield, s.ID}
		}
	}
	return move{}
}

func (v view) canSpare(s raft.Server) bool {
	rest := slices.DeleteFunc(slices.Clone(v.members), func(other raft.Server) bool { return other.ID == s.ID })
	return isMajority(rest, v.heard.has)
}

func (v view) voting() []string {
	voting := names(slices.DeleteFunc(slices.Clone(v.members), func(s raft.Server) bool { return s.Suffrage != raft.Voter }))
	slices.Sort(voting)
	return voting
}

// remark says how the membership differs from the wanted list, if it does.
func (v view) remark() string {
	voting := v.voting()
	if slices.Equal(voting, v.wanted) {
		return ""
	}
	why := v.dissent()
	if silent := v.heard.silent(v.wanted); why == "" && len(silent) > 0 {
		why = "there is no answer from " + list(silent)
	}
	if why == "" {
		return "" // the change is under way
	}
	return fmt.Sprintf("the voters are %s, while this node's file lists %s: %s; give every node the same list, of nodes that run",
		list(voting), list(v.wanted), why)
}

// remarks is what the leader's latest survey found wrong.
type remarks struct{ membership, rival string }

// steer keeps the membership in step with the files for as long as the reign lasts.
func (q *Quorum) steer(ctx context.Context, r *reign) {
	for logged := ""; ctx.Err() == nil; {
		v := q.view(ctx, r.voter)
		if voting := list(v.voting()); voting != logged {
			logged = voting
			q.o.Log.Info("leading the lock voters", "voters", voting, "term", r.term)
		}
		rival := r.rival(v.heard)
		r.remarks.Store(&remarks{membership: v.remark(), rival: rival})
		pace := q.o.ElectionTimeout / 3
		if m := v.by(r.voter.id, v.next()); m != (move{}) && rival == "" && ctx.Err() == nil {
			q.o.Log.Info("lock voters: "+string(m.kind), "member", m.id)
			if m.make(r.voter.raft) == nil {
				pace /= 20
			}
		}
		wake.After(ctx, pace)
	}
}

func (q *Quorum) view(ctx context.Context, v *voter) view {
	wanted := q.Voters()
	members := servers(v.raft)
	lastIndex := v.raft.LastIndex()
	asked := slices.Concat(wanted, names(members))
	for _, m := range q.o.Members() {
		if m.Alive && slices.Contains(m.Voters, m.Name) {
			asked = append(asked, m.Name)
		}
	}
	return view{wanted: wanted, members: members, lastIndex: lastIndex, heard: q.survey(ctx, asked, nil)}
}

// rival describes another cluster's leader, if one answered. Nodes that began
// apart with different lists found one each.
func (r *reign) rival(heard answers) string {
	founded := r.voter.machine.founded()
	for name, s := range heard {
		if s.Founded != 0 && s.Founded != founded {
			return fmt.Sprintf("no lock is granted, because %s and %s lead two separate sets of voters; give every node the same voters, "+
				"then stop the nodes of one set and delete the folder raft in their data_dir", nameOf(r.voter.id), name)
		}
	}
	return ""
}

func (m move) make(r *raft.Raft) error {
	switch m.kind {
	case enrol:
		return r.AddNonvoter(m.id, raft.ServerAddress(m.id), 0, ioTimeout).Error()
	case promote:
		return r.AddVoter(m.id, raft.ServerAddress(m.id), 0, ioTimeout).Error()
	case yield:
		return r.LeadershipTransferToServer(m.id, raft.ServerAddress(m.id)).Error()
	default:
		return r.RemoveServer(m.id, 0, ioTimeout).Error()
	}
}
