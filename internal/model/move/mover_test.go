package move_test

import (
	"slices"

	"satchel/internal/model/move"
)

// This file has what package mover and 34_move.sql do with the rules' decisions. Each event is one transaction.

// viewKey is all that the rules see at a site.
type viewKey struct {
	site    site
	table   table
	place   move.Place
	history *move.History
}

func keyOf(w *world, s site) viewKey {
	return viewKey{s, w.databases[s].table, w.place(s), w.nodes[s].history}
}

// view is what the rules decide at a site.
type view struct {
	later []move.Move
	step  move.Step
	move  move.Move
}

func (x *search) view(w *world, s site) *view {
	return x.views.get(keyOf(w, s), func() *view {
		t := w.read(s)
		v := &view{later: w.facts(s).Later(t)}
		v.step, v.move = t.Next(s.String(), v.later)
		x.seenSteps[v.step] = true
		return v
	})
}

// recall adds to a node's history what its table shows. A node does that before each decision.
func (x *search) recall(w *world, s site) {
	w.nodes[s].history = x.recalls.get(keyOf(w, s), func() *move.History {
		return x.shareHistory(w.nodes[s].history.Merge(w.facts(s).Unrecorded()))
	})
}

func (x *search) learn(w *world, s site, told *move.History) {
	w.nodes[s].history = x.merge(w.nodes[s].history, told)
	x.recall(w, s)
}

func (x *search) moverEvents(w *world, s site) {
	v := x.view(w, s)
	x.write(w, s)
	x.handOver(w, s, v)
	if v.step != move.Stay {
		x.settle(*w, s, v)
	}
	if w.nodes[s].promoting != 0 {
		x.openInPlaceOfLost(*w, s)
		return
	}
	// The command waits for the node's steps. As b and c begin alike, the first move is always to b.
	if v.step != move.Stay || w.databases[s].published || s == c && w.used.moves == 0 {
		return
	}
	x.ask(w, s, v)
	x.decline(w, s, v)
	x.promoteLost(w, s)
}

func (x *search) write(w *world, s site) {
	if !w.databases[s].isWritten() || w.used.writes == x.bounds.writes {
		return
	}
	next := *w
	write := rows(1) << w.used.writes
	next.used.writes++
	next.databases[s].rows |= write
	x.commit(&next, s, entry{kind: written, write: write})
	x.visit(event{"%[1]s writes", s, s}, next)
}

// ask sends a request once the stream has caught up.
func (x *search) ask(w *world, s site, v *view) {
	d := &w.databases[s]
	if !d.live || len(v.later) > 0 || w.used.moves == x.bounds.moves || x.nextEntry(w, s, d.origin) >= 0 {
		return
	}
	next := *w
	next.request = request{d.held.term, d.origin, s}
	x.visit(event{"%[1]s asks %[2]s for a hand-over", s, d.origin}, next)
}

func (x *search) handOver(w *world, s site, v *view) {
	d := &w.databases[s]
	r := w.request
	if r.primary != s || r.term != d.held.term || !d.isWritten() || len(v.later) > 0 || w.used.moves == x.bounds.moves {
		return
	}
	next := *w
	term := x.nextTerm(&next, s)
	end := move.Place{Primary: s.String(), Term: d.held.term, Epoch: uint64(w.head(s).epoch), Next: term, Successor: r.successor.String()}
	next.databases[s].table = table{held: d.held, rows: d.rows, origin: r.successor, stopped: x.sharePlace(end)}
	x.commit(&next, s, entry{kind: handedOver, successor: r.successor, next: term})
	x.recall(&next, s)
	x.visit(event{"%[1]s hands over to %[2]s", s, r.successor}, next)
}

// nextTerm counts a move, and returns its term.
func (x *search) nextTerm(w *world, s site) uint64 {
	w.used.moves++
	if w.used.moves == x.bounds.moves {
		w.request = request{} // it can have no more effect, and would only tell equal states apart
	}
	var now int64
	if x.hasClock {
		now = 10 * int64(w.used.moves)
	}
	return move.NextTerm(max(w.nodes[s].history.LatestTerm(), w.place(s).Term), now)
}

