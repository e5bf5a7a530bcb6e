package applier

// parentsFirst orders a copy's tables so that each follows those that it references at the
// origin, as far as circles allow. Replica triggers then see the rows in an order that the
// keys of their own tables are likely to accept.
func parentsFirst(loads []*loading) (ordered []*loading) {
	waiting := map[uint32]*loading{}
	for _, l := range loads {
		waiting[l.Table.OID] = l
	}
	var place func(oid uint32)
	place = func(oid uint32) {
		l := waiting[oid]
		if l == nil {
			return
		}
		delete(waiting, oid)
		for _, key := range l.Table.ForeignKeys {
			place(key.Parent)
		}
		ordered = append(ordered, l)
	}
	for _, l := range loads {
		place(l.Table.OID)
	}
	return ordered
}
