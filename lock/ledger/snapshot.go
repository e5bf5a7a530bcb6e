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

	TokenOffset int64               `json:"token_offset,omitempty"`
	Homes       Homes               `json:"homes,omitzero"`
	Offers      map[int64]*Transfer `json:"offers,omitempty"`
	Home        homeState           `json:"home,omitzero"`
}

// Save encodes the ledger. Equal ledgers give equal bytes.
func (l *Ledger) Save() ([]byte, error) {
	saved := snapshot{
		Version: FirstFormat, CreatedAt: l.createdAt, Awaited: l.awaited, Queues: l.queues, Origins: l.origins,
		TokenOffset: l.tokenOffset, Homes: l.homes, Offers: l.offers, Home: l.home,
	}
	if l.tokenOffset != 0 || l.homes.Version.Index != 0 || l.isHome() {
		saved.Version = LatestFormat
	}
	return json.Marshal(saved)
}

// Load reads what Save wrote.
func Load(r io.Reader) (*Ledger, error) {
	l := New()
	saved := snapshot{Queues: l.queues, Origins: l.origins, Offers: l.offers}
	err := json.NewDecoder(r).Decode(&saved)
	if saved.Version > LatestFormat {
		return nil, NewerError(saved.Version)
	}
	if err != nil {
		return nil, fmt.Errorf("reading a snapshot of the locks: %w", err)
	}
	l.createdAt = saved.CreatedAt
	l.awaited = saved.Awaited
	l.tokenOffset = saved.TokenOffset
	l.homes = saved.Homes
	l.home = saved.Home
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
	return fmt.Sprintf("the lock state has format %d and this build reads format %d; upgrade Satchel on this node", int(e), LatestFormat)
}
