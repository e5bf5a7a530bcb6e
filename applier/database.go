// Package applier owns the replica's side of every stream into one database: it pulls
// changes and copies from the origins, and applies them in order, exactly once.
//
// Changes move one way. Package receive puts them into an inbox, batch turns them into plans,
// and writer carries those out, with the SQL of sqlgen and the checks of enforce. Package replay
// joins these steps, and commits them with the stream's checkpoint. This package has each
// stream's goroutine, and the commands that ask something of it.
package applier

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"satchel/applier/checkpoint"
	"satchel/applier/progress"
	"satchel/applier/receive"
	"satchel/applier/writer"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/spool"
)

// ErrStarting is the fault of a stream that has not reached its origin yet.
var ErrStarting = progress.ErrStarting

// Options are what a Database needs.
type Options struct {
	Name   string
	Target *pg.Target
	// DB is for short statements.
	DB *pgxpool.Pool
	// Source returns the way to an origin.
	Source func(origin string) receive.Source
	Moves  Moves
	// LongJobs bounds the node's connections for copies and large transactions.
	LongJobs *semaphore.Weighted
	// QueueLimit returns the node's queue_limit, or 0 if it has none. No inbox takes more, but for one transaction.
	QueueLimit func() int64
	// CopyDir is this database's own folder for copies on their way in. Scratch is
	// for files without a name, and SavedDir for the rows that a resync destroys.
	CopyDir, Scratch, SavedDir string
	// VerifyDir is its own folder for the background verification.
	VerifyDir string
	Log       *slog.Logger
}

// Database applies every stream into one database.
type Database struct {
	Options
	pool         *writer.Pool
	checkpointer *checkpoint.Checkpointer
	// searching has a token while a stream searches for a way past a constraint.
	searching chan struct{}
	// committed fires when any stream commits.
	committed wake.Signal
	// visible reads the stored checkpoints for all who wait for positions.
	visible wake.Shared[map[string]checkpoint.Visible]

	mu      sync.Mutex
	streams map[string]*stream
}

// New returns a Database with no streams.
func New(o Options) (*Database, error) {
	pool, err := writer.NewPool(writer.Options{Target: o.Target, DB: o.DB, LongJobs: o.LongJobs, Scratch: o.Scratch})
	if err != nil {
		return nil, err
	}
	db := &Database{Options: o, pool: pool, searching: make(chan struct{}, 1), streams: map[string]*stream{}}
	db.checkpointer = &checkpoint.Checkpointer{DB: o.DB, Streams: func() (streams []checkpoint.Stream) {
		for _, s := range db.list() {
			streams = append(streams, s)
		}
		return streams
	}}
	return db, nil
}

// Run keeps the database's record of its streams current, until ctx ends.
func (db *Database) Run(ctx context.Context) { db.checkpointer.Run(ctx) }

// Close stops the streams.
func (db *Database) Close() {
	for _, s := range db.list() {
		s.stop(errStopped)
	}
	db.pool.Close()
}

// Suspend stops the streams whose rules are not the same in next, so that the caller
// can change the guards under them; nil stops all. Until Resume they show why.
func (db *Database) Suspend(next placement.Map, why error) {
	for _, s := range db.list() {
		cause := errStopped
		if next != nil {
			rules, nextRules := s.route().Rules, next.Between(s.origin, db.Name)
			if nextRules.Equal(rules) {
				continue
			}
			if nextRules.FromFile().Equal(rules.FromFile()) {
				cause = errRearranged
			}
		}
		s.stop(cause)
		s.progress.SetFault(why)
	}
}

// Replaced stops the streams of a database that is being restored, and forgets how fresh they were.
func (db *Database) Replaced() {
	db.Suspend(nil, ErrStarting)
	for _, s := range db.list() {
		s.progress.ForgetFreshness()
	}
}

// Declare makes the streams of a map known, without starting any that is new.
func (db *Database) Declare(m placement.Map) {
	origins := m.Origins(db.Name)
	db.mu.Lock()
	defer db.mu.Unlock()
	maps.DeleteFunc(db.streams, func(origin string, s *stream) bool { return !s.isRunning() && !slices.Contains(origins, origin) })
	for _, origin := range origins {
		if db.streams[origin] == nil {
			db.streams[origin] = newStream(db, origin)
		}
	}
}

// Resume runs the streams of a map. Suspend, Declare and Resume must not overlap.
func (db *Database) Resume(ctx context.Context, a move.Arrangement) error {
	m := a.Map
	db.Declare(m)
	origins := m.Origins(db.Name)
	if err := checkpoint.KeepOnly(ctx, db.DB, origins); err != nil {
		return err
	}
	db.removeOtherFiles(origins)
	if len(origins) > 0 {
		db.pool.Warm(ctx)
	}
	for _, s := range db.list() {
		s.expect(a)
		s.start(m.Between(s.origin, db.Name))
	}
	return nil
}

func (db *Database) copyFiles(origin string) spool.Files {
	return spool.Files{Dir: db.CopyDir, Name: origin}
}

func (db *Database) removeCopy(origin string) {
	if err := db.copyFiles(origin).Remove(); err != nil {
		db.Log.Warn("cannot remove a copy", "error", err)
	}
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

// Interrupt has the stream from an origin connect anew, if there is one.
func (db *Database) Interrupt(origin string) {
	if s := db.stream(origin); s != nil {
		s.Restart()
	}
}

// Streams reports on every stream, apart from what only its origin knows.
func (db *Database) Streams() []status.Stream {
	var streams []status.Stream
	for _, s := range db.list() {
		streams = append(streams, s.status())
	}
	return streams
}

// Selects reports whether the database has, or is to have, a replica table of the selection.
func (db *Database) Selects(names placement.Selection) bool {
	return slices.ContainsFunc(db.list(), func(s *stream) bool { return s.selects(names) })
}
