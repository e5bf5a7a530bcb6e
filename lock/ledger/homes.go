package ledger

import (
	"maps"
	"slices"

	"satchel/internal/model/homes"
)

// The voters' ledger says who grants which keys. A key is the voters' own unless it is in an assignment, and no
// key is in two. Keys pass only between the voters and one home, together with their holders, positions and
// tokens, so a change of home is a Return and then an Assign. A home that cannot return its keys has them
// revoked, and the voters learn from every database what that home knew.

// Homes is who grants which keys. Commands replace its maps and slices and never change them, so copies may share those.
type Homes struct {
	// Version grows with each change.
	Version Version `json:"version"`
	// Agreed is what the files last agreed on.
	Agreed homes.Map `json:"agreed,omitempty"`
	// Assignments is by home.
	Assignments map[string]Assignment `json:"assignments,omitempty"`
	Recoveries  []Recovery            `json:"recoveries,omitempty"`
}

// Version names one state of Homes.
type Version struct {
	ClusterID int64  `json:"founded"`
	Index     uint64 `json:"index"`
}

// Supersedes reports whether v is later than other, or from a ledger that has replaced other's.
func (v Version) Supersedes(other Version) bool {
	return v.ClusterID != other.ClusterID || v.Index > other.Index
}

// Scope is some keys, without single ones that an operator has broken.
type Scope struct {
	Keys   homes.KeySet `json:"keys"`
	Broken []string     `json:"broken,omitempty"`
}

// Contains reports whether a key is in the scope.
func (s Scope) Contains(key string) bool {
	return s.Keys.Contains(key) && !slices.Contains(s.Broken, key)
}

// Assignment makes a database the one that grants some keys.
type Assignment struct {
	// ID is larger than that of any earlier assignment.
	ID int64 `json:"id"`
	Scope
	Node string `json:"node"`
	// Ledger is when the home's ledger was created. It is 0 until the home has accepted, and no other ledger can then.
	Ledger int64 `json:"ledger,omitempty"`
	// Token is at or above the home's tokens, as far as it has told.
	Token int64 `json:"token,omitempty"`
}

// HomeOf returns the database that grants a key and the ID of its assignment, or nothing if the voters do.
func (h Homes) HomeOf(key string) (home string, assignment int64) {
	for home, a := range h.Assignments {
		if a.Contains(key) {
			return home, a.ID
		}
	}
	return "", 0
}

// Obstacle names a former home of some of these keys, from which the voters do not have them back yet, or is empty.
func (h Homes) Obstacle(keys homes.KeySet) string {
	for _, home := range slices.Sorted(maps.Keys(h.Assignments)) {
		if h.Assignments[home].Keys.MayOverlap(keys) {
			return home
		}
	}
	for _, r := range h.Recoveries {
		if r.Keys.MayOverlap(keys) {
			return r.Home
		}
	}
	return ""
}

// HomeCommand is a command about homes in the voters' ledger. One field is set. Each may be repeated or late.
type HomeCommand struct {
	Agree   *Agree   `json:"agree,omitempty"`
	Assign  *Assign  `json:"assign,omitempty"`
	Accept  *Accept  `json:"accept,omitempty"`
	Return  *Return  `json:"return,omitempty"`
	Revoke  *Revoke  `json:"revoke,omitempty"`
	Confirm *Confirm `json:"confirm,omitempty"`
	// Excuse names a key that its recovery stops holding back.
	Excuse *string `json:"excuse,omitempty"`
}

// Agree records the map that every running node's file has.
type Agree struct {
	Map homes.Map `json:"map"`
}

// Assign gives a database the keys that the agreed map gives it, if the voters have all of them.
type Assign struct {
	Home string `json:"home"`
	Node string `json:"node"`
}

// Accept says that a home's ledger has stored the transfer. A repeat tells how far its tokens have come.
type Accept struct {
	ID     int64  `json:"id"`
	Node   string `json:"node"`
	Ledger int64  `json:"ledger"`
	Token  int64  `json:"token"`
}

