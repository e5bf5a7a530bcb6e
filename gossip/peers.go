package gossip

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"satchel/internal/platform/disk"
)

const (
	peersFile    = "peers.json"
	peersVersion = 1
)

// savedPeers is what a node remembers of its peers across restarts.
type savedPeers struct {
	Version   int      `json:"version"`
	Members   []Member `json:"members"`
	Forgotten []string `json:"forgotten,omitempty"`
}

func loadPeers(path string) (savedPeers, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return savedPeers{}, nil
	}
	if err != nil {
		return savedPeers{}, fmt.Errorf("read the remembered peers: %w", err)
	}
	m, err := decodePeers(text)
	if err != nil {
		return savedPeers{}, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

func decodePeers(text []byte) (savedPeers, error) {
	var m savedPeers
	err := json.Unmarshal(text, &m) // fills Version even where another version's fields do not fit
	switch {
	case m.Version != peersVersion && (err == nil || m.Version != 0):
		return savedPeers{}, fmt.Errorf("it has version %d, and this Satchel knows only version %d; run the release that wrote it", m.Version, peersVersion)
	case err != nil:
		return savedPeers{}, fmt.Errorf("it is damaged (%w); delete it, and the node finds its peers again through join", err)
	}
	return m, nil
}

// save replaces the file whole or not at all.
func (m savedPeers) save(path string) error {
	m.Version = peersVersion
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return disk.Replace(path, text)
}
