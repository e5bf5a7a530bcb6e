package ledger

import (
	"encoding/json"
	"fmt"
	"io"
)

type snapshot struct {
	Version   int                `json:"version"`
	CreatedAt int64              `json:"founded"`
	Awaited   []string           `json:"awaited,omitempty"`
	Queues    map[string][]Claim `json:"queues"`
	Origins   map[string]*origin `json:"origins"`
}

// Save encodes the ledger. Equal ledgers give equal bytes.
func (l *Ledger) Save() ([]byte, error) {
	return json.Marshal(snapshot{Version: Version, CreatedAt: l.createdAt, Awaited: l.awaited, Queues: l.queues, Origins: l.origins})
}

// Load reads what Save wrote.
func Load(r io.Reader) (*Ledger, error) {
	l := New()
	saved := snapshot{Queues: l.queues, Origins: l.origins}
	err := json.NewDecoder(r).Decode(&saved)
	if saved.Version > Version {
		return nil, NewerError(saved.Version)
	}
	if err != nil {
		return nil, fmt.Errorf("reading a snapshot of the locks: %w", err)
	}
	l.createdAt = saved.CreatedAt
	l.awaited = saved.Awaited
	for key, queue := range l.queues {
		for i, c := range queue {
			l.index(key, c.Txn, i == 0)
		}
	}
	return l, nil
}

// NewerError is the version of state that this build cannot read.
type NewerError int

func (e NewerError) Error() string {
	return fmt.Sprintf("the lock state has format %d and this build reads format %d; upgrade Satchel on this node", int(e), Version)
}
