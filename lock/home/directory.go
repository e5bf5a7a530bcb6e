package home

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"

	"satchel/internal/platform/disk"
	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

// Directory is what a node has last heard from the voters about homes. It is kept on disk, as
// the node must find a key's home without them, and must never go back to a home that was revoked.
type Directory struct {
	path    string
	changed wake.Signal
	// Outdated is signalled when the voters probably have news.
	Outdated chan struct{}
	// answered is closed when the voters first answer in this run.
	answered   chan struct{}
	noteAnswer func()

	mu     sync.Mutex
	homes  ledger.Homes
	offers []ledger.Adopt
}

// OpenDirectory starts empty if the file cannot be read. The voters fill it again.
func OpenDirectory(path string, log *slog.Logger) *Directory {
	d := &Directory{path: path, Outdated: make(chan struct{}, 1), answered: make(chan struct{})}
	d.noteAnswer = sync.OnceFunc(func() { close(d.answered) })
	if err := disk.ReadJSON(path, &d.homes); err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("the homes of lock keys are unknown until the voters answer", "error", err)
		d.homes = ledger.Homes{}
	}
	return d
}

// Homes returns the latest.
func (d *Directory) Homes() ledger.Homes {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.homes
}

// Changed returns a channel that is closed at the next change.
func (d *Directory) Changed() <-chan struct{} { return d.changed.Next() }

// Update takes the voters' answer to a report. Only one goroutine may call it.
func (d *Directory) Update(state quorum.NodeState) error {
	homes := d.Homes()
	isNews := state.Homes != nil && state.Homes.Version.Supersedes(homes.Version)
	// A cluster that has never had a home needs no file.
	if isNews && (state.Homes.Version.Index != 0 || homes.Version.Index != 0) {
		if err := disk.WriteJSON(d.path, *state.Homes); err != nil {
			return fmt.Errorf("saving the homes of lock keys: %w", err)
		}
	}
	d.mu.Lock()
	if isNews {
		d.homes = *state.Homes
	}
	d.offers = state.Offers
	d.mu.Unlock()
	d.noteAnswer()
	if isNews || len(state.Offers) > 0 {
		d.changed.Fire()
	}
	return nil
}

func (d *Directory) offer(assignment int64) *ledger.Adopt {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, offer := range d.offers {
		if offer.Assignment.ID == assignment {
			return &offer
		}
	}
	return nil
}
