package applier

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

const (
	firstRetry, lastRetry = 20 * time.Millisecond, 3 * time.Second
	// grace is how long a wait for a lock or a parent is not yet called blocked.
	grace = 3 * time.Second
)

// errReload ends a session so that the next one reads the database's state again.
var errReload = errors.New("the stream's state must be read again")

// stream is one origin's changes into one database.
type stream struct {
	db     *Database
	origin string
	log    *slog.Logger
	gauge  *gauge
	// tangled is set while the next transaction would break a constraint.
	tangled atomic.Bool
	// tablesChanged is set when DDL here may have changed which tables are replicas.
	tablesChanged atomic.Bool

	// These are persist's: what it last wrote, and the count of schema changes that it last saw.
	written written
	stamp   int64

	// These change only while the stream is stopped.
	cancel context.CancelFunc
	done   chan struct{}

	mu        sync.Mutex
	rules     placement.Map
	interrupt context.CancelCauseFunc // ends the session
	order     *resyncOrder

	// turn is held to use the fields below. The stream's own goroutine gives it up
	// whenever it waits, and verify or another stream's untangle may then take it.
	turn        *semaphore.Weighted
	position    change.Position
	batchNumber int64
	held        catalog.ReplicaTables
	halted      []guardedTable // the tables that were not live when the database was last read
	askedLate   time.Time
	dropping    map[uint32]string
	inbox       *inbox
	cursor      cursor     // has no inbox between sessions
	copy        *tableCopy // downloaded, and not yet committed
	needCopy    bool
	want        []uint32 // tables to copy although their description has not changed
	triedEarly  change.Position
	caution     caution
	stuck       standstill
	cache       map[uint32]*shape
	cacheStamp  int64
	unfoldable  map[uint32]bool
}

func newStream(db *Database, origin string) *stream {
	log := db.Log.With("origin", origin, "replica", db.Name)
	return &stream{
		db: db, origin: origin, log: log, gauge: newGauge(log), inbox: newInbox(db.Scratch),
		turn: semaphore.NewWeighted(1), unfoldable: map[uint32]bool{}, dropping: map[uint32]string{},
	}
}

func (s *stream) start(rules placement.Map) {
	if s.done != nil {
		return
	}
	s.mu.Lock()
	s.rules = rules
	s.mu.Unlock()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	s.cancel, s.done = cancel, done
	go func() {
		defer close(done)
		s.run(ctx)
	}()
}

func (s *stream) stop() {
	if s.done != nil {
		s.cancel()
		<-s.done
		s.done = nil
	}
}

// restart ends the session, so that the next one starts from the database's state.
func (s *stream) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interrupt != nil {
		s.interrupt(errReload)
	}
}

func (s *stream) route() wire.Route {
	s.mu.Lock()
	defer s.mu.Unlock()
	return wire.Route{Origin: s.origin, Replica: s.db.Name, Rules: s.rules}
}

func (s *stream) accepts(t placement.Table) bool {
	return slices.Contains(s.route().Rules.Role(s.db.Name, t).Origins, s.origin)
}

func (s *stream) run(ctx context.Context) {
	for delay := time.Duration(0); ctx.Err() == nil; {
		session, interrupt := context.WithCancelCause(ctx)
		s.mu.Lock()
		order := s.order
		s.interrupt = interrupt
		s.mu.Unlock()
		began, hostsChanged := time.Now(), s.db.HostsChanged()
		err := s.session(session)
		if time.Since(began) > lastRetry {
			delay = 0
		}
		ordinary := errors.Is(err, catalog.ErrNeedCopy) || errors.Is(err, errReload) || errors.Is(err, errStaleCopy)
		if session.Err() == nil && !ordinary && s.gauge.report(err) == status.Blocked {
			s.answer(order, nil, err)
		}
		select {
		case <-session.Done():
		case <-hostsChanged:
		case <-time.After(delay):
		}
		interrupt(nil)
		delay = min(max(2*delay, firstRetry), time.Second)
	}
	s.inbox.close()
	s.answer(s.currentOrder(), nil, errors.New("the stream was stopped; run the command again"))
}

