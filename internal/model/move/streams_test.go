package move_test

import "satchel/internal/model/move"

// This file has what the publisher, the applier and package ddlsync do with a table that moves.

func (x *search) streamEvents(w *world, s site) {
	// A published table takes nothing from a stream, which waits until it has yielded.
	if w.databases[s].published {
		return
	}
	for _, origin := range sites {
		// An origin tells a replica of its openings before it sends more.
		if origin != s && w.nodes[s].history.Opened[origin.String()] >= w.nodes[origin].history.Opened[origin.String()] {
			x.stream(w, s, origin)
		}
	}
}

// nextEntry returns the index of the first entry that the origin would not filter out, or -1.
func (x *search) nextEntry(w *world, s, origin site) int {
	d := &w.databases[s]
	entries := w.queues[origin].entries
	isInStream := d.origin == origin && d.stopped == nil
	for i := int(d.applied[origin]); i < len(entries); i++ {
		e := &entries[i]
		if isInStream && d.live || e.kind == epochBegins || e.kind == described && (isInStream || e.table.term > d.held.term) {
			return i
		}
	}
	return -1
}

func (x *search) stream(w *world, s, origin site) {
	i := x.nextEntry(w, s, origin)
	if i < 0 {
		d := &w.databases[s]
		theirs := &w.databases[origin]
		lacksTable := d.origin == origin && !d.live || theirs.held.term > d.held.term
		if theirs.published && lacksTable {
			x.copy(w, s, origin, x.progress)
		}
		return
	}
	if needsCopy := x.apply(*w, s, origin, i); needsCopy {
		x.copy(w, s, origin, x.progress)
	} else if x.mayFail(w) {
		x.copy(w, s, origin, x.fault)
	}
}

func (x *search) apply(w world, s, origin site, i int) (needsCopy bool) {
	d := &w.databases[s]
	e := w.queues[origin].entries[i]
	if e.kind == epochBegins || i < int(w.dropped[origin]) {
		return true
	}
	if e.kind == described && (!d.live || d.origin != origin) {
		return x.applyOpening(w, s, origin, i)
	}
	d.applied[origin] = uint8(i + 1)
	var text string
	switch e.kind {
	case written:
		text = "%[1]s applies a write of %[2]s"
		d.rows |= e.write
	case described:
		text = "%[1]s applies a description of %[2]s"
		d.held = e.table
	case withdrawn:
		text = "%[1]s applies the withdrawal of %[2]s"
		d.live = false
	default:
		text = "%[1]s applies the hand-over of %[2]s"
		x.stop(&w, s, e.successor)
		end := *d.stopped
		end.Next = e.next
		end.Successor = e.successor.String()
		d.stopped = x.sharePlace(end)
		x.recall(&w, s)
	}
	x.progress(event{text, s, origin}, w)
	return false
}

func (x *search) applyOpening(w world, s, origin site, i int) (needsCopy bool) {
	d := &w.databases[s]
	e := w.queues[origin].entries[i]
	verdict, isEarly := x.judgeArrival(&w, s, origin, e.table)
	if isEarly {
		x.giveUp(w, s, origin, e.table)
		return false
	}
	if verdict != move.Same {
		return true
	}
	d.applied[origin] = uint8(i + 1)
	d.table = table{held: e.table, rows: d.rows, origin: origin, live: true, heldEpoch: e.epoch}
	x.progress(event{"%[1]s applies the opening of %[2]s", s, origin}, w)
	return false
}

// meeting returns what a replica's migration knows, for a table that keeps its columns.
func meeting(w *world, s, origin site, theirs *description) (move.Copy, move.Term) {
	d := &w.databases[s]
	here := move.Copy{Origin: d.origin.String(), Place: w.place(s), Stopped: d.stopped != nil, Live: d.live, HasMoved: len(d.held.past) > 0}
	return here, move.Term{Primary: origin.String(), Number: theirs.term, Past: theirs.past, Continues: theirs.isOpening}
}

func (x *search) judgeArrival(w *world, s, origin site, theirs *description) (_ move.Verdict, isEarly bool) {
	here, term := meeting(w, s, origin, theirs)
	verdict, isEarly := here.Meet(term)
	if verdict != 0 {
		x.checkVerdict(w, s, verdict, theirs)
	}
	return verdict, isEarly
}

// giveUp stops a table for an origin whose term has come early. It is a fault while the hand-over may still come.
func (x *search) giveUp(w world, s, origin site, theirs *description) {
	d := w.databases[s]
	wasLost := w.place(s).WasLost(theirs.past)
	x.checkLoss(&w, wasLost)
	here, term := meeting(&w, s, origin, theirs)
	mayGetHandOver := here.MayFollow(term) && d.origin != s && x.nextEntry(&w, s, d.origin) >= 0
	x.stop(&w, s, origin)
	if mayGetHandOver {
		x.fault(event{"%[1]s loses patience, and stops for %[2]s", s, origin}, w)
	} else {
		x.progress(event{"%[1]s expects no hand-over, and stops for %[2]s", s, origin}, w)
	}
}

// copy passes over the origin's log. It brings no hand-over.
func (x *search) copy(w *world, s, origin site, follow func(event, world)) {
	next := *w
	d := &next.databases[s]
	theirs := &w.databases[origin]
	d.applied[origin] = uint8(len(w.queues[origin].entries))
	// The replica's rules take a table only from its origin, and from a primary of a later term.
	if !theirs.published || d.origin != origin && theirs.held.term <= d.held.term {
		d.live = d.live && d.origin != origin
		follow(event{"%[1]s takes a copy of %[2]s, which lacks the table", s, origin}, next)
		return
	}
	verdict, isEarly := x.judgeArrival(w, s, origin, theirs.held)
	if isEarly {
		x.giveUp(*w, s, origin, theirs.held)
		return
	}
	epoch := w.head(origin).epoch
	isConflict := verdict == 0 && d.origin != origin
	isAdoption := verdict == 0 && d.heldEpoch != epoch
	if isConflict || isAdoption && !d.rows.isWithin(theirs.rows) || verdict == move.Diverged && d.rows != theirs.rows {
		return
	}
	x.checkOverwrite(w, s, origin)
	d.table = table{held: theirs.held, rows: theirs.rows, origin: origin, live: true, heldEpoch: epoch}
	follow(event{"%[1]s takes a copy of %[2]s", s, origin}, next)
}
