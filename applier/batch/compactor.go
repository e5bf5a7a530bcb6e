package batch

import (
	"bytes"
	"slices"

	"satchel/applier/table"
	"satchel/internal/model/change"
)

// compactor gathers changes, and turns them into as few writes as their order allows.
type compactor struct {
	// order is the most that any table's changes may be rearranged.
	order Order
	// sequential has the tables that keep their order in any case, by the origin's OIDs.
	sequential map[uint32]bool

	writes []Write
	// net has the compacted changes that are not among the writes yet, and used has the same in order of first use.
	net  map[*table.Target]*netChanges
	used []*netChanges
	last *table.Target
	// produced has the identities of the last write's new rows, if that updates a keyless table.
	produced map[string]bool
	// size estimates the memory of all that.
	size int
	key  []byte
}

// add takes one change. It keeps the rows, and may fill in their unchanged values.
func (c *compactor) add(t *table.Target, kind change.Kind, old, row change.Row) {
	const rowOverhead, valueOverhead = 120, 32
	c.size += rowOverhead + valueOverhead*(len(old)+len(row))
	if c.last != nil && c.last != t && (t.NeedsRowOrder || c.last.NeedsRowOrder) {
		c.flushAll()
	}
	c.last = t
	if kind == change.Truncate {
		c.flush(c.net[t])
		c.writes = append(c.writes, Write{Table: t, Kind: kind})
		return
	}
	changesIdentity := false
	if kind == change.Update && len(old) == 0 {
		old = row
	} else if kind == change.Update {
		fillUnchanged(t, row, old)
		changesIdentity = t.Keyless || !sameIdentity(t, old, row)
	}
	order := c.orderOf(t)
	// Such an update takes a statement of its own.
	isIrregular := t.Keyless && kind == change.Update && (hasUnchanged(row) || t.ChangesAlwaysColumn(old, row))
	switch {
	case order != Compacted:
		c.addInOrder(Write{Table: t, Kind: kind, ChangesIdentity: changesIdentity, Alone: order == OneByOne || isIrregular}, old, row)
	case !changesIdentity:
		c.compact(c.netOf(t), kind, old, row)
	case !hasUnchanged(row) && !t.NeedsUpdateInPlace:
		c.compact(c.netOf(t), change.Delete, old, nil)
		c.compact(c.netOf(t), change.Insert, nil, row)
	case t.Keyless && !isIrregular:
		c.compactKeylessUpdate(c.netOf(t), old, row)
	default: // only the stored row has the missing values, so it must be updated, not made anew
		c.flush(c.netOf(t))
		c.addInOrder(Write{Table: t, Kind: kind, ChangesIdentity: true, Alone: isIrregular}, old, row)
	}
}

func (c *compactor) orderOf(t *table.Target) Order {
	switch {
	case t.NeedsRowOrder || t.HasOtherUnique && c.sequential[t.OID()]:
		return max(c.order, Sequential)
	case t.Keyless && c.order == OneByOne && !t.HasOtherUnique:
		return Sequential // each statement would read the whole table, and there is no key to name
	default:
		return c.order
	}
}

// fillUnchanged takes the values that an update left out from its old row, where that has them.
func fillUnchanged(t *table.Target, row, old change.Row) {
	columns := t.Identity
	if t.Replica.Table.Full {
		columns = t.Columns
	}
	for _, c := range columns {
		if row[c.Place].State == change.Unchanged {
			row[c.Place] = old[c.Place]
		}
	}
}

func sameIdentity(t *table.Target, a, b change.Row) bool {
	return !slices.ContainsFunc(t.Identity, func(c table.Column) bool { return !bytes.Equal(a[c.Place].Text, b[c.Place].Text) })
}

func hasUnchanged(row change.Row) bool {
	return slices.ContainsFunc(row, func(v change.Value) bool { return v.State == change.Unchanged })
}

// addInOrder adds a change to the last write if one statement can do both, and otherwise to next, which has no rows yet.
func (c *compactor) addInOrder(next Write, old, row change.Row) {
	if len(c.writes) > 0 && isMove(c.lastWrite(), &next) {
		c.markLastDeleteAsMove()
	}
	if len(c.writes) == 0 || !c.canJoin(&next, old) {
		c.writes = append(c.writes, next)
		c.produced = nil
	}
	w := c.lastWrite()
	if w.Kind != change.Insert {
		w.Old = append(w.Old, old)
	}
	if w.Kind != change.Delete {
		w.New = append(w.New, row)
	}
	if w.Kind == change.Update && w.Table.Keyless {
		c.noteProduced(w.Table, row)
	}
}

func (c *compactor) noteProduced(t *table.Target, row change.Row) {
	if c.produced == nil {
		c.produced = map[string]bool{}
	}
	c.key = t.AppendIdentity(c.key[:0], row)
	c.produced[string(c.key)] = true
	c.size += len(c.key)
}

func (c *compactor) lastWrite() *Write { return &c.writes[len(c.writes)-1] }

// isMove reports whether two writes look as the log shows an update that moves a row to another partition.
func isMove(last, next *Write) bool {
	return last.Kind == change.Delete && next.Kind == change.Insert && last.Table != next.Table && last.Table.Root == next.Table.Root
}

// canJoin reports whether the last write's statement can make the next change too.
func (c *compactor) canJoin(next *Write, old change.Row) bool {
	last := c.lastWrite()
	t := next.Table
	if last.Table != t || last.Kind != next.Kind || last.Alone || next.Alone {
		return false
	}
	if next.Kind != change.Update {
		return true
	}
	// Updates are joined only to spare a keyless table a scan for each. One statement
	// does not see its own new rows, and may take unique values in any order.
	if !t.Keyless || t.HasOtherUnique || len(t.Exclusions) > 0 {
		return false
	}
	c.key = t.AppendIdentity(c.key[:0], old)
	return !c.produced[string(c.key)]
}

// markLastDeleteAsMove gives the last deleted row a write of its own.
func (c *compactor) markLastDeleteAsMove() {
	w := c.lastWrite()
	if others := len(w.Old) - 1; others > 0 {
		moved := Write{Table: w.Table, Kind: w.Kind, Old: w.Old[others:]}
		w.Old = w.Old[:others]
		c.writes = append(c.writes, moved)
	}
	c.lastWrite().MayBeMove = true
}

// take returns all that has been added, as writes in the order to run them.
func (c *compactor) take() []Write {
	c.flushAll()
	writes := c.writes
	c.writes = nil
	c.produced = nil
	c.size = 0
	for i, w := range writes {
		writes[i].New = w.Table.Readable(w.New)
	}
	return writes
}
