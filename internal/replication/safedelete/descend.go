package safedelete

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// lostKey is a key that rows of one group give up, as a link sees it.
type lostKey struct {
	from *keyGroup
	key  []string
	// rekeyedColumns is empty if the parent goes, and otherwise has the referenced columns that change.
	rekeyedColumns []string
}

func joinKey(key []string) string { return strings.Join(key, "\x00") }

// descend queues what references the rows of a row set.
func (w *walker) descend(ctx context.Context, b *rowSet) error {
	if !b.outcome.changes() {
		return nil
	}
	links, err := w.linksTo(ctx, b.link.child)
	if err != nil {
		return err
	}
	// Only its primary knows what a reset does to a projection.
	links = slices.DeleteFunc(slices.Clone(links), func(l *link) bool {
		return b.outcome != deleted && !l.parentIn.isSet() && len(common(l.referenced, b.changed.Sets)) == 0
	})
	views, err := w.readParents(ctx, b, links)
	if err != nil {
		return err
	}
	for _, l := range links {
		parents, err := w.addLocalValues(ctx, l, views[l.parentIn])
		if err != nil {
			return err
		}
		lost, err := w.withhold(ctx, b, l, parents.lostKeys(b, l.referenced))
		if err != nil {
			return err
		}
		w.queue(b, l, lost)
	}
	return nil
}

func common(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(name string) bool { return !slices.Contains(b, name) })
}

// view is some columns of a row set's rows, in their table or in one projection of it.
type view struct {
	in      projectionID
	columns []string
	rows    []match
}

// readParents reads the columns that some links reference, in each projection that they are declared on.
func (w *walker) readParents(ctx context.Context, b *rowSet, links []*link) (map[projectionID]view, error) {
	wanted := map[projectionID][]string{}
	for _, l := range links {
		sent := slices.DeleteFunc(slices.Clone(l.referenced), func(name string) bool { return slices.Contains(l.localReferenced, name) })
		if len(l.localReferenced) > 0 {
			sent = union(sent, l.identity)
		}
		wanted[l.parentIn] = union(wanted[l.parentIn], sent)
	}
	views := map[projectionID]view{}
	most := 0
	for in, columns := range wanted {
		v, err := w.readView(ctx, b, in, columns)
		if err != nil {
			return nil, err
		}
		views[in] = v
		most = max(most, len(v.rows))
	}
	if b.link.leader == nil {
		w.followed += most
	}
	if max(w.followed, most) > maxRows {
		return nil, fmt.Errorf("the delete reaches more than %d rows that others may reference, the last in %s; delete those in parts first", maxRows, b.link.label)
	}
	return views, nil
}

func (w *walker) readView(ctx context.Context, b *rowSet, in projectionID, columns []string) (view, error) {
	request := findRequest{selection: b.link.selection(b.asPart().keys), Wanted: columns, WantedIn: in}
	if in.isSet() {
		request.Foresee = b.changed
	}
	rows, err := findCall.ask(ctx, w.Service, b.link.child.Database, request)
	return view{in, columns, rows}, err
}

// key returns a row's values in some columns, or nil if one is NULL, which nothing references.
func (v view) key(row match, columns []string) (key []string) {
	for _, name := range columns {
		value := row.Values[slices.Index(v.columns, name)]
		if value == nil {
			return nil
		}
		key = append(key, *value)
	}
	return key
}

// lostKeys returns the values of some columns that the row set's outcome takes away.
// To a projection's replica, a row that leaves the filter is deleted.
func (v view) lostKeys(b *rowSet, columns []string) (lost []lostKey) {
	for _, row := range v.rows {
		k := lostKey{from: b.groups[row.Key], key: v.key(row, columns)}
		goes := b.outcome == deleted || row.Leaves
		if !goes && v.in.isSet() {
			k.rekeyedColumns = common(columns, row.Changed)
		} else if !goes {
			k.rekeyedColumns = common(columns, b.changed.Sets)
		}
		if k.key != nil && (goes || len(k.rekeyedColumns) > 0) {
			lost = append(lost, k)
		}
	}
	return lost
}