func (x *search) settle(w world, s site, v *view) {
	d := &w.databases[s]
	to := siteNamed(v.move.To)
	var text string
	switch {
	case v.step == move.Open:
		text = "%[1]s opens"
		x.open(&w, s, v.move.Term)
	case v.step == move.Stop:
		text = "%[1]s stops for %[2]s"
		x.stop(&w, s, to)
	case v.step == move.Renew:
		text = "%[1]s renews its term"
		d.held = x.renewal(d.held, v.move.Term)
		x.commit(&w, s, entry{kind: described, table: d.held})
	case d.isWritten():
		text = "%[1]s yields to %[2]s"
		x.stop(&w, s, to)
	default:
		text = "%[1]s leaves the publication"
		d.published = false
		x.commit(&w, s, entry{kind: withdrawn})
	}
	x.recall(&w, s)
	x.progress(event{text, s, to}, w)
}

// stop is stop_replicas, and guard_primary without a hand-over.
func (x *search) stop(w *world, s, successor site) {
	d := &w.databases[s]
	d.stopped = x.sharePlace(w.place(s))
	d.origin = successor
	d.live = false
	d.heldEpoch = 0
}

// open does nothing if a later move has come meanwhile.
func (x *search) open(w *world, s site, term uint64) {
	history := w.nodes[s].history
	if len(history.After(tableName, s.String(), term)) > 0 {
		return
	}
	x.checkOpening(w, s)
	x.stop(w, s, s)
	d := &w.databases[s]
	d.table = table{held: x.opening(d.table, term), rows: d.rows, origin: nowhere, published: true}
	w.nodes[s].history = x.shareHistory(history.Opening(s.String(), term))
	x.commit(w, s, entry{kind: described, table: d.held})
}

// decline is the command, when it is run again at a successor that has not opened.
func (x *search) decline(w *world, s site, v *view) {
	t := w.read(s)
	m, ok := t.Decline(s.String(), v.later)
	if !ok {
		return
	}
	primary := siteNamed(t.Place.Primary)
	theirs := w.place(primary)
	if theirs.Term >= m.Declined || theirs.Next != m.Declined {
		return
	}
	next := *w
	x.learn(&next, s, x.shareHistory(move.History{}.With(m)))
	x.progress(event{"%[1]s declines the hand-over of %[2]s", s, primary}, next)
}

// promoteLost tries the command with each subset of the others in reach.
func (x *search) promoteLost(w *world, s site) {
	if w.used.losses == x.bounds.losses || w.used.moves == x.bounds.moves {
		return
	}
	one, other := (s+1)%3, (s+2)%3
	for _, attempt := range []struct {
		event   event
		reached []site
	}{
		{event{"%[1]s runs promote --lost, and reaches nobody", s, s}, nil},
		{event{"%[1]s runs promote --lost, and reaches %[2]s", s, one}, []site{one}},
		{event{"%[1]s runs promote --lost, and reaches %[2]s", s, other}, []site{other}},
		{event{"%[1]s runs promote --lost, and reaches all", s, s}, []site{one, other}},
	} {
		if next, ok := x.tellOfLoss(*w, s, attempt.reached); ok {
			next.used.losses++
			x.visit(attempt.event, next)
		}
	}
}

// tellOfLoss is the first half of promote --lost. It fails if a database in reach writes the table or is further on.
func (x *search) tellOfLoss(w world, s site, reached []site) (_ world, ok bool) {
	isObstacle := func(other site) bool { return w.databases[other].isWritten() || w.place(other).IsPast(w.place(s)) }
	if slices.ContainsFunc(reached, isObstacle) {
		return w, false
	}
	x.checkNoneIsFurther(&w, s, reached)
	term := x.nextTerm(&w, s)
	m := move.Move{Table: tableName, Term: term, To: s.String(), Databases: everywhere[0].Databases(), Lost: true}
	told := x.shareHistory(move.History{}.With(m))
	x.learn(&w, s, told)
	for _, other := range reached {
		x.learn(&w, other, told)
	}
	w.nodes[s].promoting = term
	w.nodes[s].promotingFrom = w.databases[s].origin
	return w, true
}

// openInPlaceOfLost is the second half. It is refused if the table has been given another origin meanwhile.
func (x *search) openInPlaceOfLost(w world, s site) {
	n := w.nodes[s]
	w.nodes[s] = node{history: n.history}
	if origin := w.databases[s].origin; origin == n.promotingFrom || origin == s {
		x.open(&w, s, n.promoting)
	}
	x.progress(event{"%[1]s finishes promote --lost", s, s}, w)
}
