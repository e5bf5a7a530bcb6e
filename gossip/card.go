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

// Card is what a node tells the others about itself.
type Card struct {
	Name      string        `json:"name"`
	Version   string        `json:"version"`
	Databases []string      `json:"databases"`
	Voters    []string      `json:"voters"`
	Tables    placement.Map `json:"tables"`
}

// Member is a node as it was last known. Its slices are shared: do not change them.
type Member struct {
	Card
	Address  string    `json:"address"`
	Alive    bool      `json:"-"`
	LastSeen time.Time `json:"last_seen"`
}

// digest stands in for the card in gossip, whose messages are small.
func (c Card) digest() string {
	text, _ := json.Marshal(c) // strings and lists always encode
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:12])
}

// instance names one run of one node: "name@nonce@address". It is the node's
// name in memberlist, which therefore never sees an address change or a name
// taken twice, and the transport can dial a host name as it was advertised.
type instance string

func newInstance(name, address string) instance {
	return instance(name + "@" + rand.Text()[:10] + "@" + address)
}

// anyoneAt stands for whichever node is at an address.
func anyoneAt(address string) instance { return instance("@@" + address) }

func (i instance) name() string {
	name, _, _ := strings.Cut(string(i), "@")
	return name
}

func (i instance) nonce() string {
	_, rest, _ := strings.Cut(string(i), "@")
	nonce, _, _ := strings.Cut(rest, "@")
	return nonce
}

func (i instance) address() string { return string(i[strings.LastIndexByte(string(i), '@')+1:]) }
