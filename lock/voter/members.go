package voter

import (
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"satchel/lock/quorum"
)

// suffixMark separates the parts of a Raft ID, which is also the server's Raft address.
// The ID is the node's name, followed by a random suffix unless the node bootstrapped
// the cluster. So a node that lost its disk returns as a different server, and cannot
// contradict what the old one voted for or stored.
const suffixMark = "#"

func nameOf(id raft.ServerID) string {
	name, _, _ := strings.Cut(string(id), suffixMark)
	return name
}

// servers returns the members of the latest Raft configuration.
func servers(r *raft.Raft) []raft.Server { return r.GetConfiguration().Configuration().Servers }

func names(members []raft.Server) []string {
	all := make([]string, len(members))
	for i, member := range members {
		all[i] = nameOf(member.ID)
	}
	return all
}

// list formats names for a message.
func list(names []string) string { return strings.Join(names, ", ") }

func hasMember(members []raft.Server, id raft.ServerID) bool {
	return slices.ContainsFunc(members, func(member raft.Server) bool { return member.ID == id })
}

// withVote leaves out the non-voters.
func withVote(members []raft.Server) []raft.Server {
	return slices.DeleteFunc(slices.Clone(members), func(member raft.Server) bool { return member.Suffrage != raft.Voter })
}

// isMajority reports whether more than half of the members with a vote satisfy counts.
func isMajority(members []raft.Server, counts func(raft.Server) bool) bool {
	voters := withVote(members)
	counted := 0
	for _, member := range voters {
		if counts(member) {
			counted++
		}
	}
	return 2*counted > len(voters)
}

// hasAnswered reports whether a member answered a poll under its own ID. If its node
// has a new disk, and so a new ID, the member has not answered.
func hasAnswered(statuses quorum.Statuses, member raft.Server) bool {
	return statuses[nameOf(member.ID)].ID == member.ID
}
