package node

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"satchel/internal/platform/disk"
)

// Listing tables reads every catalog in the cluster, so the pause between two listings doubles
// from the first to the longest. The early ones follow a new cluster through its first copies.
const (
	firstListingPause   = 10 * time.Second
	longestListingPause = 10 * time.Minute
)

// lastKnown is what a node remembers of sites that may go away.
type lastKnown struct {
	streams knownStreams
	tables  knownTables
}

func (n *node) tablesPath() string { return filepath.Join(n.currentConfig().DataDir, tablesFile) }

// loadKnownTables passes over a file that it cannot read, as that only feeds reports.
func (n *node) loadKnownTables() {
	var saved map[string]listing
	err := disk.ReadJSON(n.tablesPath(), &saved)
	if err == nil {
		n.lastKnown.tables.restore(saved)
	} else if !errors.Is(err, fs.ErrNotExist) {
		n.Log.Warn("cannot read the last known tables; each site's are listed again once it answers", "error", err)
	}
}

// rememberSites asks for the cluster's status now and then, so that a site which goes away is known
// even if nobody has looked. It also saves the tables, which keeps reports from waiting for the disk.
func (n *node) rememberSites(ctx context.Context) {
	pause := firstListingPause
	due := time.After(pause)
	listings, changed := n.lastKnown.tables.watch()
	for {
		if len(listings) > 0 {
			if err := disk.WriteJSON(n.tablesPath(), listings); err != nil {
				n.Log.Warn("cannot write to data_dir", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-due:
			_, _ = n.Status(ctx, true) // it notes what it learns, and never fails
			pause = min(2*pause, longestListingPause)
			due = time.After(pause)
		}
		listings, changed = n.lastKnown.tables.watch()
	}
}
