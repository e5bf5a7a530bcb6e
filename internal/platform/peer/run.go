package peer

import (
	"crypto/rand"
	"strings"
)

// Run names one start of one node: "name@nonce@address". Peers are addressed by it, as an address alone
// may be out of reach, or be the same at two sites behind NAT. The address is the one that the node advertises.
type Run string

// selfNonce marks this node's own socket. It is always dialled, though a clone may advertise the same address.
const selfNonce = "self"

// NewRun names a node that is starting.
func NewRun(name, address string) Run { return Run(name + "@" + rand.Text()[:10] + "@" + address) }

// Named stands for any run of the node with that name and address.
func Named(name, address string) Run { return Run(name + "@@" + address) }

// At stands for whichever node is at an address.
func At(address string) Run { return Named("", address) }

// Name is the node's.
func (r Run) Name() string {
	name, _, _ := strings.Cut(string(r), "@")
	return name
}

// Nonce tells the runs of one node apart.
func (r Run) Nonce() string {
	_, rest, _ := strings.Cut(string(r), "@")
	nonce, _, _ := strings.Cut(rest, "@")
	return nonce
}

// Address is host:port.
func (r Run) Address() string { return string(r[strings.LastIndexByte(string(r), '@')+1:]) }

// StandsFor reports whether another run will do when this one is not found, as after a restart.
func (r Run) StandsFor(other Run) bool {
	return r.Address() == other.Address() && (r.Name() == "" || r.Name() == other.Name())
}
