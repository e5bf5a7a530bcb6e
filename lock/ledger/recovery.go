package ledger

import "slices"

// Recovery holds back keys that were revoked from a home, until each database has said what it holds and wrote.
type Recovery struct {
	ID   int64  `json:"id"`
	Home string `json:"home"`
	Scope
	// Only narrows the scope to one key.
	Only *string `json:"only,omitempty"`
	// Awaited has the nodes of each database that has yet to confirm.
	Awaited map[string][]string `json:"awaited"`
	// Confirmed lists the databases that have, and Silent the nodes that are not waited for.
	Confirmed []string `json:"confirmed,omitempty"`
	Silent    []string `json:"silent,omitempty"`
}

// Contains reports whether the recovery holds a key back.
func (r Recovery) Contains(key string) bool {
	return r.Scope.Contains(key) && (r.Only == nil || *r.Only == key)
}

// RecoveryOf returns the recovery that holds a key back.
func (h Homes) RecoveryOf(key string) (_ Recovery, found bool) {
	for _, r := range h.Recoveries {
		if r.Contains(key) {
			return r, true
		}
	}
	return Recovery{}, false
}

// Revoke takes an assignment's keys, or only one, without a word from its home.
type Revoke struct {
	ID   int64   `json:"id"`
	Only *string `json:"only,omitempty"`
	// Known has the nodes of each database, and Silent those that are not to be waited for.
	Known  map[string][]string `json:"known"`
	Silent []string            `json:"silent,omitempty"`
}

// Confirm is a database's answer to a recovery.
type Confirm struct {
	ID       int64  `json:"id"`
	Database string `json:"database"`
	Node     string `json:"node"`
	// Transfer has the database's holders, and a position after all that earlier ones wrote.
	// It is nil if the node's file no longer lists the database.
	Transfer *Transfer `json:"transfer,omitempty"`
	// Known is as in Revoke. Gossip tells nobody of a node that is away, so each sender may know of others.
	Known map[string][]string `json:"known"`
}

func (l *Ledger) revoke(c Revoke) {
	home, a := l.assignment(c.ID)
	if home == "" || (c.Only != nil && !a.Contains(*c.Only)) {
		return
	}
	if offer := l.offers[a.ID]; offer != nil {
		l.takeBack(Return{ID: a.ID, Transfer: *offer}) // the home has granted nothing
		return
	}
	// A home's tokens start from its clock whenever its server does.
	l.raiseTokens(max(a.Token, l.entry.Time.UnixMicro()))
	r := Recovery{ID: l.newID(), Home: home, Scope: a.Scope, Only: c.Only, Awaited: map[string][]string{}, Silent: c.Silent}
	r.await(c.Known)
	l.homes.Recoveries = append(l.homes.Recoveries, r)
	if c.Only == nil {
		delete(l.homes.Assignments, home)
		return
	}
	a.Broken = append(slices.Clone(a.Broken), *c.Only)
	l.homes.Assignments[home] = a
}

func (l *Ledger) confirm(c Confirm) {
	i := slices.IndexFunc(l.homes.Recoveries, func(r Recovery) bool { return r.ID == c.ID && r.Awaited[c.Database] != nil })
	if i < 0 {
		return
	}
	r := &l.homes.Recoveries[i]
	r.await(c.Known)
	if c.Transfer == nil {
		r.stopAwaiting(c.Database, c.Node)
		return
	}
	delete(r.Awaited, c.Database)
	r.Confirmed = append(slices.Clone(r.Confirmed), c.Database)
	l.merge(*c.Transfer)
	l.addBarriers(c.Transfer.Barriers, r.Scope, r.Only)
}

// await adds the nodes of databases that have not confirmed.
func (r *Recovery) await(known map[string][]string) {
	for database, nodes := range known {
		nodes = slices.DeleteFunc(slices.Concat(r.Awaited[database], nodes), func(node string) bool { return slices.Contains(r.Silent, node) })
		if len(nodes) > 0 && !slices.Contains(r.Confirmed, database) {
			slices.Sort(nodes)
			r.Awaited[database] = slices.Compact(nodes)
		}
	}
}

// stopAwaiting takes a node off those that may confirm for a database. A database that has none left is not awaited.
func (r *Recovery) stopAwaiting(database, node string) {
	r.Awaited[database] = slices.DeleteFunc(slices.Clone(r.Awaited[database]), func(name string) bool { return name == node })
	if len(r.Awaited[database]) == 0 {
		delete(r.Awaited, database)
	}
}

func (l *Ledger) excuse(key string) {
	for i, r := range l.homes.Recoveries {
		if r.Contains(key) {
			l.homes.Recoveries[i].Broken = append(slices.Clone(r.Broken), key)
		}
	}
}

// forgetInHomes keeps recoveries from waiting for a node.
func (l *Ledger) forgetInHomes(node string) {
	if len(l.homes.Recoveries) == 0 {
		return
	}
	l.beginHomesChange()
	for i := range l.homes.Recoveries {
		r := &l.homes.Recoveries[i]
		r.Silent = append(slices.Clone(r.Silent), node)
		for database := range r.Awaited {
			r.stopAwaiting(database, node)
		}
	}
	l.dropFinishedRecoveries()
}

func (l *Ledger) dropFinishedRecoveries() {
	l.homes.Recoveries = slices.DeleteFunc(l.homes.Recoveries, func(r Recovery) bool { return len(r.Awaited) == 0 })
}
