package publisher

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
)

// subscription is one replica's view of an origin. It lasts for one request, and no longer than the
// origin's rules stay the same. The embedded Route has the replica's rules.
type subscription struct {
	*Origin
	wire.Route
	// guest is nil if a member asks.
	guest       *peer.Guest
	allowance   *allowance
	originRules placement.Map
	// lifetime ends when the origin's rules change or the origin is closed.
	lifetime context.Context
}

func (o *Origin) subscriptionFor(request wire.Route, guest *peer.Guest) (*subscription, error) {
	// Wait briefly for an origin that is starting. A refusal would make the replica wait out its whole
	// back-off.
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
	o.replicaRules[request.Replica] = request.Rules
	if guest != nil && o.allowances[request.Replica] == nil {
		o.allowances[request.Replica] = newAllowance()
	}
	return &subscription{Origin: o, allowance: o.allowances[request.Replica], Route: request, guest: guest, originRules: o.rules, lifetime: o.rulesCtx}, nil
}

// addJob counts a job that Close must wait for. It returns false, and counts nothing, if the rules have
// changed.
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
	defer interruptWith(ctx, interrupt)()
	defer cancel()
	stopWatching := context.AfterFunc(r.lifetime, cancel)
	defer stopWatching()
	err := f(ctx)
	if r.lifetime.Err() != nil {
		return errReloaded
	}
	return err
}

// interruptWith calls interrupt when ctx ends. Once stop has returned it is not running, and will not be:
// it must not touch a request whose handler has returned.
func interruptWith(ctx context.Context, interrupt func()) (stop func()) {
	interrupted := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		interrupt()
	})
	return func() {
		if !prevent() {
			<-interrupted
		}
	}
}

// flows reports whether the replica gets a table. Both the origin's and the replica's rules must say so.
func (r *subscription) flows(t placement.Table) bool {
	return r.originRules.Flows(r.Name, r.Replica, t) && r.Rules.Flows(r.Name, r.Replica, t)
}

// listTables lists the published tables that the replica gets, as db sees them.
func (r *subscription) listTables(ctx context.Context, db pg.Querier) ([]wire.ReplicaTable, error) {
	tables, err := listPublished(ctx, db)
	return slices.DeleteFunc(tables, func(t wire.ReplicaTable) bool { return !r.flows(t.Table) }), err
}

func listPublished(ctx context.Context, db pg.Querier) ([]wire.ReplicaTable, error) {
	// "shy" is the stored name of SkipWildcards.
	rows, _ := db.Query(ctx, `
		SELECT rel::oid, (entry ->> 'version')::bigint, entry #> '{table,path}', (entry #> '{table,shy}')::boolean
		FROM satchel_private.published WHERE entry ? 'table' ORDER BY rel`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (t wire.ReplicaTable, err error) {
		err = row.Scan(&t.OID, &t.Version, &t.Path, &t.SkipWildcards)
		return t, err
	})
}

func oids(tables []wire.ReplicaTable) []uint32 {
	list := make([]uint32, len(tables))
	for i, t := range tables {
		list[i] = t.OID
	}
	return list
}

func readDescriptions(ctx context.Context, db pg.Querier, tables []uint32) ([]catalog.Entry, error) {
	return schema.Entries(ctx, db, tables)
}

// barrier returns a position that follows every commit before the call, and the tables that the replica
// must have there.
func (r *subscription) barrier(ctx context.Context, from change.Position) (wire.Barrier, error) {
	r.mu.Lock()
	err := errors.Join(r.fault, r.pending)
	r.mu.Unlock()
	if err != nil {
		return wire.Barrier{}, err
	}
	// Under the last map, the barrier would leave out the tables that a reload has just added.
	if !r.Map().Equal(r.originRules.FromFile()) {
		return wire.Barrier{}, errReloaded
	}
	if err := r.RefusePromoted(ctx); err != nil {
		return wire.Barrier{}, err
	}
	// A replica that is on a history which a restore has undone would seem to be past any barrier.
	if _, _, err := r.checkPosition(ctx, from); err != nil {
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
	barrier := wire.Barrier{Tables: oids(tables)}
	barrier.Late, err = schema.LateTables(ctx, r.DB, from.LSN)
	if err != nil {
		return wire.Barrier{}, err
	}
	projections, err := r.loadProjections(ctx, r.DB)
	if err != nil {
		return wire.Barrier{}, err
	}
	for _, p := range projections {
		barrier.Tables = append(barrier.Tables, p.Table.OID)
		if slices.ContainsFunc(p.Sources, func(oid uint32) bool { return slices.Contains(barrier.Late, oid) }) {
			barrier.Late = append(barrier.Late, p.Table.OID)
		}
	}
	if r.guest != nil {
		barrier.Late = onlyAmong(barrier.Late, barrier.Tables)
	}
	barrier.At, err = r.Capture.Mark(ctx)
	return barrier, err
}
