package move_test

import (
	"maps"
	"slices"

	"satchel/internal/model/move"
)

// This file has what happens to nodes and databases from outside: gossip, crashes and restores.

func (x *search) nodeEvents(w *world, s site) {
	for _, other := range sites {
		x.gossip(w, s, other)
	}
	if x.mayFail(w) {
		x.crash(w, s)
		x.loseDataDir(w, s)
	}
	if w.used.restores < x.bounds.restores {
		x.backUp(w, s)
		x.restore(w, s)
	}
}

func (x *search) gossip(w *world, s, other site) {
	ours, theirs := w.nodes[s].history, w.nodes[other].history
	if ours == theirs || x.merge(ours, theirs) == ours {
		return
	}
	next := *w
	x.learn(&next, s, theirs)
	x.progress(event{"%[1]s hears from %[2]s", s, other}, next)
}

// crash ends the node's command, and leaves it any history that its disk may have had.
func (x *search) crash(w *world, s site) {
	for _, stored := range x.olderHistories(w.nodes[s].history) {
		// The command stores its move before it tells anyone.
		if lastLoss(stored, s) != lastLoss(w.nodes[s].history, s) {
			continue
		}
		next := *w
		next.nodes[s] = node{history: stored}
		x.recall(&next, s)
		if next != *w {
			x.fault(event{"%[1]s crashes, and reads its stored history", s, s}, next)
		}
	}
}

// lastLoss returns the term of a site's promotion in place of a lost primary, or 0.
func lastLoss(h *move.History, s site) uint64 {
	for _, m := range h.Moves[tableName] {
		if m.Lost && m.To == s.String() {
			return m.Term
		}
	}
	return 0
}

func (x *search) loseDataDir(w *world, s site) {
	next := *w
	next.nodes[s] = node{history: x.noHistory}
	next.dropped[s] = uint8(len(w.queues[s].entries))
	x.recall(&next, s)
	if next != *w {
		x.fault(event{"%[1]s loses data_dir", s, s}, next)
	}
}

// olderHistories returns the empty history, and then a history up to each of its terms, with and without the opening
// of that term. Choosing one at the crash stands for all the moments at which the node may last have stored it.
func (x *search) olderHistories(h *move.History) []*move.History {
	return x.disks.get(h, func() []*move.History {
		older := []*move.History{x.noHistory}
		moves := h.Moves[tableName]
		for i, last := range moves {
			for _, unopened := range []uint64{last.Term, last.Term + 1} {
				opened := maps.Clone(h.Opened)
				maps.DeleteFunc(opened, func(_ string, number uint64) bool { return number >= unopened })
				older = append(older, x.shareHistory(move.History{Opened: opened}.With(moves[:i+1]...)))
			}
		}
		return slices.Compact(older)
	})
}

func (x *search) backUp(w *world, s site) {
	if w.backup != nil {
		return
	}
	next := *w
	next.backup = x.backups.get(w.databases[s], func() *database { return new(w.databases[s]) })
	next.backupOf = s
	x.visit(event{"%[1]s is backed up", s, s}, next)
}

// restore keeps data_dir, which a crash can take as well.
func (x *search) restore(w *world, s site) {
	if w.backup == nil || w.backupOf != s || *w.backup == w.databases[s] {
		return
	}
	next := *w
	next.used.restores++
	next.databases[s] = *w.backup
	next.nodes[s] = node{history: w.nodes[s].history}
	next.backup = nil
	next.backupOf = 0
	x.commit(&next, s, entry{kind: epochBegins})
	x.recall(&next, s)
	x.visit(event{"%[1]s is restored", s, s}, next)
}
