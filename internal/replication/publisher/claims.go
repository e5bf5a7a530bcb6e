package publisher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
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
	// names has the tables that the guest has, or says it has. It hears when they end.
	names map[uint32]placement.Table
	// described has the versions of tables that are about to be sent, and are not in the grant yet.
	described map[uint32]uint64
}

// provenTables returns the claimed tables whose rows a guest gets from a position on. Each flows today,
// and either has not been described since that position, or had been sent by then.
func provenTables(sub wire.Subscription, flowing []wire.ReplicaTable, given grant) map[uint32]bool {
	claimed := setOf(oids(sub.Tables))
	proven := map[uint32]bool{}
	for _, t := range flowing {
		first, wasSent := given.Tables[t.OID]
		if claimed[t.OID] && (t.Version <= sub.At.LSN || wasSent && first <= sub.At.LSN) {
			proven[t.OID] = true
		}
	}
	return proven
}

func namesOf(tables []wire.ReplicaTable) map[uint32]placement.Table {
	names := make(map[uint32]placement.Table, len(tables))
	for _, t := range tables {
		names[t.OID] = t.Table
	}
	return names
}

// vetTables replaces a guest's claims in the filter by what the origin knows.
func (s *sender) vetTables(ctx context.Context, sub wire.Subscription) error {
	flowing, err := s.listTables(ctx, s.DB)
	if err != nil {
		return err
	}
	s.filter.tables = provenTables(sub, flowing, s.grants.get(s.Replica))
	s.filter.guest = &guestView{mayName: s.mayName, names: namesOf(sub.Tables), described: map[uint32]uint64{}}
	return nil
}

func (r *subscription) mayName(t placement.Table) bool {
	return len(t.Path) > 0 && r.originRules.Flows(r.Name, r.Replica, t)
}

// disguised returns a tombstone for a guest. A table whose name is outside its rules gets a made-up one, in
// the schema where the guest has it, so that its old name is free for another table.
func disguised(e catalog.Entry, known placement.Table, mayName func(placement.Table) bool) catalog.Entry {
	if mayName(e.Table.Table) {
		return e
	}
	schema, _, _ := strings.Cut(known.Path[0], ".")
	name := fmt.Sprintf("satchel_left_%d", e.Table.OID)
	e.Table = catalog.Table{OID: e.Table.OID, Schema: schema, Name: name, Table: placement.Named(schema + "." + name)}
	return e
}

// vetManifest takes other tables' names out of a guest's manifest, and adds its tables to the grant.
func (r *subscription) vetManifest(m *wire.Manifest, request wire.CopyRequest) error {
	names := namesOf(request.Tables)
	var ended []catalog.Entry
	for _, e := range m.Ended {
		known, isClaimed := names[e.Table.OID]
		if !isClaimed {
			ended = append(ended, goneEntry(e))
		} else if r.mayName(known) {
			ended = append(ended, disguised(e, known, r.mayName))
		}
	}
	m.Ended = ended
	versions := map[uint32]uint64{}
	for _, t := range m.Tables {
		versions[t.Table.OID] = t.Version
	}
	return r.grants.add(r.Replica, versions)
}

// onlyAmong returns the OIDs that are in both lists, once each.
func onlyAmong(list, allowed []uint32) []uint32 {
	isListed := setOf(list)
	return slices.DeleteFunc(slices.Clone(allowed), func(oid uint32) bool { return !isListed[oid] })
}
