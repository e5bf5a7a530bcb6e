package publisher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
)

// The limits of the lists in a guest's messages.
const maxClaimedTables, maxClaimedDepth, maxClaimedName = 20000, 32, 300

// checkClaims refuses lists that no replica could have.
func checkClaims(request wire.CopyRequest) error {
	if max(len(request.Tables), len(request.Retired), len(request.Want), len(request.Values)) > maxClaimedTables || len(request.ID) > maxClaimedName {
		return tooMuch(fmt.Sprintf("a guest may name %d tables in a request", maxClaimedTables), "give it fewer tables")
	}
	if request.Moves != nil && len(request.Moves.Outside) > maxClaimedTables {
		return tooMuch(fmt.Sprintf("a guest may name %d tables in a request", maxClaimedTables), "give it fewer tables")
	}
	for _, t := range request.Tables {
		isLong := func(name string) bool { return len(name) > maxClaimedName }
		if len(t.Path) == 0 || len(t.Path) > maxClaimedDepth || slices.ContainsFunc(t.Path, isLong) {
			return errors.New("a guest named a table that cannot exist")
		}
	}
	return nil
}

// guestView is what a stream's filter knows of a guest, whose word on its tables counts for nothing.
type guestView struct {
	// mayName reports whether the guest may learn a table's name.
	mayName func(placement.Table) bool
	// names has the tables that the guest was given and still claims. It hears when they end.
	names map[uint32]placement.Table
	// described has the tables that are about to be sent, and are not in the grant yet.
	described []catalog.Entry
}

// grantedClaims returns the claimed tables that the guest was given, under the origin's names for them.
// Projections are left out, as openFeeds finds those by the origin's rules.
func grantedClaims(claimed []wire.ReplicaTable, given grant) (tables []wire.ReplicaTable) {
	seen := map[uint32]bool{}
	for _, t := range claimed {
		if granted, isGiven := given.Tables[t.OID]; isGiven && !granted.Projected && !seen[t.OID] {
			seen[t.OID] = true
			tables = append(tables, wire.ReplicaTable{OID: t.OID, Table: granted.Table})
		}
	}
	return tables
}

// provenTables returns those of a guest's tables whose rows it gets from a position on. Each had been sent by then,
// and is known to have flowed then or to flow today. If one is not, nothing tells until when it did, and ok is false.
func provenTables(held []wire.ReplicaTable, at change.Position, flowing []wire.ReplicaTable, given grant) (_ map[uint32]bool, ok bool) {
	flows := setOf(oids(flowing))
	proven := map[uint32]bool{}
	for _, t := range held {
		if given.Tables[t.OID].First > at.LSN {
			continue // its description is still to come
		}
		if !flows[t.OID] {
			return nil, false
		}
		proven[t.OID] = true
	}
	return proven, true
}

// vetTables tells the filter what the origin knows of a guest's tables. It fails with change.ErrGone if
// one has ended since the guest's position, so that a copy takes the guest past that.
func (s *sender) vetTables(ctx context.Context, held []wire.ReplicaTable, at change.Position) error {
	flowing, err := s.listTables(ctx, s.DB)
	if err != nil {
		return err
	}
	proven, ok := provenTables(held, at, append(flowing, s.copiedAt(at)...), s.grants.get(s.Replica))
	if !ok {
		return change.ErrGone
	}
	s.filter.tables = proven
	s.filter.guest = &guestView{mayName: s.mayName, names: map[uint32]placement.Table{}}
	for _, t := range held {
		s.filter.guest.names[t.OID] = t.Table
	}
	return nil
}

// copiedAt lists the tables of the replica's copy, if that was made at the position.
func (r *subscription) copiedAt(at change.Position) (tables []wire.ReplicaTable) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if job := r.copies[r.Replica]; job != nil && job.finished() && job.err == nil && job.Manifest.At == at {
		for _, t := range job.Manifest.Tables {
			tables = append(tables, wire.Holding(&t.Table, t.Version))
		}
	}
	return tables
}

func (r *subscription) mayName(t placement.Table) bool {
	return len(t.Path) > 0 && r.originRules.Flows(r.Name, r.Replica, t)
}

// leftSchema is one whose tables no wildcard matches; see satchel_private.is_shy.
const leftSchema = "satchel_left"

// disguised returns a tombstone for a guest. A table whose name is outside its rules gets a made-up one,
// so that its old name is free for another table.
func disguised(e catalog.Entry, known placement.Table, mayName func(placement.Table) bool) catalog.Entry {
	if mayName(e.Table.Table) {
		return e
	}
	_, oldName, _ := strings.Cut(known.Path[0], ".")
	name := fmt.Sprintf("%.13s_%d", oldName, e.Table.OID) // that fits 63 bytes in any script
	e.Table = catalog.Table{OID: e.Table.OID, Schema: leftSchema, Name: name, Table: placement.Named(leftSchema + "." + name)}
	e.Table.SkipWildcards = true
	return e
}

// vetManifest takes other tables' names out of a guest's manifest, and adds its tables to the grant.
func (r *subscription) vetManifest(m *wire.Manifest, request wire.CopyRequest) error {
	m.Ended = vetEnded(m.Ended, setOf(oids(request.Tables)), r.grants.get(r.Replica), r.mayName)
	var entries []catalog.Entry
	for _, t := range m.Tables {
		entries = append(entries, t.Entry)
	}
	return r.grants.add(r.Replica, entries)
}

// vetEnded returns the tombstones that a guest may have. It can claim any OID, also an index's. So beyond its
// grant, which may be a new one, it hears only of dropped tables that its rules covered.
func vetEnded(ended []catalog.Entry, claimed map[uint32]bool, given grant, mayName func(placement.Table) bool) (told []catalog.Entry) {
	for _, e := range ended {
		granted := given.Tables[e.Table.OID].Table
		switch {
		case !claimed[e.Table.OID]:
			told = append(told, goneEntry(e))
		case mayName(granted):
			told = append(told, disguised(e, granted, mayName))
		case e.Fate == catalog.Dropped && mayName(e.Table.Table):
			told = append(told, e)
		}
	}
	return told
}

// onlyAmong returns the OIDs that are in both lists, once each.
func onlyAmong(list, allowed []uint32) []uint32 {
	isListed := setOf(list)
	return slices.DeleteFunc(slices.Clone(allowed), func(oid uint32) bool { return !isListed[oid] })
}