// addLocalValues adds the local columns that a link references, which it reads at the projection's replica.
func (w *walker) addLocalValues(ctx context.Context, l *link, v view) (view, error) {
	if len(l.localReferenced) == 0 || len(v.rows) == 0 {
		return v, nil
	}
	request := findRequest{selection: selection{Table: v.in.Table}, Wanted: l.localReferenced}
	for _, name := range l.identity {
		request.Columns = append(request.Columns, column{Name: name})
	}
	for _, row := range v.rows {
		request.Keys = append(request.Keys, v.key(row, l.identity))
	}
	found, err := findCall.ask(ctx, w.Service, v.in.Replica, request)
	whole := view{in: v.in, columns: slices.Concat(v.columns, l.localReferenced)}
	for _, m := range found {
		row := v.rows[m.Key]
		row.Values = slices.Concat(row.Values, m.Values)
		whole.rows = append(whole.rows, row)
	}
	return whole, err
}

// withhold leaves out the keys that the child's primary must not learn, as it gets only projections of the parent. It
// may be asked about those that it gets, and those that it has written: the children's replicas tell which these are.
func (w *walker) withhold(ctx context.Context, b *rowSet, l *link, lost []lostKey) ([]lostKey, error) {
	if len(l.limitedTo) == 0 || len(lost) == 0 {
		return lost, nil
	}
	isKnown := map[string]bool{}
	for _, p := range l.limitedTo {
		columns := p.columnsFrom(l.parentFrom)
		if columns == nil {
			continue
		}
		v, err := w.readView(ctx, b, p.projectionID, columns)
		if err != nil {
			return nil, err
		}
		for _, row := range v.rows {
			isKnown[joinKey(v.key(row, columns))] = true
		}
	}
	var keys [][]string
	for _, k := range lost {
		keys = append(keys, k.key)
	}
	for _, database := range l.declaredIn {
		found, err := findCall.ask(ctx, w.Service, database, findRequest{selection: l.atReplica(keys)})
		if err != nil {
			return nil, err
		}
		for _, m := range found {
			isKnown[joinKey(keys[m.Key])] = true
		}
	}
	return slices.DeleteFunc(lost, func(k lostKey) bool { return !isKnown[joinKey(k.key)] }), nil
}

// columnsFrom returns the projection's names for some columns, or nil if it lacks one.
func (s source) columnsFrom(wanted []provenance) (columns []string) {
	all := slices.Sorted(maps.Keys(s.Columns))
	for _, from := range wanted {
		i := slices.IndexFunc(all, func(name string) bool { return s.Columns[name] == from })
		if i < 0 {
			return nil
		}
		columns = append(columns, all[i])
	}
	return columns
}

// queue adds row sets for the keys that have not been through a link yet.
func (w *walker) queue(parentSet *rowSet, l *link, lost []lostKey) {
	first := len(w.rowSets)
	for _, k := range lost {
		id := keyGroupID{l, len(k.rekeyedColumns) > 0, joinKey(k.key)}
		isLed := func(echo *link) bool { return w.seen[keyGroupID{echo.leader, id.rekeyed, id.key}] != nil }
		if i := slices.IndexFunc(l.echoes, isLed); i >= 0 {
			id.link = l.echoes[i]
		}
		if w.seen[id] == nil {
			b := w.rowSetFor(id, parentSet, first)
			b.rekeyedColumns = union(b.rekeyedColumns, k.rekeyedColumns)
			w.seen[id] = &keyGroup{rowSet: b, key: k.key}
			b.groups = append(b.groups, w.seen[id])
		}
		k.from.children = append(k.from.children, w.seen[id])
	}
}

// rowSetFor returns the row set for a new key group. It adds one unless there is one from the index first on.
func (w *walker) rowSetFor(id keyGroupID, parentSet *rowSet, first int) *rowSet {
	for _, b := range w.rowSets[first:] {
		if b.link == id.link && b.rekeyed == id.rekeyed {
			return b
		}
	}
	b := &rowSet{
		link:       id.link,
		parent:     parentSet,
		rekeyed:    id.rekeyed,
		sameCommit: parentSet.sameCommit && id.link.child.Database == id.link.parent.Database,
	}
	w.rowSets = append(w.rowSets, b)
	return b
}
