package gossip

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"satchel/internal/model/files"
	"satchel/internal/model/homes"
	"satchel/internal/model/placement"
	"satchel/internal/platform/peer"
)

// NodeInfo is what a node tells the others about itself.
type NodeInfo struct {
	Name      string        `json:"name"`
	Version   string        `json:"version"`
	Databases []string      `json:"databases"`
	Voters    []string      `json:"voters"`
	Tables    placement.Map `json:"tables"`
	// Waiting has the databases that the node's file lists and Databases does not, as their servers are standbys or fenced.
	Waiting []string `json:"waiting,omitempty"`
	// GuestDatabases are those that the node's file gives to guests.
	GuestDatabases []string `json:"guest_databases,omitempty"`
	// Homes is from the file's [[locks]].
	Homes homes.Map `json:"homes,omitempty"`
	// Moves stands for the moves of primaries that the node knows of.
	Moves string `json:"moves,omitempty"`
	// Sums and Keys stand for the node's map and its secret file.
	Sums files.Sums `json:"sums,omitzero"`
	Keys files.Keys `json:"keys,omitzero"`
}

// Member is a node as it was last known. Its slices are shared: do not change them.
type Member struct {
	NodeInfo
	Address string `json:"address"`
	Alive   bool   `json:"-"`
	// LastSeen is when it last answered this node.
	LastSeen time.Time `json:"last_seen"`
	// run is empty unless the member is alive.
	run peer.Run
}

// Peer is how the member is called.
func (m Member) Peer() peer.Run { return cmp.Or(m.run, peer.Named(m.Name, m.Address)) }

// digest stands in for the NodeInfo in gossip, whose messages are small.
func (c NodeInfo) digest() string {
	text, _ := json.Marshal(c) // strings and lists always encode
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:12])
}