// session follows the origin for as long as one connection to it lasts.
func (s *stream) session(ctx context.Context) error {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	if err := s.load(ctx); err != nil {
		return err
	}
	sub := wire.Subscription{Route: s.route(), At: s.position, Stored: s.position, Tables: holdings(s.held)}
	if s.copy = nil; s.needCopy || s.position.IsZero() || s.currentOrder() != nil {
		s.gauge.copying()
		var err error
		if s.copy, err = s.fetchCopy(ctx, sub); err != nil {
			return err
		}
		if err := s.haltMissing(ctx, s.copy.Manifest); err != nil {
			return err
		}
		sub = s.copy.subscription(sub)
	} else {
		s.gauge.copied() // a resync may have been withdrawn
	}
	// A link that is cut often must not keep a large transaction from ever arriving.
	if next, ok := s.inbox.resumable(); ok && s.copy == nil && next.After == sub.At {
		sub.Part = next.Part
	} else {
		s.inbox.close()
	}
	f, err := s.subscribe(ctx, sub, s.inbox)
	if err == nil {
		s.cursor = cursor{inbox: s.inbox, next: s.inbox.first, at: sub.At}
		err = s.follow(ctx, f)
		s.cursor = cursor{}
		f.close()
	}
	return s.conclude(ctx, err)
}

// conclude prepares the next session for what ended this one.
func (s *stream) conclude(ctx context.Context, err error) error {
	revoked, isRevoked := errors.AsType[revocation](err)
	if need, ok := errors.AsType[needCopy](err); ok && !slices.Contains(s.want, need.oid) {
		s.want = append(s.want, need.oid)
	}
	if errors.Is(err, catalog.ErrNeedCopy) {
		s.needCopy = true
	}
	if s.copy != nil && (isRevoked || errors.Is(err, catalog.ErrNeedCopy) || errors.Is(err, errStaleCopy)) {
		s.db.removeCopy(s.origin)
	}
	if isRevoked || s.copy != nil { // what has arrived was for another set of tables
		s.inbox.close()
	}
	if !isRevoked {
		return err
	}
	s.log.Warn("tables stop flowing, as the two maps no longer agree on them", "count", len(revoked))
	return errors.Join(s.halt(ctx, revoked), errReload)
}

// load reads where the stream is. Its commit makes that position durable, as the
// origin will take it for an acknowledgement. It fails while a restore is half done.
func (s *stream) load(ctx context.Context) (err error) {
	var stored storedState
	err = s.db.DB.QueryRow(ctx, `
		INSERT INTO satchel_private.stream (origin) SELECT $1 WHERE satchel_private.is_installed() ON CONFLICT (origin) DO UPDATE SET origin = $1
		RETURNING batch, epoch, lsn, commit_time, extract(epoch FROM latency),
		          extract(epoch FROM clock_timestamp() - committed_at),
		          extract(epoch FROM satchel_private.stream_age($1))`, s.origin,
	).Scan(&stored.batch, &stored.at.Epoch, &stored.at.LSN, &stored.at.Time, &stored.latency, &stored.commitAge, &stored.staleness)
	if err == nil {
		s.held, err = replica.Load(ctx, s.db.DB, s.origin, stored.at.Epoch)
	}
	if err == nil {
		_, err = s.readGuarded(ctx)
	}
	if err != nil {
		return &status.Fault{
			Cause: fmt.Sprintf("cannot use the database %q", s.db.Name), Detail: pg.Explain(err), Err: err,
			Remedy: "start its server, or see `satchel check`; the stream resumes by itself",
		}
	}
	s.position, s.batchNumber, s.cache, s.caution = stored.at, stored.batch, map[uint32]*shape{}, caution{}
	s.tangled.Store(false)
	s.gauge.setUnfed(s.unfed())
	s.gauge.load(stored, s.held)
	return nil
}

func holdings(held catalog.ReplicaTables) (tables []wire.Holding) {
	for oid, h := range held {
		if h.Live {
			tables = append(tables, wire.Holding{OID: oid, Version: h.Version, Table: h.Table.Table})
		}
	}
	return tables
}

// advance moves the stream to where a cursor is, after a commit or past changes that were not for it.
func (s *stream) advance(to cursor, committed bool, applied change.Transaction) {
	s.cursor, s.position = to, to.at
	to.inbox.release(to.next)
	if committed {
		s.batchNumber++
	}
	if committed && s.tablesChanged.Load() {
		s.logDrops()
		s.gauge.setUnfed(s.unfed())
	}
	s.gauge.advance(s.position, s.batchNumber, applied, s.held)
	if committed {
		s.gauge.report(nil)
		s.db.committed.Fire()
	}
}

func (s *stream) status() status.Stream {
	report := s.gauge.status()
	report.Origin, report.Replica = s.origin, s.db.Name
	return report
}

func (s *stream) showProgress(step string, done, total int64) {
	s.gauge.setProgress(&status.Progress{Step: step, Done: done, Total: total})
}
