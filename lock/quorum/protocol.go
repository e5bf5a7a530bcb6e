// Package quorum is how any node reaches the leader of the lock voters. It has the
// client, the messages, and the means to poll other nodes. Package voter is the server.
//
// Only the leader answers, so a node that does not vote stores nothing, and no
// request waits for a follower to learn of a commit.
package quorum

import (
	"time"

	"github.com/hashicorp/raft"

	"satchel/internal/model/failover"
	"satchel/lock/ledger"
)

// The paths that every node serves on its peer port.
const (
	// RequestPath takes a Request and gives a Reply. It fails at any node but the leader.
	RequestPath = "/lock/1/request"
	// BatchPath takes a list of requests that MayBeBatched, and gives a Reply for each. The first release does not serve it.
	BatchPath = "/lock/1/batch"
	// HomePath takes a HomeRequest and gives a Reply. It fails at any node but the one beside that home.
	HomePath = "/lock/1/home"
	// StatusPath gives a PeerStatus. A node that cannot use its Raft state answers with an error.
	StatusPath = "/lock/1/standing"
	// NamePath gives a PeerStatus with only the name, to show that the node is running.
	NamePath = "/lock/1/name"
)

// Request is what a node asks of the leader. Exactly one field is set, apart from Servers and those after it.
type Request struct {
	Claim   *ClaimRequest   `json:"claim,omitempty"`
	Command *ledger.Command `json:"command,omitempty"`
	Report  *ReportRequest  `json:"report,omitempty"`
	List    bool            `json:"list,omitempty"`
	Inspect *string         `json:"inspect,omitempty"`
	Forget  string          `json:"forget,omitempty"`
	Revoke  *RevokeRequest  `json:"revoke,omitempty"`
	// Servers has those of a claim's database, or of all that a reporting node serves. The first release sends none.
	Servers map[string]failover.Server `json:"servers,omitempty"`
	// For, if set, is the database that a command speaks for. The leader refuses it from a former primary's node.
	For *Speaker `json:"for,omitempty"`
	// ClusterID, if set, is that of the only ledger in which the command is true.
	ClusterID int64 `json:"founded,omitempty"`

	predecessor *Predecessor
}

// MayBeBatched is true for a new claim and for a release.
func (r Request) MayBeBatched() bool {
	if r.For != nil || r.ClusterID != 0 {
		return false
	}
	if r.Claim != nil {
		return r.Claim.Propose
	}
	return r.Command != nil && r.Command.Release != nil
}

// Speaker is a database and the node that serves it.
type Speaker struct {
	Node     string `json:"node"`
	Database string `json:"database"`
}

// ClaimRequest is a long poll for the outcome of one attempt to take a key.
type ClaimRequest struct {
	ledger.Acquire
	// Propose asks the leader to commit the Acquire first. It is false once the
	// attempt is known to be queued, which saves a Raft entry.
	Propose bool `json:"enter,omitempty"`
	// MaxWait is how long the leader waits before it answers that the attempt is still queued.
	MaxWait time.Duration `json:"patience"`
}

// RevokeRequest takes an assignment's keys, or only one, back to the voters.
type RevokeRequest struct {
	Assignment int64   `json:"assignment"`
	Only       *string `json:"only,omitempty"`
	// Silent names the nodes whose holders and writes are not waited for.
	Silent []string `json:"silent,omitempty"`
	// Known is from Peers.DatabaseNodes at the sender. The leader may not have met a node that is away.
	Known map[string][]string `json:"known"`
}

// ReportRequest is what every node sends periodically to each ledger.
type ReportRequest struct {
	Node string `json:"node"`
	// Acknowledged says how far all replicas of each database that it serves have acknowledged, or is zero where that is not known.
	Acknowledged ledger.Positions `json:"acknowledged"`
	// HomesVersion is that of the homes which the node knows.
	HomesVersion ledger.Version `json:"homes_version,omitzero"`
	// Predecessors has, by database, the nodes beside its former primaries. The first release ignores it.
	Predecessors map[string][]string `json:"predecessors,omitempty"`
}

// Reply is the leader's answer. Which fields are set depends on the request.
type Reply struct {
	// Refusal is an error that a retry would not cure.
	Refusal string         `json:"refusal,omitempty"`
	Outcome ledger.Outcome `json:"outcome,omitzero"`
	NodeState
	Known   bool                      `json:"known,omitempty"`
	Queues  map[string][]ledger.Claim `json:"queues,omitempty"`
	Writers []string                  `json:"writers,omitempty"`
}

// NodeState is the part of the ledger that concerns one node.
type NodeState struct {
	// ClusterID says which ledger this is.
	ClusterID int64 `json:"founded,omitempty"`
	// Txns are its own and its predecessors' transactions that hold a key or wait for one.
	Txns []ledger.Txn `json:"txns,omitempty"`
	// Awaited is set if the ledger grants nothing until the node sends ledger.ConfirmDrained.
	Awaited bool `json:"awaited,omitempty"`
	// Confirmed comes with Awaited, and lists the databases that the ledger has heard of.
	Confirmed []string `json:"confirmed,omitempty"`
	// Latest has, for each of its databases, the latest position that any holder must wait for.
	Latest ledger.Positions `json:"furthest,omitempty"`
	// Homes is nil if the node knows that version. Offers are the assignments that its databases have yet to accept.
	Homes  *ledger.Homes  `json:"homes,omitempty"`
	Offers []ledger.Adopt `json:"offers,omitempty"`
}

// PeerStatus is what a node says of itself.
type PeerStatus struct {
	Name string `json:"name"`
	// Voters is the list in its configuration file, sorted.
	Voters []string `json:"voters"`
	// ID is empty unless the node runs Raft.
	ID        raft.ServerID `json:"id"`
	LastIndex uint64        `json:"last_index"`
	// Elected is set once its Raft state has been through an election.
	Elected bool    `json:"elected"`
	History History `json:"past"`
	// LockNodes names the nodes that it knows to have locks set up.
	LockNodes []string `json:"users,omitempty"`
	// Leader names the node that it takes for the leader.
	Leader string `json:"leader"`
	// ClusterID is set only by a leader. It is the time at which its ledger was created.
	ClusterID int64 `json:"founded"`
}

// IsLeader reports whether the node leads, and is ready for requests.
func (s PeerStatus) IsLeader() bool { return s.ClusterID != 0 }

// History is whether a node has been part of a lock cluster before. The evidence
// is in its databases, so it survives the loss of the Raft state.
type History string

// What a node can know of its history.
const (
	// HistoryUnknown means that one of its databases could not be read yet.
	HistoryUnknown History = ""
	NeverMember    History = "newcomer"
	WasMember      History = "veteran"
)
