package node

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
)

// listing is one database's tables, and when they were asked for.
type listing struct {
	At     time.Time      `json:"at"`
	Tables []status.Table `json:"tables"`
}

// knownTables keeps each database's latest listing, for when it cannot be asked. The zero value is empty.
type knownTables struct {
	mu       sync.Mutex
	listings map[string]listing
	// changed fires when some database's tables are not as they were.
	changed wake.Signal
}

// listingsOf returns a site's tables by database. A database with no tables counts only if it was listed without an error.
func listingsOf(site siteReport, asked time.Time) map[string]listing {
	listings := map[string]listing{}
	for _, d := range site.Databases {
		if d.State == "" && d.Error == "" && !slices.Contains(site.Unlisted, d.Name) {
			listings[d.Name] = listing{At: asked}
		}
	}
	for _, t := range site.Tables {
		listings[t.Database] = listing{At: asked, Tables: append(listings[t.Database].Tables, t)}
	}
	return listings
}

// update takes the sites' listings, and returns the last known tables of the other databases.
// It forgets any database that is not among all.
func (k *knownTables) update(all []string, sites []siteReport, asked time.Time) (lastKnown []status.Table) {
	fresh := map[string]listing{}
	for _, site := range sites {
		maps.Copy(fresh, listingsOf(site, asked))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(all))) {
		old, isKnown := k.listings[name]
		if _, isListed := fresh[name]; isListed || !isKnown {
			continue
		}
		fresh[name] = old
		for _, t := range old.Tables {
			t.LastKnownAt = &old.At
			lastKnown = append(lastKnown, t)
		}
	}
	if !maps.EqualFunc(k.listings, fresh, func(a, b listing) bool { return reflect.DeepEqual(a.Tables, b.Tables) }) {
		k.changed.Fire()
	}
	k.listings = fresh
	return lastKnown
}

// restore takes the listings of an earlier run. It comes before the first update.
func (k *knownTables) restore(saved map[string]listing) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.listings = saved
}

// watch returns the listings, which are never changed in place, and a channel that is closed when their tables differ.
func (k *knownTables) watch() (map[string]listing, <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.listings, k.changed.Next()
}
