package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"satchel/internal/admin/control"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// sorted returns the databases by name.
func (n *node) sorted() []*database {
	var databases []*database
	for _, name := range n.currentConfig().DatabaseNames() {
		databases = append(databases, n.databases[name])
	}
	return databases
}

// Wait implements control.Node.
func (n *node) Wait(ctx context.Context, watch status.Watcher) error {
	databases := n.servedDatabases(ctx)
	errs := make([]error, len(databases))
	var waiting sync.WaitGroup
	for i, db := range databases {
		waiting.Go(func() { errs[i] = db.waitForStreams(ctx, watch) })
	}
	waiting.Wait()
	return errors.Join(errs...)
}

// Verify implements control.Node.
func (n *node) Verify(ctx context.Context, request control.VerifyRequest, watch status.Watcher) (all []status.Comparison, err error) {
	for _, db := range n.servedDatabases(ctx) {
		if why := db.refusal(); why != nil {
			err = errors.Join(err, why)
			continue
		}
		found, failed := db.applier.Verify(ctx, request.Tables, request.Repair, watch)
		all = append(all, found...)
		err = errors.Join(err, failed)
	}
	if err == nil {
		err = n.unmatched(request.Tables)
	}
	return all, err
}

// Resync implements control.Node.
func (n *node) Resync(ctx context.Context, request control.ResyncRequest, watch status.Watcher) (all []status.Repair, err error) {
	c := n.currentConfig()
	feeds := func(database string) bool {
		return slices.Contains(n.databases[database].inForce().Origins(database), request.Origin)
	}
	if request.Origin != "" && !slices.ContainsFunc(c.DatabaseNames(), feeds) {
		return nil, fmt.Errorf("no database beside this node is a replica of %q; `satchel status` lists the streams", request.Origin)
	}
	for _, db := range n.servedDatabases(ctx) {
		if why := db.refusal(); why != nil {
			err = errors.Join(err, why)
			continue
		}
		done, failed := db.applier.Resync(ctx, request.Origin, request.Tables, watch)
		all = append(all, done...)
		err = errors.Join(err, failed)
	}
	if err == nil {
		err = n.unmatched(request.Tables)
	}
	return all, err
}

// unmatched complains of a name that selects no table.
func (n *node) unmatched(names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(n.sorted(), func(db *database) bool { return db.applier.Selects(placement.Selection{name}) }) {
			return fmt.Errorf("%q is not a replica table beside this node; write schema.table as the map does, and run the command at the replica", name)
		}
	}
	return nil
}
