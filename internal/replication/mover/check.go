package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"satchel/internal/model/move"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/differences"
)

// check fails if anything speaks against the move of any table, before any of them moves.
func (p *promotion) check(ctx context.Context, due []move.Table) error {
	if err := p.checkHere(ctx, due); err != nil {
		return err
	}
	var origins []string
	for _, t := range due {
		origins = append(origins, t.Origin)
	}
	p.result.Gaps = nil
	p.result.Notes = nil
	for _, origin := range slices.Compact(slices.Sorted(slices.Values(origins))) {
		tables := slices.DeleteFunc(slices.Clone(due), func(t move.Table) bool { return t.Origin != origin })
		if _, err := p.service.askBriefly(ctx, request{Database: origin}); err != nil {
			return unreachable(origin, err)
		}
		ours, err := p.inspect(ctx, tables)
		if err != nil {
			return err
		}
		theirs, err := p.service.ask(ctx, preparePath, request{Database: origin, Successor: p.o.Name, Versions: versionsOf(tables), Inventory: ours})
		if err != nil {
			return unreachable(origin, err)
		}
		p.result.Notes = append(p.result.Notes, theirs.Notes...)
		// The tables here must have had the migrations that the answer shows.
		if err := p.catchUp(ctx, origin); err != nil {
			return err
		}
		if err := p.compare(ctx, theirs.Inventory); err != nil {
			return err
		}
	}
	return p.acceptGaps()
}

func unreachable(origin string, err error) error {
	if _, isRefusal := errors.AsType[*refusal](err); isRefusal {
		return err
	}
	return &status.Fault{
		Cause: fmt.Sprintf("cannot ask the primary %q", origin), Detail: err.Error(), Err: err,
		Remedy: "bring it back; or, if it is gone for good, add --lost, which gives up what it has not sent",
	}
}

// checkHere fails if this database or the cluster is not ready for the tables.
func (p *promotion) checkHere(ctx context.Context, due []move.Table) error {
	f := move.Facts{Database: p.o.Name, File: p.service.o.File()}
	for _, t := range due {
		if t.Differs && !p.Lost {
			return final(fmt.Errorf("%s was found to differ from its primary; run `satchel resync %[1]s` first", t.Name()))
		}
		if t.Place.Primary == "" {
			return final(fmt.Errorf("%s has never been fed from %q; to start from the rows that are here, take its rule out of every file, reload, and put the new rule in",
				t.Name(), t.Origin))
		}
		for _, m := range p.service.cluster.Members() {
			shares := slices.ContainsFunc(m.Databases, func(name string) bool { return name == t.Origin || slices.Contains(f.Sharing(t.Table, p.o.Name), name) })
			if m.Alive && m.History == "" && shares {
				return final(fmt.Errorf("node %q runs a release that cannot follow a move of %s; upgrade it first", m.Name, t.Name()))
			}
		}
	}
	for _, rule := range f.File.ProjectionsAt(p.o.Name) {
		if slices.Contains(namesOf(due), rule.Projection.From) {
			if err := p.o.TryProjection(ctx, rule); err != nil {
				return final(err)
			}
		}
	}
	origin := p.o.Origin()
	if origin == nil {
		return fmt.Errorf("%q is not capturing its changes yet; see `satchel status`", p.o.Name)
	}
	_, err := origin.Mark(ctx)
	return err
}

func (p *promotion) inspect(ctx context.Context, tables []move.Table) (differences.Inventory, error) {
	conn, err := p.o.Target.Connect(ctx, "move", nil)
	if err != nil {
		return differences.Inventory{}, err
	}
	defer pg.Close(conn)
	return differences.Inspect(ctx, conn, oidsOf(tables))
}

func (p *promotion) compare(ctx context.Context, theirs differences.Inventory) error {
	conn, err := p.o.Target.Connect(ctx, "move", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	gaps, err := differences.Missing(ctx, conn, theirs)
	p.result.Gaps = append(p.result.Gaps, gaps...)
	return err
}

func (p *promotion) acceptGaps() error {
	if len(p.result.Gaps) > 0 && !p.AcceptDifferences {
		return final(fmt.Errorf("%q lacks some of what the old primary has; run the SQL that is listed there, or add --accept-differences", p.o.Name))
	}
	p.isChecked = true
	return nil
}
