package publisher

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/capture"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
	"satchel/store"
)

// Options are what an Origin needs.
type Options struct {
	Name    string
	Queue   *store.Queue
	Capture *capture.Capture
	DB      pg.Querier
	// SpoolDir is this origin's own folder for copies on their way out.
	SpoolDir string
	Log      *slog.Logger
}

// Origin is one database that replicas can ask for.
type Origin struct {
	Options
	service *Service
	jobs    sync.WaitGroup
	// started is closed once the first attempt to capture has an outcome.
	started chan struct{}

	mu          sync.Mutex
	rules       placement.Map
	rulesCtx    context.Context // ends when the rules change
	cancelRules context.CancelFunc
	fault       error // why changes are not being captured
	pending     error // why some tables are not yet published
	faulted     wake.Signal
	copies      map[string]*copyJob // by replica
}

var (
	errStarting = errors.New("it is starting")
	errReloaded = errors.New("its map was reloaded, or its node is stopping")
)

// Add starts answering for a database, at first with refusals: see SetRules and SetFault.
func (s *Service) Add(options Options) *Origin {
	o := &Origin{Options: options, service: s, started: make(chan struct{}), fault: errStarting, copies: map[string]*copyJob{}}
	o.rulesCtx, o.cancelRules = context.WithCancel(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.origins[o.Name] = o
	return o
}

// Close ends the origin's conversations and copies, and refuses new ones.
func (o *Origin) Close() {
	o.SetFault(errReloaded)
	o.mu.Lock()
	o.cancelRules()
	o.mu.Unlock()
	o.jobs.Wait()
}

// SetRules makes m the map that decides what is sent.
func (o *Origin) SetRules(m placement.Map) {
	o.Queue.SetReplicas(m.Replicas(o.Name))
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.rules == nil || !m.Equal(o.rules) {
		o.cancelRules()
		o.rules = append(placement.Map{}, m...)
		o.rulesCtx, o.cancelRules = context.WithCancel(context.Background())
	}
	o.reconcileSpools(m.Replicas(o.Name))
}

// SetFault says why changes are not being captured, or nil once they are.
// Meanwhile replicas can still drain the queue.
func (o *Origin) SetFault(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case <-o.started:
	default:
		close(o.started)
	}
	o.fault = err
	if err != nil {
		o.faulted.Fire()
	}
}

// SetPending says why some tables of the map are not published yet, or nil once all are.
func (o *Origin) SetPending(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pending = err
}

func (o *Origin) health() (changed <-chan struct{}, fault error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.faulted.Next(), o.fault
}

// subscription is the origin as one replica may see it, under one version of the rules.
type subscription struct {
	*Origin
	wire.Route
	originRules placement.Map
	lifetime    context.Context
}

func (o *Origin) subscriptionFor(request wire.Route) (*subscription, error) {
	// Refused now, the replica would sit out its back-off although the origin is all but ready.
	select {
	case <-o.started:
	case <-time.After(time.Second):
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.rules == nil {
		return nil, o.fault
	}
	if !slices.Contains(o.rules.Replicas(o.Name), request.Replica) {
		return nil, mapMismatch(request)
	}
	return &subscription{Origin: o, Route: request, originRules: o.rules, lifetime: o.rulesCtx}, nil
}

// addJob counts a job that Close must wait for, unless the rules have changed.
func (r *subscription) addJob() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lifetime.Err() != nil {
		return false
	}
	r.jobs.Add(1)
	return true
}

// serve runs f until the request or the rules end. Then it calls interrupt, for
// the reads and writes that a context cannot stop.
func (r *subscription) serve(ctx context.Context, interrupt func(), f func(context.Context) error) error {
	if !r.addJob() {
		return errReloaded
	}
	defer r.jobs.Done()
	ctx, cancel := context.WithCancel(ctx)
	interrupted := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(interrupted)
		interrupt()
	})
	defer func() { <-interrupted }()
	defer cancel()
	defer context.AfterFunc(r.lifetime, cancel)()
	if err := f(ctx); r.lifetime.Err() == nil {
		return err
	}
	return errReloaded
}

