package gossip

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"

	"satchel/internal/model/placement"
)

// NodeInfo is what a node tells the others about itself.
type NodeInfo struct {
	Name      string        `json:"name"`
	Version   string        `json:"version"`
	Databases []string      `json:"databases"`
	Voters    []string      `json:"voters"`
	Tables    placement.Map `json:"tables"`
}

// Member is a node as it was last known. Its slices are shared: do not change them.
type Member struct {
	NodeInfo
	Address  string    `json:"address"`
	Alive    bool      `json:"-"`
	LastSeen time.Time `json:"last_seen"`
}

// digest stands in for the NodeInfo in gossip, whose messages are small.
func (c NodeInfo) digest() string {
	text, _ := json.Marshal(c) // strings and lists always encode
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:12])
}

// runID names one run of one node: "name@nonce@address". It is the node's
// name in memberlist, which therefore never sees an address change or a name
// taken twice, and the transport can dial a host name as it was advertised.
type runID string

func newRunID(name, address string) runID {
	return runID(name + "@" + rand.Text()[:10] + "@" + address)
}

// anyoneAt stands for whichever node is at an address.
func anyoneAt(address string) runID { return runID("@@" + address) }

func (i runID) name() string {
	name, _, _ := strings.Cut(string(i), "@")
	return name
}

func (i runID) nonce() string {
	_, rest, _ := strings.Cut(string(i), "@")
	nonce, _, _ := strings.Cut(rest, "@")
	return nonce
}

func (i runID) address() string { return string(i[strings.LastIndexByte(string(i), '@')+1:]) }
