package move_test

import "satchel/internal/model/move"

// This file has what the explorations require.

// isIntact reports whether no primary has been replaced and no database restored.
func (w *world) isIntact() bool { return w.used.losses == 0 && w.used.restores == 0 }

func (x *search) checkState(w *world) {
	if !w.isIntact() {
		return
	}
	if w.writers() > 1 {
		x.fail("two databases are writable")
	}
	for _, s := range sites {
		if !w.databases[s].rows.isPrefix() {
			x.fail("the rows of %s are no prefix of the history", s)
		}
	}
}

func (x *search) checkOpening(w *world, s site) {
	if w.isIntact() && w.databases[s].rows != w.allWrites() {
		x.fail("%s opens without all writes", s)
	}
}

func (x *search) checkVerdict(w *world, s site, verdict move.Verdict, theirs *description) {
	x.seenVerdicts[verdict] = true
	if verdict == move.Diverged && w.isIntact() {
		x.fail("%s is judged Diverged", s)
	}
	if verdict == move.Same && w.databases[s].rows != theirs.openedWith {
		x.fail("%s is judged Same, and has other rows than term %d began with", s, theirs.term)
	}
}

func (x *search) checkLoss(w *world, wasLost bool) {
	if wasLost && w.isIntact() {
		x.fail("a term that was handed over counts as lost")
	}
}

func (x *search) checkOverwrite(w *world, s, origin site) {
	if !w.databases[s].rows.isWithin(w.databases[origin].rows) {
		x.fail("a copy of %s overwrites rows that only %s has", origin, s)
	}
}

// checkNoneIsFurther is for a promotion that none in reach has stood in the way of. A restore forks a term, and
// a primary that has yielded does not say how far it got, so only replicas of one unbroken log are compared.
func (x *search) checkNoneIsFurther(w *world, s site, reached []site) {
	ours := w.place(s)
	for _, other := range reached {
		theirs := w.place(other)
		isComparable := theirs.Term == ours.Term && theirs.Primary == ours.Primary && (theirs.LSN != 0 || theirs.IsWhole()) && w.used.restores == 0
		if isComparable && !w.databases[other].rows.isWithin(w.databases[s].rows) {
			x.fail("%s may be promoted, although %s has more of its term", s, other)
		}
	}
}

// checkRest is for a state in which all is delivered, and running the command again changes nothing.
func (x *search) checkRest(w *world) {
	switch {
	case w.writers() > 1:
		x.fail("two databases stay writable")
	case w.writers() == 1:
		x.checkReplicas(w)
	case w.isIntact() || w.isRescued:
		x.fail("no database becomes writable")
	default:
		x.rescue(w)
	}
}

// checkReplicas requires that each replica follows the writer, or waits for a resync with rows that differ.
func (x *search) checkReplicas(w *world) {
	for _, writer := range sites {
		theirs := &w.databases[writer]
		for _, s := range sites {
			if !theirs.isWritten() || s == writer {
				continue
			}
			d := &w.databases[s]
			follows := d.live && d.rows == theirs.rows && x.nextEntry(w, s, writer) < 0
			awaitsResync := !w.isIntact() && d.rows != theirs.rows && (!d.live || d.heldEpoch != w.head(writer).epoch)
			if d.origin != writer || !follows && !awaitsResync {
				x.fail("%s never follows %s", s, writer)
			}
		}
	}
}

// rescue runs promote --lost at each database that no other is past. Nothing goes wrong after that.
func (x *search) rescue(w *world) {
	var isPossible bool
	for _, s := range sites {
		next, ok := x.tellOfLoss(*w, s, []site{(s + 1) % 3, (s + 2) % 3})
		if !ok {
			continue
		}
		isPossible = true
		next.used = x.bounds
		next.isRescued = true
		x.visit(event{"%[1]s runs promote --lost, as no database writes", s, s}, next)
	}
	if !isPossible {
		x.fail("each database is refused promote --lost, as another is further on")
	}
}
