package mover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/differences"
	"satchel/internal/replication/sequence"
)

// keyMargin is how many values a sequence skips after a loss. The lost primary may have
// given out keys that never arrived, and its saved rows can then be put back under them.
const keyMargin = 100_000

// replaceLost opens the tables as they are here, unless another database that can be asked should have them.
func (p *promotion) replaceLost(ctx context.Context, due []move.Table) error {
	if err := p.checkHere(ctx, due); err != nil {
		return err
	}
	f, err := p.readFacts(ctx, stoppedTables)
	if err != nil {
		return err
	}
	if err := p.askOthers(ctx, f, due); err != nil {
		return err
	}
	p.noteStaleness(due)
	if err := p.compareWithDescriptions(ctx, due); err != nil {
		return err
	}
	if err := p.rehearse(ctx, due); err != nil {
		return err
	}
	if err := p.passKeys(ctx, due); err != nil {
		return err
	}
	last := p.service.History().LatestTerm()
	for _, t := range due {
		last = max(last, t.Place.Term)
	}
	term := move.NextTerm(last, time.Now().UnixMilli())
	steps := make([]step, len(due))
	moves := make([]move.Move, len(due))
	for i, t := range due {
		moves[i] = move.Move{Table: t.Name(), Term: term, To: p.o.Name, Databases: p.others(f, t), Lost: true}
		moves[i].Databases = append(moves[i].Databases, p.o.Name)
		steps[i] = step{t, moves[i]}
	}
	// A database that was about to open an earlier term must hear of this one first.
	p.mayHaveMoved = true
	if err := p.service.tell(ctx, moves); err != nil {
		return err
	}
	p.moving.Lock()
	defer p.moving.Unlock()
	if err := p.open(ctx, steps, commit); err != nil {
		return err
	}
	for _, t := range due {
		p.o.Streams().Interrupt(t.Origin)
	}
	return nil
}

// others lists the databases that have, or have had, a table besides this one.
func (p *promotion) others(f move.Facts, t move.Table) []string {
	databases := append(f.Sharing(t.Table, p.o.Name), t.Origin, t.Place.Primary)
	for _, m := range f.Later(t) {
		databases = append(databases, m.To)
	}
	slices.Sort(databases)
	return slices.DeleteFunc(slices.Compact(databases), func(name string) bool { return name == p.o.Name })
}

// askOthers fails if another database writes one of the tables, or is further on with it.
func (p *promotion) askOthers(ctx context.Context, f move.Facts, due []move.Table) error {
	sharing := map[string][]move.Table{}
	for _, t := range due {
		for _, database := range p.others(f, t) {
			sharing[database] = append(sharing[database], t)
		}
	}
	databases := slices.Sorted(maps.Keys(sharing))
	p.Watch(status.Progress{Step: "asking " + strings.Join(databases, ", ")})
	answers := make([]answer, len(databases))
	failures := make([]error, len(databases))
	var asking sync.WaitGroup
	for i, database := range databases {
		asking.Go(func() {
			answers[i], failures[i] = p.service.askBriefly(ctx, request{Database: database, Versions: versionsOf(sharing[database])})
		})
	}
	asking.Wait()
	// This copy is read last, as it may still be applying what has arrived.
	own, err := p.report(ctx, request{Versions: versionsOf(due)})
	if err != nil {
		return err
	}
	p.result.Unasked = nil
	var obstacles []error
	for i, database := range databases {
		if failures[i] != nil {
			p.result.Unasked = append(p.result.Unasked, status.Unasked{Database: database, Error: failures[i].Error()})
			continue
		}
		obstacles = append(obstacles, obstacle(database, sharing[database], own.Tables, answers[i]))
	}
	return errors.Join(obstacles...)
}

func obstacle(database string, tables []move.Table, ours map[string]move.Table, theirs answer) error {
	var ahead []string
	for _, t := range tables {
		if _, isUnshared := theirs.Unshared[t.Name()]; isUnshared && database == t.Place.Primary {
			return final(errUnshared(database, t.Name()))
		}
		other := theirs.Tables[t.Name()]
		if other.IsWritten() {
			return final(&status.Fault{Cause: fmt.Sprintf("%q can be reached, and writes %s", database, t.Name()), Remedy: "leave out --lost, and nothing is lost"})
		}
		if other.Place.IsPast(ours[t.Name()].Place) {
			ahead = append(ahead, t.Name())
		}
	}
	if len(ahead) == 0 {
		return nil
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("%q is further on with %s", database, placement.Brief(ahead)),
		Remedy: fmt.Sprintf("make %q the primary in the files, and promote it; the tables can move on from there", database),
	}
}

func (p *promotion) noteStaleness(due []move.Table) {
	staleness := map[string]float64{}
	for _, s := range p.o.Streams().Streams() {
		staleness[s.Origin] = s.StalenessSeconds
	}
	p.result.Stale = nil
	for _, t := range due {
		stale := status.Stale{Origin: primaryOf(t), Seconds: status.NeverCurrent.Seconds()}
		if seconds, isKnown := staleness[t.Origin]; isKnown && t.Live {
			stale.Seconds = seconds
		}
		if !slices.Contains(p.result.Stale, stale) {
			p.result.Stale = append(p.result.Stale, stale)
		}
	}
}

// compareWithDescriptions goes by what the lost primaries have told of the tables.
func (p *promotion) compareWithDescriptions(ctx context.Context, due []move.Table) error {
	rows, _ := p.o.DB.Query(ctx, `
		SELECT rel::oid, coalesce(stopped ->> 'primary', origin), held FROM satchel_private.replica WHERE held ? 'table'`)
	described := map[string]catalog.ReplicaTables{}
	moving := map[string][]uint32{}
	isDue := oidsOf(due)
	_, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (t catalog.ReplicaTable, err error) {
		var local uint32
		var primary string
		err = row.Scan(&local, &primary, &t)
		if described[primary] == nil {
			described[primary] = catalog.ReplicaTables{}
		}
		t.Local = local
		described[primary][t.Table.OID] = &t
		if slices.Contains(isDue, local) {
			moving[primary] = append(moving[primary], t.Table.OID)
		}
		return t, err
	})
	if err != nil {
		return err
	}
	p.result.Gaps = nil
	for _, primary := range slices.Sorted(maps.Keys(moving)) {
		if err := p.compare(ctx, differences.FromDescriptions(described[primary], moving[primary])); err != nil {
			return err
		}
	}
	return p.acceptGaps()
}

func (p *promotion) passKeys(ctx context.Context, due []move.Table) error {
	conn, err := p.o.Target.Connect(ctx, "move", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	tables, err := sequence.TablesToPass(ctx, conn, oidsOf(due))
	if err != nil {
		return err
	}
	p.result.Unset = nil
	for i, table := range tables {
		p.Watch(status.Progress{Step: "setting sequences", Done: int64(i), Total: int64(len(tables))})
		unset, err := sequence.PassRows(ctx, conn, table, keyMargin)
		if err != nil {
			return p.orBusy(err, due)
		}
		p.result.Unset = append(p.result.Unset, unset...)
	}
	return nil
}
