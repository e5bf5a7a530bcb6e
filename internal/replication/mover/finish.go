package mover

import (
	"context"
	"fmt"
	"strings"

	"satchel/internal/model/move"
	"satchel/internal/model/status"
)

// finish waits for the moves that are under way. It gives the tables back whose hand-over will never arrive, so that they can be moved again.
func (p *promotion) finish(ctx context.Context, moving []move.Pending) error {
	first := moving[0]
	last := first.Moves[len(first.Moves)-1]
	p.mayHaveMoved = p.mayHaveMoved || last.To == p.o.Name
	waiting := &refusal{Cause: fmt.Sprintf("%s has not followed its move to %q", first.Table.Name(), last.To), Remedy: "see `satchel status`", Passes: true}
	for _, s := range p.o.Streams().Streams() {
		if s.Origin == first.Table.Origin && s.Cause != "" {
			waiting.Cause += fmt.Sprintf(", as the stream from %q is %s: %s", s.Origin, s.State, s.Cause)
			waiting.Remedy = s.Remedy
		}
	}
	if _, heldUp := p.Report(); p.isOpening(first) && status.AsFault(heldUp) != nil {
		fault := status.AsFault(heldUp)
		waiting.Cause = strings.TrimSuffix(fault.Cause+": "+fault.Detail, ": ")
		waiting.Remedy = fault.Remedy
	}
	if last.To != p.o.Name || p.isOpening(first) {
		return waiting
	}
	if last.Lost {
		return final(fmt.Errorf("%q was being promoted in place of a lost primary, or was restored since; add --lost", p.o.Name))
	}
	if err := p.declineLost(ctx, moving, first.Table.Place.Primary); err != nil {
		return err
	}
	return waiting
}

// declineLost declines the hand-overs of one primary that cannot arrive, if that still has the rows as it handed them over.
func (p *promotion) declineLost(ctx context.Context, moving []move.Pending, primary string) error {
	var tables []move.Table
	for _, pending := range moving {
		if pending.Table.Place.Primary == primary {
			tables = append(tables, pending.Table)
		}
	}
	there, err := p.service.askBriefly(ctx, request{Database: primary, Versions: versionsOf(tables)})
	if err != nil {
		return nil //nolint:nilerr // the hand-over may come when that is back
	}
	declined, err := p.decline(ctx, there.Tables)
	if err != nil || len(declined) == 0 {
		return err
	}
	p.o.Log.Warn("tables go back to their primary, as its hand-over cannot arrive", "count", len(declined), "primary", primary)
	p.isChecked = false
	return p.service.tell(ctx, declined)
}

func (p *promotion) decline(ctx context.Context, there map[string]move.Table) (declined []move.Move, _ error) {
	p.moving.Lock()
	defer p.moving.Unlock()
	f, err := p.readFacts(ctx, allTables)
	if err != nil {
		return nil, err
	}
	for _, t := range f.Tables {
		theirs, isAsked := there[t.Name()]
		later := f.Later(t)
		if !isAsked || len(later) == 0 {
			continue
		}
		if theirs.Place.Term >= later[len(later)-1].Term {
			return nil, final(fmt.Errorf("%q has been the primary of %s, and was restored to a time before that; its replicas are further on, "+
				"so make one of them the primary in the files, and run `satchel promote --lost` there", p.o.Name, t.Name()))
		}
		if m, ok := t.Decline(p.o.Name, later); ok && theirs.Place.Next == m.Declined {
			declined = append(declined, m)
		}
	}
	// From here on no hand-over of these terms opens a table.
	p.service.Learn(move.History{}.With(declined...))
	return declined, nil
}
