// Package move has the rules by which a table changes its primary. It does no I/O.
//
// A term is the time in which one database writes a table. Its number grows with each move, and follows the
// clock, so that it also grows when a database has forgotten a move. A primary ends its term with a hand-over in its
// stream, and the successor opens the next term once it has applied that. A lost primary's term ends where the
// promoted replica stood. The description of a table lists where its past terms ended, so that each replica can
// tell how its own rows relate to the new primary's.
package move

import "slices"

// Place says how much of a term one copy of a table holds.
type Place struct {
	Primary string `json:"primary"`
	Term    uint64 `json:"term"`
	// Epoch is that of the primary's log, or 0 if the rows may be of another history.
	Epoch uint64 `json:"epoch,omitempty"`
	// The copy holds every commit before LSN, which is 0 if that is not known, and none past Written.
	LSN     uint64 `json:"lsn,omitempty"`
	Written uint64 `json:"written,omitempty"`
	// Next and Successor are set if the copy holds the hand-over, and with it the whole term.
	Next      uint64 `json:"next,omitempty"`
	Successor string `json:"successor,omitempty"`
}

// IsWhole reports whether the copy holds all of the term.
func (p Place) IsWhole() bool { return p.Next != 0 }

// IsPast reports whether a copy is known to be further on than another.
func (p Place) IsPast(other Place) bool {
	switch {
	case !p.isOfTerm(other):
		return p.Term > other.Term
	case p.IsWhole() || other.IsWhole():
		return p.Next > other.Next
	case p.LSN == 0:
		return false
	case p.Epoch != other.Epoch:
		return p.Epoch > other.Epoch
	default:
		return p.Written > other.LSN
	}
}

// Verdict says how a copy's rows relate to those that a primary began its term with.
type Verdict int

const (
	// Diverged rows may have commits that the primary lacks. They are overwritten only on command.
	Diverged Verdict = iota + 1
	// Behind rows are a state that the primary has come from.
	Behind
	// Same rows need no copy.
	Same
)

// Judge compares a copy with the places where a table's past terms ended, oldest first.
func Judge(p Place, past []Place) Verdict {
	i := p.indexIn(past)
	if i < 0 {
		return Diverged
	}
	end := past[i]
	var isSame bool
	switch {
	case p.IsWhole() && p.Next == end.Next:
		isSame = true
	case p.IsWhole(), p.Epoch == 0, p.Epoch != end.Epoch:
		return Diverged
	case end.IsWhole():
		isSame = false
	case p.Written > end.LSN:
		return Diverged
	default:
		isSame = p.LSN != 0 && end.Written <= p.LSN
	}
	if isSame && i == len(past)-1 {
		return Same
	}
	return Behind
}

func (p Place) indexIn(past []Place) int {
	i := slices.IndexFunc(past, func(end Place) bool { return end.Term == p.Term && end.Primary == p.Primary })
	if i < 0 && len(past) > 0 && p.isOfTerm(past[0]) {
		return 0
	}
	return i
}

// isOfTerm takes a term of 0 for any of that primary's, as a replica of an earlier release stores none.
func (p Place) isOfTerm(other Place) bool {
	return p.Primary == other.Primary && (p.Term == other.Term || p.Term == 0 || other.Term == 0)
}

// Precedes reports whether the copy is older than all the terms of a table, as one is of an earlier table with its name.
func (p Place) Precedes(past []Place) bool {
	return len(past) > 0 && p.Term != 0 && p.Term < past[0].Term
}

// WasLost reports whether the copy's term is known to have ended without a hand-over, so that none is worth waiting for.
func (p Place) WasLost(past []Place) bool {
	i := p.indexIn(past)
	return i >= 0 && !past[i].IsWhole()
}

// HasEnded reports whether a table has moved in or after a term.
func HasEnded(term uint64, past []Place) bool {
	return len(past) > 0 && past[len(past)-1].Term >= term
}

// keptTerms bounds a description's past. A copy that is older and cannot follow the streams counts as Diverged.
const keptTerms = 16

// Extend returns a list that has an element for each past term, with one more.
func Extend[T any](past []T, last T) []T {
	return append(slices.Clone(past[max(0, len(past)+1-keptTerms):]), last)
}

// NextTerm returns a term after the given one. It leaves room for the term in which that one is declined.
func NextTerm(last uint64, unixMilli int64) uint64 { return max(last+2, uint64(unixMilli)) }
