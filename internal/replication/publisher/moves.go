package publisher

import (
	"context"
	"encoding/json"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
)

// untoldMoves returns the history, if the replica must hear of it before it is sent more. Its rules
// might otherwise leave out a table that has moved here, and it would pass over that table's changes.
func (r *subscription) untoldMoves(known *wire.Moves) *move.History {
	history := r.History()
	if known == nil || history.Opened[r.Name] <= known.Opened {
		return nil
	}
	known.Opened = history.Opened[r.Name]
	if r.guest != nil {
		history = history.ForGuest(r.Name, r.mayGet)
	}
	concerns := func(m move.Move) bool {
		return m.To == r.Name && (slices.Contains(m.Databases, r.Replica) || r.mayGet(m.Table))
	}
	if !history.Has(concerns) {
		return nil
	}
	return &history
}

// mayGet reports whether this origin's file gives the replica a table, or a projection which the replica's own file says is of it.
func (r *subscription) mayGet(table string) bool {
	isOfTable := func(rule placement.Rule) bool { return rule.Projection.From == table }
	isProjected := slices.ContainsFunc(r.originRules.ProjectionsInto(r.Replica), isOfTable)
	if r.guest != nil {
		isProjected = isProjected && slices.ContainsFunc(r.Rules.ProjectionsInto(r.Replica), isOfTable)
	}
	return isProjected || r.originRules.Flows(r.Name, r.Replica, placement.Named(table))
}

// startFor returns the position from which a replica without tables can follow the moves that bring it
// some. It returns nil if the replica needs a copy. A guest is sent nothing from before its first request.
func (r *subscription) startFor(ctx context.Context, request wire.CopyRequest) (*change.Position, error) {
	if !request.MayStart || r.guest != nil {
		return nil, nil
	}
	_, inQueue, err := r.checkPosition(ctx, request.At)
	if err != nil {
		return nil, err
	}
	head, _ := r.Queue.Head()
	kept := r.Queue.KeptFor(r.Replica)
	if inQueue && request.At.Epoch == head.Epoch || kept.Epoch != head.Epoch {
		return nil, nil
	}
	if _, inQueue, err = r.checkPosition(ctx, kept); err != nil || !inQueue {
		return nil, err
	}
	return &kept, nil
}

// handsOver reports whether some records hand over a table that a projection reads.
func handsOver(records []byte, f *feed) bool {
	for len(records) > 0 {
		r, rest, err := change.Next(records)
		if err != nil {
			return false
		}
		var e catalog.Entry
		if r.Kind == change.Describe && json.Unmarshal(r.Body, &e) == nil && e.HandOver != nil && e.Table.Path[0] == f.Rule.Projection.From {
			return true
		}
		records = rest
	}
	return false
}

// checkOpenings fails once the stream has passed the descriptions that it awaited, if the replica then lacks a table.
func (s *sender) checkOpenings() error {
	if s.openedBy.IsZero() || s.filter.sentThrough.Before(s.openedBy) {
		return nil
	}
	for _, oid := range append(s.filter.unopened, s.lacking) {
		if oid != 0 {
			return &recopyError{oid, errNotInStream}
		}
	}
	return nil
}
