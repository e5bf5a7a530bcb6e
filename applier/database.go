// Package applier owns the replica's side of every stream into one database: it
// pulls changes and copies from the origins, and applies them in order, exactly once.
//
// A change goes from the feed into the inbox; a batch reads it, a folder reduces
// it to writes, and a transaction sends those as statements, upholds the foreign
// keys, and commits them together with the stream's new position.
package applier

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// sharedConnections is how many short transactions one database runs at once.
const sharedConnections = 2

var applySettings = pg.Settings{
	"session_replication_role": "replica",
	// A lost commit is only sent again: the origin hears of it once persist has flushed it.
	"synchronous_commit": "off",
	// In a deadlock with the application, the stream must be the one to lose. PostgreSQL
	// looks for one after a second of waiting, and fails the session that looked. So a
	// stream that closes the circle looks at once, and one that waited first gives up sooner.
	"deadlock_timeout": "5ms", "lock_timeout": "750ms",
	// The counts show which tables a replica trigger has written.
	"track_counts": "on",
	// Remedies are read out of some messages.
	"lc_messages": "C",
}

// Options are what a Database needs.
type Options struct {
	Name, URL string
	// DB is for short statements.
	DB   *pgxpool.Pool
	Port *peer.Port
	// Host returns the address of the node beside a database.
	Host func(database string) (string, error)
	// HostsChanged returns a channel that is closed when Host may answer otherwise.
	HostsChanged func() <-chan struct{}
	// LongJobs bounds the node's connections for copies and large transactions.
	LongJobs *semaphore.Weighted
	// CopyDir is this database's own folder for copies on their way in. Scratch is
	// for files without a name, and SavedDir for the rows that a resync destroys.
	CopyDir, Scratch, SavedDir string
	Log                        *slog.Logger
}

// Database applies every stream into one database.
type Database struct {
	Options
	pool       *pgxpool.Pool
	untangling *semaphore.Weighted
	persisting sync.Mutex
	// committed fires when any stream commits.
	committed wake.Signal

	mu      sync.Mutex
	streams map[string]*stream
}

// New returns a Database with no streams.
func New(o Options) (*Database, error) {
	pool, err := pg.NewPool(o.URL, "apply", 1, sharedConnections, applySettings)
	return &Database{Options: o, pool: pool, untangling: semaphore.NewWeighted(1), streams: map[string]*stream{}}, err
}

// Close stops the streams.
func (db *Database) Close() {
	for _, s := range db.list() {
		s.stop()
	}
	db.pool.Close()
}

// Suspend stops the streams whose rules are not the same in next, so that the caller
// can change the guards under them; nil stops all. Until Resume they show why.
func (db *Database) Suspend(next placement.Map, why error) {
	for _, s := range db.list() {
		if rules := next.For(s.origin, db.Name); next == nil || !rules.Equal(s.rules) {
			s.stop()
			s.gauge.report(why)
		}
	}
}

// Replaced stops the streams of a database that is being restored, and forgets how fresh they were.
func (db *Database) Replaced() {
	db.Suspend(nil, ErrStarting)
	for _, s := range db.list() {
		s.gauge.update(func() { s.gauge.freshAt = time.Time{} })
	}
}

// Declare makes the streams of a map known, without starting any that is new.
func (db *Database) Declare(m placement.Map) {
	origins := m.Origins(db.Name)
	db.mu.Lock()
	defer db.mu.Unlock()
	maps.DeleteFunc(db.streams, func(origin string, s *stream) bool { return s.done == nil && !slices.Contains(origins, origin) })
	for _, origin := range origins {
		if db.streams[origin] == nil {
			db.streams[origin] = newStream(db, origin)
		}
	}
}

// Resume runs the streams of a map. Suspend, Declare and Resume must not overlap.
func (db *Database) Resume(ctx context.Context, m placement.Map) error {
	db.Declare(m)
	origins := append([]string{}, m.Origins(db.Name)...)
	if _, err := db.DB.Exec(ctx, `DELETE FROM satchel_private.stream WHERE origin <> ALL ($1)`, origins); err != nil {
		return err
	}
	files, _ := os.ReadDir(db.CopyDir) // no folder, no copies
	for _, file := range files {
		if origin := strings.TrimSuffix(file.Name(), filepath.Ext(file.Name())); !slices.Contains(origins, origin) {
			db.removeCopy(origin)
		}
	}
	if len(origins) > 0 {
		// A session's first look at a table takes four times as long as later ones, and no commit should pay for that.
		_, _ = db.pool.Exec(ctx, `SELECT satchel_private.inspect('satchel_private.stream'::regclass, '')`) // the streams report a failure
	}
	for _, s := range db.list() {
		s.start(m.For(s.origin, db.Name))
	}
	return nil
}

func (db *Database) list() []*stream {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.SortedFunc(maps.Values(db.streams), func(a, b *stream) int { return strings.Compare(a.origin, b.origin) })
}

func (db *Database) stream(origin string) *stream {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.streams[origin]
}

// Streams reports on every stream, apart from what only its origin knows.
func (db *Database) Streams() []status.Stream {
	var streams []status.Stream
	for _, s := range db.list() {
		streams = append(streams, s.status())
	}
	return streams
}
