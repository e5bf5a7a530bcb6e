package gossip

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/peer"
)

const identityFile = "identity.json"

// identity is what a node remembers of its own runs and of the others', across restarts.
type identity struct {
	// Last is the run that wrote the file.
	Last  claim     `json:"last"`
	Saved time.Time `json:"saved,omitzero"`
	// Seniority is the MemberSince that the next run keeps if it starts soon, at the same address.
	Seniority      time.Time        `json:"seniority,omitzero"`
	Stale          bool             `json:"outdated,omitempty"`
	Fences         fences           `json:"fences,omitempty"`
	Owners         map[string]claim `json:"holders,omitempty"`
	PreviousOwners map[string]claim `json:"displaced,omitempty"`
}

// loadIdentity reads the file. If there is none, it derives the owners from the remembered members, which
// is all that the first release stored.
func loadIdentity(path string, members []Member) (identity, error) {
	var past identity
	err := disk.ReadJSON(path, &past)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		past.Owners = map[string]claim{}
		for _, m := range members {
			past.Owners[m.Name] = claim{Run: peer.NewRun(m.Name, m.Address), Databases: m.Databases}
		}
	case status.AsFault(err) != nil:
		return identity{}, err
	case err != nil:
		return identity{}, fmt.Errorf("%s cannot be read (%w); delete it, and the node learns from its peers what it held", path, err)
	}
	return past, nil
}

// save must outlast a power cut, or the next run would look like one from a snapshot.
func (i identity) save(path string) error {
	if err := disk.WriteJSON(path, i); err != nil {
		return err
	}
	return disk.SyncFolder(path)
}
