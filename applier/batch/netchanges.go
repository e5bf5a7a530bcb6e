package batch

import (
	"cmp"
	"encoding/binary"
	"slices"

	"satchel/applier/table"
	"satchel/internal/model/change"
)

// netChanges is one table's compacted changes.
type netChanges struct {
	table *table.Target
	// index leads from an encoded identity to its place in rows.
	index map[string]int
	rows  []netRow
	// inserts are not in the index yet. Most never need to be.
	inserts []change.Row
}

// netRow is the net effect on one key, or on one distinct row of a keyless table.
type netRow struct {
	// deleted is set if the row that was there must be deleted.
	deleted change.Row
	// row is what is there in the end, and isNew says whether it is inserted or updated.
	row   change.Row
	isNew bool
	// balance counts a keyless row's inserts less its deletes.
	balance int
	// updatedFrom has the stored rows that updates have turned into this keyless row.
	updatedFrom []change.Row
	// sortKey orders rows roughly as an index would, so that each page is visited once.
	sortKey uint64
}

// sortKey is a key's value if that is a number, and otherwise its first bytes.
func sortKey(text []byte) uint64 {
	var number uint64
	for _, char := range text {
		if char < '0' || char > '9' {
			var prefix [8]byte
			copy(prefix[:], text)
			return binary.BigEndian.Uint64(prefix[:])
		}
		number = 10*number + uint64(char-'0')
	}
	return number
}

func (c *compactor) netOf(t *table.Target) *netChanges {
	if net := c.net[t]; net != nil {
		return net
	}
	if c.net == nil {
		c.net = map[*table.Target]*netChanges{}
	}
	net := &netChanges{table: t}
	c.net[t] = net
	c.used = append(c.used, net)
	return net
}

// netRowOf finds or makes the net change for a row's identity.
func (c *compactor) netRowOf(net *netChanges, row change.Row) *netRow {
	c.key = net.table.AppendIdentity(c.key[:0], row)
	if i, found := net.index[string(c.key)]; found {
		return &net.rows[i]
	}
	if net.index == nil {
		net.index = map[string]int{}
	}
	var added netRow
	if !net.table.Keyless {
		added.sortKey = sortKey(row[net.table.Identity[0].Place].Text)
	}
	net.index[string(c.key)] = len(net.rows)
	net.rows = append(net.rows, added)
	c.size += len(c.key)
	return &net.rows[len(net.rows)-1]
}

// compact merges a change that keeps its row's identity with the earlier ones.
func (c *compactor) compact(net *netChanges, kind change.Kind, old, row change.Row) {
	if kind == change.Insert {
		net.inserts = append(net.inserts, row)
		return
	}
	c.indexInserts(net)
	merged := c.netRowOf(net, old)
	switch {
	case net.table.Keyless:
		stored := merged.takeUpdated(old)
		merged = c.netRowOf(net, stored)
		merged.row = stored
		merged.balance--
	case kind == change.Delete:
		if !merged.isNew {
			merged.deleted = old
		}
		merged.row = nil
		merged.isNew = false
	default:
		for i, earlier := range merged.row {
			if row[i].State == change.Unchanged {
				row[i] = earlier
			}
		}
		merged.row = row
	}
}

// takeUpdated returns what one keyless row with the given values is stored as, before any write.
func (r *netRow) takeUpdated(current change.Row) (stored change.Row) {
	last := len(r.updatedFrom) - 1
	if last < 0 {
		return current
	}
	stored = r.updatedFrom[last]
	r.updatedFrom = r.updatedFrom[:last]
	return stored
}

// compactKeylessUpdate merges an update with the earlier changes, in a table whose stored rows must be updated in place.
func (c *compactor) compactKeylessUpdate(net *netChanges, old, row change.Row) {
	c.indexInserts(net)
	before := c.netRowOf(net, old)
	if before.balance > 0 { // the row is not stored yet
		before.balance--
		net.inserts = append(net.inserts, row)
		return
	}
	stored := before.takeUpdated(old)
	after := c.netRowOf(net, row)
	after.row = row
	after.updatedFrom = append(after.updatedFrom, stored)
}

func (c *compactor) indexInserts(net *netChanges) {
	for _, row := range net.inserts {
		merged := c.netRowOf(net, row)
		merged.row = row
		merged.isNew = true
		merged.balance++
	}
	net.inserts = net.inserts[:0]
}

// flush turns a table's net changes, if it has any, into writes. Deletes go first and
// inserts last, so that a unique value is freed before it is taken.
func (c *compactor) flush(net *netChanges) {
	if net == nil {
		return
	}
	t := net.table
	deletes := Write{Table: t, Kind: change.Delete}
	inserts := Write{Table: t, Kind: change.Insert}
	keylessUpdates := Write{Table: t, Kind: change.Update, ChangesIdentity: true}
	var updates []Write
	slices.SortFunc(net.rows, func(a, b netRow) int { return cmp.Compare(a.sortKey, b.sortKey) })
	for _, merged := range net.rows {
		if merged.deleted != nil {
			deletes.Old = append(deletes.Old, merged.deleted)
		}
		switch {
		case t.Keyless:
			deletes.Old = appendCopies(deletes.Old, merged.row, -merged.balance)
			inserts.New = appendCopies(inserts.New, merged.row, merged.balance)
			keylessUpdates.Old = append(keylessUpdates.Old, merged.updatedFrom...)
			keylessUpdates.New = appendCopies(keylessUpdates.New, merged.row, len(merged.updatedFrom))
		case merged.isNew:
			inserts.New = append(inserts.New, merged.row)
		case merged.row != nil:
			updates = addUpdate(updates, t, merged.row)
		}
	}
	inserts.New = append(inserts.New, net.inserts...)
	if len(deletes.Old) > 0 {
		c.writes = append(c.writes, deletes)
	}
	if len(keylessUpdates.Old) > 0 {
		c.writes = append(c.writes, keylessUpdates)
	}
	c.writes = append(c.writes, updates...)
	if len(inserts.New) > 0 {
		c.writes = append(c.writes, inserts)
	}
	*net = netChanges{table: t}
}

// appendCopies appends nothing for a count below 1.
func appendCopies(rows []change.Row, row change.Row, count int) []change.Row {
	for range count {
		rows = append(rows, row)
	}
	return rows
}

// addUpdate puts a row with those that leave the same columns unchanged.
func addUpdate(updates []Write, t *table.Target, row change.Row) []Write {
	bothOrNeither := func(a, b change.Value) bool { return (a.State == change.Unchanged) == (b.State == change.Unchanged) }
	i := slices.IndexFunc(updates, func(w Write) bool { return slices.EqualFunc(w.New[0], row, bothOrNeither) })
	if i < 0 {
		i = len(updates)
		updates = append(updates, Write{Table: t, Kind: change.Update})
	}
	updates[i].New = append(updates[i].New, row)
	updates[i].Old = updates[i].New
	return updates
}

func (c *compactor) flushAll() {
	for _, net := range c.used {
		c.flush(net)
	}
	clear(c.net)
	c.used = c.used[:0]
}