// Return ends an assignment whose home has stopped granting.
type Return struct {
	ID       int64    `json:"id"`
	Transfer Transfer `json:"transfer"`
}

// Homes returns who grants which keys.
func (l *Ledger) Homes() Homes {
	h := l.homes
	h.Version.ClusterID = l.createdAt
	return h
}

// Offer returns what a home must store before it accepts an assignment, or nil. The caller must not change it.
func (l *Ledger) Offer(id int64) *Transfer { return l.offers[id] }

func (l *Ledger) applyToHomes(c HomeCommand) {
	l.beginHomesChange()
	switch {
	case c.Agree != nil:
		l.homes.Agreed = c.Agree.Map
	case c.Assign != nil:
		l.assign(*c.Assign)
	case c.Accept != nil:
		l.accept(*c.Accept)
	case c.Return != nil:
		l.takeBack(*c.Return)
	case c.Revoke != nil:
		l.revoke(*c.Revoke)
	case c.Confirm != nil:
		l.confirm(*c.Confirm)
	case c.Excuse != nil:
		l.excuse(*c.Excuse)
	}
	l.dropFinishedRecoveries()
}

// beginHomesChange leaves the copies that Homes has returned as they are.
func (l *Ledger) beginHomesChange() {
	assignments := map[string]Assignment{}
	maps.Copy(assignments, l.homes.Assignments)
	l.homes.Assignments = assignments
	l.homes.Recoveries = slices.Clone(l.homes.Recoveries)
	for i, r := range l.homes.Recoveries {
		l.homes.Recoveries[i].Awaited = maps.Clone(r.Awaited)
	}
	l.homes.Version.Index = l.entry.Index
}

func (l *Ledger) newID() int64 { return l.createdAt + int64(l.entry.Index) }

func (l *Ledger) assignment(id int64) (home string, _ Assignment) {
	for home, a := range l.homes.Assignments {
		if a.ID == id {
			return home, a
		}
	}
	return "", Assignment{}
}

func (l *Ledger) assign(c Assign) {
	keys := l.homes.Agreed.KeysOf(c.Home)
	_, isAssigned := l.homes.Assignments[c.Home]
	if isAssigned || len(keys) == 0 || len(l.awaited) > 0 || l.homes.Obstacle(keys) != "" {
		return
	}
	a := Assignment{ID: l.newID(), Scope: Scope{Keys: keys}, Node: c.Node}
	l.homes.Assignments[c.Home] = a
	l.offers[a.ID] = new(l.export(keys.Contains))
	for key := range l.queues {
		if keys.Contains(key) {
			l.removeClaims(key, func(Claim) bool { return true })
		}
	}
}

func (l *Ledger) accept(c Accept) {
	home, a := l.assignment(c.ID)
	if home == "" || (a.Ledger != 0 && a.Ledger != c.Ledger) {
		return
	}
	a.Ledger = c.Ledger
	a.Node = c.Node
	a.Token = max(a.Token, c.Token)
	l.homes.Assignments[home] = a
	delete(l.offers, a.ID)
}

func (l *Ledger) takeBack(c Return) {
	home, a := l.assignment(c.ID)
	if home == "" {
		return
	}
	delete(l.homes.Assignments, home)
	l.merge(c.Transfer)
	l.addBarriers(c.Transfer.Barriers, Scope{Keys: a.Keys}, nil)
	delete(l.offers, a.ID)
}

// withdrawOffers ends the assignments that have not been accepted. Their homes ask again.
func (l *Ledger) withdrawOffers() {
	if len(l.offers) == 0 {
		return
	}
	l.beginHomesChange()
	for _, id := range slices.Sorted(maps.Keys(l.offers)) {
		l.takeBack(Return{ID: id, Transfer: *l.offers[id]})
	}
}