func (r *subscription) flows(t placement.Table) bool {
	return r.originRules.Flows(r.Name, r.Replica, t) && r.Rules.Flows(r.Name, r.Replica, t)
}

// listTables lists the tables that flow, as db sees them.
func (r *subscription) listTables(ctx context.Context, db pg.Querier) ([]wire.Holding, error) {
	rows, _ := db.Query(ctx, `
		SELECT rel::oid, (entry ->> 'version')::bigint, entry #> '{table,path}', (entry #> '{table,shy}')::boolean
		FROM satchel_private.published WHERE entry ? 'table' ORDER BY rel`)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (t wire.Holding, err error) {
		err = row.Scan(&t.OID, &t.Version, &t.Path, &t.SkipWildcards)
		return t, err
	})
	return slices.DeleteFunc(tables, func(t wire.Holding) bool { return !r.flows(t.Table) }), err
}

func oids(tables []wire.Holding) []uint32 {
	list := make([]uint32, len(tables))
	for i, t := range tables {
		list[i] = t.OID
	}
	return list
}

func readDescriptions(ctx context.Context, db pg.Querier, tables []uint32) ([]catalog.Entry, error) {
	rows, _ := db.Query(ctx, `SELECT entry FROM satchel_private.published WHERE rel::oid = ANY ($1) ORDER BY rel`, tables)
	return pgx.CollectRows(rows, pgx.RowTo[catalog.Entry])
}

// checkPosition checks a replica's position against the origin's history, and returns the
// queue's own record of it. A position that this database never reached proves
// that it was restored, together with its queue.
func (r *subscription) checkPosition(ctx context.Context, at change.Position) (change.Position, error) {
	if at.IsZero() {
		return at, change.ErrGone
	}
	head, _ := r.Queue.Head()
	_, fault := r.health()
	if head.Before(at) {
		// After a crash the queue may still be catching up with what it had sent.
		if fault != nil {
			return at, fault
		}
		var err error
		if head, err = r.Capture.Mark(ctx); err != nil {
			return at, err
		}
	}
	if !head.Before(at) {
		found, err := r.Queue.Locate(at)
		noCommit := at.Time == 0 || found.Time == 0 && found.LSN == at.LSN
		if err != nil || found == at || noCommit {
			return found, err
		}
		if at.Epoch < head.Epoch {
			return at, change.ErrGone
		}
	}
	r.Log.Warn("a replica has commits that this database has not, so it must have been restored", "replica", r.Replica)
	r.Capture.InvalidateEpoch(at.Epoch)
	return at, capture.ErrRewound
}

func (r *subscription) barrier(ctx context.Context, from change.Position) (wire.Barrier, error) {
	r.mu.Lock()
	err := errors.Join(r.fault, r.pending)
	r.mu.Unlock()
	if err != nil {
		return wire.Barrier{}, err
	}
	// A replica that is on a history which a restore has undone would seem to be past any barrier.
	if _, err := r.checkPosition(ctx, from); err != nil && !errors.Is(err, change.ErrGone) {
		return wire.Barrier{}, err
	}
	if err := r.Capture.Audit(ctx); err != nil {
		return wire.Barrier{}, err
	}
	if why, _ := r.uncaptured(); why != nil {
		return wire.Barrier{}, why
	}
	tables, err := r.listTables(ctx, r.DB)
	if err != nil {
		return wire.Barrier{}, err
	}
	late, err := schema.LateTables(ctx, r.DB, from.LSN)
	if err != nil {
		return wire.Barrier{}, err
	}
	at, err := r.Capture.Mark(ctx)
	return wire.Barrier{At: at, Tables: oids(tables), Late: late}, err
}
