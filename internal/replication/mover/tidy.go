package mover

import (
	"context"
	"maps"
	"slices"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/move"
	"satchel/internal/platform/wake"
)

const (
	tidyEvery = time.Second
	// keepConnection is how long the connection for moves outlasts its last use.
	keepConnection = 30 * time.Second
)

// tidy tries again what a move has left undone, and ends what was kept for one, until ctx ends.
func (d *Database) tidy(ctx context.Context) {
	var schemaChanges int64
	for {
		select {
		case <-ctx.Done():
			d.closeIdle(0)
			return
		case <-wake.Beat(tidyEvery):
		}
		d.closeIdle(keepConnection)
		if d.o.Fault() != nil {
			continue
		}
		d.mu.Lock()
		a := d.arrangement
		isHeldUp := d.trouble != nil
		handedOver := d.handedOver
		mayHaveLifted := d.mayHaveLifted
		d.mayHaveLifted = false
		d.mu.Unlock()
		if isHeldUp {
			d.o.Rearrange()
		}
		if len(a.Pending) > 0 {
			d.o.Streams().RecheckTables()
		}
		if len(a.Pending) > 0 || len(a.Waiting) > 0 || len(a.Unfinished) > 0 {
			schemaChanges = d.followSchema(ctx, schemaChanges)
		}
		if mayHaveLifted {
			d.dropLiftedGuards(ctx)
		}
		d.releaseReplicas(ctx, handedOver)
	}
}

// followSchema has the tables arranged again if their count of schema changes has moved on, as one that waits may have been dropped.
func (d *Database) followSchema(ctx context.Context, last int64) (now int64) {
	if err := d.o.DB.QueryRow(ctx, `SELECT satchel_private.schema_changes()`).Scan(&now); err != nil {
		return last
	}
	if now != last {
		d.TablesChanged()
	}
	return now
}

func (d *Database) closeIdle(idle time.Duration) {
	d.moving.Lock()
	defer d.moving.Unlock()
	if time.Since(d.connUsed) >= idle {
		d.disconnect()
	}
}

func (d *Database) dropLiftedGuards(ctx context.Context) {
	var areLeft bool
	err := d.o.DB.QueryRow(ctx, `SELECT satchel_private.drop_lifted_guards() WHERE satchel_private.is_installed()`).Scan(&areLeft)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mayHaveLifted = d.mayHaveLifted || areLeft || err != nil
}

// releaseReplicas stops keeping the last changes of handed-over tables for the replicas that have them. It asks
// the present primary, as a replica that has followed a move calls here no more.
func (d *Database) releaseReplicas(ctx context.Context, handedOver []move.HandedOver) {
	history := d.service.History()
	byPrimary := map[string][]move.HandedOver{}
	for _, h := range handedOver {
		primary := h.Successor
		if later := history.After(h.Path[0], h.Successor, h.Term); len(later) > 0 {
			primary = later[len(later)-1].To
		}
		byPrimary[primary] = append(byPrimary[primary], h)
	}
	for primary, tables := range byPrimary {
		r := request{Database: primary, Versions: map[string]uint64{}, WithBehind: true}
		for _, h := range tables {
			r.Versions[h.Path[0]] = 0
		}
		there, err := d.service.askBriefly(ctx, r)
		if err != nil {
			continue
		}
		for _, h := range tables {
			d.keepOnly(ctx, h, there)
		}
	}
}

// keepOnly narrows a table's replicas to those that are behind at its primary. A failure waits for the next time.
func (d *Database) keepOnly(ctx context.Context, h move.HandedOver, there answer) {
	if t, found := there.Tables[h.Path[0]]; found && t.Place.Term < h.Term {
		return
	}
	behind := slices.DeleteFunc(slices.Clone(h.Replicas), func(replica string) bool { return !slices.Contains(there.Behind, replica) })
	if len(behind) == len(h.Replicas) {
		return
	}
	_, err := d.o.DB.Exec(ctx, `
		WITH done AS (DELETE FROM satchel_private.handed_over WHERE name = $1 AND term = $2 AND $3::text[] = '{}')
		UPDATE satchel_private.handed_over SET replicas = $3 WHERE name = $1 AND term = $2 AND $3::text[] <> '{}'`, h.Path[0], h.Term, behind)
	if err == nil {
		d.TablesChanged()
	}
}

// openedMark is a position that follows every opening here, up to a number of move.History.Opened.
type openedMark struct {
	number uint64
	at     change.Position
}

// report answers with the state of some tables.
func (d *Database) report(ctx context.Context, r request) (answer, error) {
	if !r.WithBehind {
		if err := d.o.Streams().StorePositions(ctx); err != nil {
			return answer{}, err
		}
	}
	d.moving.Lock()
	tables, err := readNamed(ctx, d.o.DB, r.Versions)
	number := d.service.History().Opened[d.o.Name]
	mark := d.opened
	d.moving.Unlock()
	a := answer{Tables: tables}
	if err == nil && !r.WithBehind && len(r.Versions) > len(tables) {
		a.Unshared, err = readUnshared(ctx, d.o.DB, slices.Collect(maps.Keys(r.Versions)))
	}
	origin := d.o.Origin()
	if err != nil || !r.WithBehind || origin == nil {
		return a, err
	}
	if mark.number != number || mark.at.IsZero() {
		mark.number = number
		if mark.at, err = origin.Mark(ctx); err != nil {
			return a, err
		}
		d.moving.Lock()
		d.opened = mark
		d.moving.Unlock()
	}
	for _, replica := range d.Last().Map.Replicas(d.o.Name) {
		if origin.KeptFor(replica).Before(mark.at) {
			a.Behind = append(a.Behind, replica)
		}
	}
	return a, nil
}
