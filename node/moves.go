package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"satchel/internal/admin/config"
	"satchel/internal/admin/control"
	"satchel/internal/model/change"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/mover"
	"satchel/internal/replication/projector"
	"satchel/internal/replication/schema"
)

// reloadGrace is how long a command waits for a reload that may have been sent just before it.
const reloadGrace = 3 * time.Second

// servedGrace is how long it waits for a database that is starting, or taking up a map.
const servedGrace = 15 * time.Second

func (n *node) openMoves(c *config.Config) (err error) {
	n.moves, err = mover.Open(mover.Options{
		Path: filepath.Join(c.DataDir, movesFile),
		File: func() placement.Map { return n.currentConfig().Tables },
		Log:  n.Log,
	})
	return err
}

func mapPath(c *config.Config, database string) string {
	return filepath.Join(c.DataDir, mapsDir, database+".json")
}

func (db *database) addToMoves(c *config.Config) {
	db.moves = db.node.moves.Add(mover.DatabaseOptions{
		Name:    db.name,
		Target:  db.target,
		DB:      db.pool,
		Path:    mapPath(c, db.name),
		Streams: func() mover.Streams { return db.applier },
		Origin: func() mover.Origin {
			if o := db.origin.Load(); o != nil {
				return o
			}
			return nil
		},
		Fault: func() error {
			fault, _ := db.health()
			return fault
		},
		Rearrange:     func() { wake.Nudge(db.rearrange) },
		TryProjection: db.tryProjection,
		Log:           db.log,
	})
}

// Mark and KeptFor implement mover.Origin.
func (o *origin) Mark(ctx context.Context) (change.Position, error) { return o.capture.Mark(ctx) }
func (o *origin) KeptFor(replica string) change.Position            { return o.queue.KeptFor(replica) }

func (db *database) tryProjection(ctx context.Context, rule placement.Rule) error {
	c := db.node.currentConfig()
	checker, err := projector.NewChecker(ctx, c.Databases[db.name], c.Tables)
	if err != nil {
		return err
	}
	defer checker.Close()
	_, err = checker.Check(ctx, rule)
	return err
}

// moveCluster implements mover.Cluster.
type moveCluster struct {
	membership
	node *node
}

func (c moveCluster) Announce() { c.node.announce() }

func (c moveCluster) Members() (members []mover.Member) {
	if c.node.cluster == nil {
		return nil
	}
	for _, m := range c.node.cluster.Members() {
		members = append(members, mover.Member{Name: m.Name, Peer: m.Peer(), Alive: m.Alive, Databases: m.Databases, History: m.Moves})
	}
	return members
}

// mapInForce returns the file's map, and the rules that moves have added in any of the databases.
func (n *node) mapInForce() placement.Map {
	m := slices.Clone(n.currentConfig().Tables)
	for _, db := range n.sorted() {
		m = append(m, slices.DeleteFunc(slices.Clone(db.inForce()), func(r placement.Rule) bool { return r.Only == nil })...)
	}
	return m
}

// Promote implements control.Node.
func (n *node) Promote(ctx context.Context, request control.PromoteRequest, watch status.Watcher) (all status.Promotion, err error) {
	if n.directory != nil {
		return all, errors.New("this node is a guest, which cannot be a primary")
	}
	if err := n.awaitReload(ctx); err != nil {
		return all, err
	}
	databases, err := n.promotable(ctx, request.Tables)
	if err != nil {
		return all, err
	}
	command := mover.Promotion{Tables: request.Tables, Lost: request.Lost, AcceptDifferences: request.AcceptDifferences, Watch: watch}
	for _, db := range databases {
		done, failure := db.moves.Promote(ctx, command)
		all.Gaps = append(all.Gaps, done.Gaps...)
		all.Notes = append(all.Notes, done.Notes...)
		all.Moved = append(all.Moved, done.Moved...)
		all.Unasked = append(all.Unasked, done.Unasked...)
		all.Stale = append(all.Stale, done.Stale...)
		all.Unset = append(all.Unset, done.Unset...)
		err = errors.Join(err, failure)
	}
	return all, err
}

// awaitReload fails if the file on disk has another map than the one in force.
func (n *node) awaitReload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reloadGrace)
	defer cancel()
	edited, err := config.Load(n.currentConfig().Path)
	if err != nil {
		return err
	}
	for !edited.Tables.Equal(n.currentConfig().Tables) {
		if wake.After(ctx, 20*time.Millisecond) {
			continue
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.refused != nil {
			return fmt.Errorf("the edited file was refused: %w", n.refused)
		}
		return fmt.Errorf("the map in %s is not the one in force; run `satchel reload` first", edited.Path)
	}
	return nil
}

// promotable returns the databases where some selected table waits. It fails if a name means no table that waits or is written here.
func (n *node) promotable(ctx context.Context, names placement.Selection) (databases []*database, _ error) {
	ctx, cancel := context.WithTimeout(ctx, servedGrace)
	defer cancel()
	var known []placement.Table
	var elsewhere []move.Waiting
	for _, db := range n.servedDatabases(ctx) {
		if !n.currentConfig().Tables.IsOrigin(db.name) && db.refusal() != nil {
			continue
		}
		if err := db.awaitMap(ctx); err != nil {
			return nil, err
		}
		a := db.moves.Last()
		if slices.ContainsFunc(a.Promotable, func(t move.Table) bool { return names.Covers(t.Table) }) {
			databases = append(databases, db)
		}
		for _, t := range a.Promotable {
			known = append(known, t.Table)
		}
		elsewhere = append(elsewhere, slices.DeleteFunc(slices.Clone(a.Waiting), func(w move.Waiting) bool {
			return n.databases[w.To] != nil || !names.Covers(w.Table.Table)
		})...)
		tables, err := schema.Tables(ctx, db.pool)
		if err != nil {
			return nil, err
		}
		for _, t := range tables {
			if t.Published {
				known = append(known, t.Table)
			}
		}
	}
	if len(elsewhere) > 0 && (len(names) > 0 || len(databases) == 0) {
		return nil, fmt.Errorf("the file makes %q the primary of %s; run the command beside that database", elsewhere[0].To, elsewhere[0].Table.Name())
	}
	for _, name := range names {
		if !slices.ContainsFunc(known, placement.Selection{name}.Covers) {
			return nil, fmt.Errorf("%q is no replica table that the file has written beside this node; write schema.table as the map does, change its `primary`, and reload", name)
		}
	}
	return databases, nil
}

// waitForStreams returns once the database has all that was committed at the call, wherever its tables have moved meanwhile.
func (db *database) waitForStreams(ctx context.Context, watch status.Watcher) error {
	for {
		changes := db.moves.Changes()
		if err := db.awaitMap(ctx); err != nil {
			return err
		}
		if err := db.applier.Wait(ctx, watch); err != nil {
			return err
		}
		if db.moves.Changes() != changes {
			continue
		}
		unfollowed := db.moves.Unfollowed()
		if unfollowed == nil || !wake.After(ctx, 100*time.Millisecond) {
			return unfollowed
		}
	}
}
