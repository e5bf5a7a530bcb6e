package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/applier"
	"satchel/internal/admin/config"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
)

// errRemapped ends a session when the database starts or stops being an origin.
var errRemapped = errors.New("the map has changed")

// followMap applies new maps and moves, and retries the tables that were busy or not yet committed.
func (db *database) followMap(ctx context.Context) error {
	installation, err := schema.Installation(ctx, db.pool)
	if err != nil {
		return err
	}
	tried := time.Now()
	for {
		var retry <-chan time.Time
		isMoveOnly := false
		_, pending := db.health()
		if pending != nil || len(db.openAtMapChange) > 0 {
			retry = time.After(time.Until(tried.Add(2 * retryEvery)))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-wake.Beat(installationEvery):
			if err := db.checkInstallation(ctx, installation); err != nil {
				return err
			}
			continue
		case <-db.remap:
		case <-db.rearrange:
			isMoveOnly = true
		case <-retry:
			tried = time.Now()
			ended, err := db.dropEndedTransactions(ctx)
			if err != nil {
				return err
			}
			if !ended && pending == nil {
				continue
			}
		}
		if err := db.reapplyMap(ctx, isMoveOnly); err != nil {
			return err
		}
		if !isMoveOnly {
			tried = time.Now()
		}
	}
}

// installationEvery is how often a database is checked for a restore in place.
const installationEvery = 2 * time.Second

// checkInstallation stops the streams and fails if the satchel schemas are no longer those that were prepared.
func (db *database) checkInstallation(ctx context.Context, prepared string) error {
	now, err := schema.Installation(ctx, db.pool)
	// A server that is going down is for the session to notice, as capture must outlast the shutdown.
	if err != nil || now == prepared {
		return nil
	}
	db.applier.Replaced()
	return &status.Fault{
		Cause:  "the database was restored in place, or Satchel's event triggers were dropped or disabled",
		Remedy: "wait a moment; the node prepares it again",
	}
}

// dropEndedTransactions reports whether any transaction that was open when the map was stored has
// ended since, and takes those off the list.
func (db *database) dropEndedTransactions(ctx context.Context) (bool, error) {
	open, err := schema.OpenTransactions(ctx, db.pool)
	if err != nil {
		return false, err
	}
	before := len(db.openAtMapChange)
	db.openAtMapChange = slices.DeleteFunc(db.openAtMapChange, func(name string) bool { return !slices.Contains(open, name) })
	return len(db.openAtMapChange) < before, nil
}

func (db *database) inForce() placement.Map {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.rules
}

func (db *database) setInForce(m placement.Map) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rules = m
}

// applyMap puts a file's map in force at the start of a session.
func (db *database) applyMap(ctx context.Context, c *config.Config) error {
	return db.moves.Arrange(ctx, c.Tables, func(a move.Arrangement) error { return db.applyArrangement(ctx, c, a) })
}

// reapplyMap is applyMap within a session. After a move that leaves the map as it is, it only tells the streams.
func (db *database) reapplyMap(ctx context.Context, isMoveOnly bool) error {
	c := db.node.currentConfig()
	return db.moves.Arrange(ctx, c.Tables, func(a move.Arrangement) error {
		before := db.inForce()
		switch {
		case a.Map.IsOrigin(db.name) != before.IsOrigin(db.name):
			return errRemapped
		case isMoveOnly && c == db.appliedConfig && a.Map.Equal(before):
			return db.applier.Resume(ctx, a)
		default:
			return db.applyArrangement(ctx, c, a)
		}
	})
}

// applyArrangement puts a map in force, as far as the tables' locks allow.
func (db *database) applyArrangement(ctx context.Context, c *config.Config, a move.Arrangement) error {
	db.setInForce(a.Map)
	db.node.setAccess()
	isOrigin := a.Map.IsOrigin(db.name)
	if isOrigin && db.origin.Load() == nil {
		if err := db.openOrigin(c); err != nil {
			return err
		}
		db.origin.Load().start()
	}
	db.applier.Suspend(a.Map, applier.ErrStarting)
	var pending error
	err := db.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		if err := schema.StoreMap(ctx, conn.Conn(), db.name, a.Map); err != nil {
			return err
		}
		if c != db.appliedConfig {
			db.openAtMapChange, err = schema.OpenTransactions(ctx, conn)
			if err != nil {
				return err
			}
		}
		pending = schema.Reconcile(ctx, conn.Conn(), db.name, a.Map, false, db.log)
		if status.AsFault(pending) == nil && pending != nil {
			return pending
		}
		if o := db.origin.Load(); o != nil {
			if pending != nil && c != db.appliedConfig {
				o.auditBriefly(ctx)
			}
			o.SetPending(pending)
			o.SetRules(a.Map)
		}
		if isOrigin || pending != nil {
			return nil
		}
		db.closeOrigin()
		return db.retire(ctx, conn.Conn(), c)
	})
	if err != nil {
		return err
	}
	if err := db.applier.Resume(ctx, a); err != nil {
		return err
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if pending != nil && db.pending == nil {
		db.log.Warn("the map is not fully in force yet", "error", pending)
	}
	db.pending = pending
	db.appliedConfig = c
	return nil
}

// awaitMap returns once the node's map is in force here, or why it is not.
func (db *database) awaitMap(ctx context.Context) error {
	for {
		c := db.node.currentConfig()
		db.mu.Lock()
		applied := db.appliedConfig == c
		why := errors.Join(db.fault, db.pending)
		db.mu.Unlock()
		if applied && why == nil {
			_, err := db.moves.Current(ctx)
			return err
		}
		if !wake.After(ctx, 20*time.Millisecond) {
			if why == nil {
				why = errPreparing
			}
			return fmt.Errorf("database %q: %w", db.name, why)
		}
	}
}
