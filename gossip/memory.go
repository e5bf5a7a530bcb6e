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
	memoryFile    = "peers.json"
	memoryVersion = 1
)

// memory is what a node remembers of its peers across restarts.
type memory struct {
	Version   int      `json:"version"`
	Members   []Member `json:"members"`
	Forgotten []string `json:"forgotten,omitempty"`
}

func loadMemory(path string) (memory, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return memory{}, nil
	}
	if err != nil {
		return memory{}, fmt.Errorf("read the remembered peers: %w", err)
	}
	m, err := decodeMemory(text)
	if err != nil {
		return memory{}, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

func decodeMemory(text []byte) (memory, error) {
	var m memory
	err := json.Unmarshal(text, &m) // fills Version even where another version's fields do not fit
	switch {
	case m.Version != memoryVersion && (err == nil || m.Version != 0):
		return memory{}, fmt.Errorf("it has version %d, and this Satchel knows only version %d; run the release that wrote it", m.Version, memoryVersion)
	case err != nil:
		return memory{}, fmt.Errorf("it is damaged (%w); delete it, and the node finds its peers again through join", err)
	}
	return m, nil
}

// save replaces the file whole or not at all.
func (m memory) save(path string) error {
	m.Version = memoryVersion
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return disk.Replace(path, text)
}
