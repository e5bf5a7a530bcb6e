package mover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// Streams is the database's side as a replica; see package applier.
type Streams interface {
	CatchUp(ctx context.Context, origin string, watch status.Watcher) error
	StorePositions(ctx context.Context) error
	Interrupt(origin string)
	RecheckTables()
	Streams() []status.Stream
}

// Origin is the database's side as a primary.
type Origin interface {
	// Mark returns a position that follows every commit so far, once the queue has it.
	Mark(ctx context.Context) (change.Position, error)
	// KeptFor returns the position after which the queue has all changes for a replica.
	KeptFor(replica string) change.Position
}

// DatabaseOptions are what a Database needs.
type DatabaseOptions struct {
	Name   string
	Target *pg.Target
	// DB is for short statements.
	DB pg.Querier
	// Path is the file of the map that was last in force.
	Path    string
	Streams func() Streams
	// Origin returns nil while the database is none.
	Origin func() Origin
	// Fault says why the database is not being served, if it is not.
	Fault func() error
	// Rearrange asks, without blocking, for a call of Arrange.
	Rearrange func()
	// TryProjection fails if the database could not make a projection.
	TryProjection func(context.Context, placement.Rule) error
	Log           *slog.Logger
}

// Database is the moves of one database's tables.
type Database struct {
	o       DatabaseOptions
	service *Service

	// promoting has a token while a command runs.
	promoting chan struct{}
	// moving is held while the tables' roles are read or changed. It guards conn and opened.
	moving sync.Mutex
	// conn is kept for a while after its last use, as a new session would take several times as long with the writes stopped.
	conn     *pgx.Conn
	connUsed time.Time
	opened   openedMark

	mu sync.Mutex
	// changes counts the reasons to arrange again, and arrangedAt is its value for arrangement.
	changes, arrangedAt uint64
	arrangement         move.Arrangement
	arranged            wake.Signal
	handedOver          []move.HandedOver
	// unfinished is that of an arrangement from before it is applied, which may end those tables' last stream.
	unfinished []move.Table
	// trouble is why the last steps that the history called for have failed.
	trouble error
	// mayHaveLifted is set while some table may have a guard that was lifted and not dropped.
	mayHaveLifted bool
}

// Add returns a database of the node. Until its first Arrange, its map is the one that data_dir has.
func (s *Service) Add(o DatabaseOptions) *Database {
	d := &Database{o: o, service: s, changes: 1, mayHaveLifted: true, promoting: make(chan struct{}, 1)}
	if err := disk.ReadJSON(o.Path, &d.arrangement.Map); err != nil && !errors.Is(err, fs.ErrNotExist) {
		o.Log.Warn("cannot read the map that was last in force", "error", err)
	}
	s.databases[o.Name] = d
	return d
}

// Learn implements applier.Moves.
func (d *Database) Learn(told move.History) { d.service.Learn(told) }

// TablesChanged says that the arrangement may no longer hold.
func (d *Database) TablesChanged() {
	d.noteChange()
	d.o.Rearrange()
}

func (d *Database) noteChange() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changes++
}

// Changes counts the times that the arrangement has been put in doubt.
func (d *Database) Changes() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changes
}

// Last returns the arrangement that was last put in force.
func (d *Database) Last() move.Arrangement {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.arrangement
}

// Unseen returns the map for a file while the database cannot be asked.
func (d *Database) Unseen(file placement.Map) placement.Map {
	last := d.Last().Map
	if last.FromFile().Equal(file) {
		return append(placement.Map{}, last...)
	}
	return move.ArrangeUnseen(d.o.Name, file, last)
}

// Current returns the arrangement, once that takes account of all that has happened before the call.
func (d *Database) Current(ctx context.Context) (move.Arrangement, error) {
	changes := d.Changes()
	for {
		d.mu.Lock()
		a, isCurrent, next := d.arrangement, d.arrangedAt >= changes, d.arranged.Next()
		d.mu.Unlock()
		if isCurrent {
			return a, nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return a, fmt.Errorf("%q has yet to take up a move of its tables; see `satchel status`: %w", d.o.Name, ctx.Err())
		}
	}
}

// Arrange takes the steps that the history calls for, and has apply put the resulting map in force. No table moves meanwhile.
func (d *Database) Arrange(ctx context.Context, file placement.Map, apply func(move.Arrangement) error) error {
	d.moving.Lock()
	defer d.moving.Unlock()
	// The application's writes wait for an opening, so that does not wait for all tables to be read.
	if _, _, err := d.settle(ctx, file, stoppedTables); err != nil {
		return err
	}
	changes := d.Changes()
	f, trouble, err := d.settle(ctx, file, allTables)
	if err != nil {
		return err
	}
	a := move.Arrange(f)
	if !a.Map.Equal(d.Last().Map) {
		if err := disk.WriteJSON(d.o.Path, a.Map); err != nil {
			d.o.Log.Warn("cannot store the map that is in force", "error", err)
		}
	}
	d.mu.Lock()
	d.unfinished = a.Unfinished
	d.mu.Unlock()
	if err := apply(a); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if trouble != nil && d.trouble == nil {
		d.o.Log.Warn("a move is held up", "error", trouble)
	}
	d.arrangement = a
	d.arrangedAt = changes
	d.handedOver = f.HandedOver
	d.trouble = trouble
	d.arranged.Fire()
	return nil
}

// GiveWay guards the tables that the database has lost. It is for one whose map is refused, and that is not arranged.
func (d *Database) GiveWay(ctx context.Context, file placement.Map) error {
	d.moving.Lock()
	defer d.moving.Unlock()
	_, trouble, err := d.settle(ctx, file, allTables)
	return errors.Join(trouble, err)
}

// Hold runs f while no table moves.
func (d *Database) Hold(f func() error) error {
	d.moving.Lock()
	defer d.moving.Unlock()
	return f()
}

// connect returns the connection for a change of roles. It expects moving.
func (d *Database) connect(ctx context.Context) (_ *pgx.Conn, err error) {
	d.connUsed = time.Now()
	if d.conn != nil && d.conn.Ping(ctx) == nil {
		return d.conn, nil
	}
	d.disconnect()
	// Writers queue behind the locks of these transactions, and must never be the ones to lose a deadlock.
	d.conn, err = d.o.Target.Connect(ctx, "move", pg.Settings{"lock_timeout": "50ms", "deadlock_timeout": "10ms"})
	return d.conn, err
}

func (d *Database) disconnect() {
	if d.conn != nil {
		pg.Close(d.conn)
		d.conn = nil
	}
}
