package safedelete

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"satchel/internal/model/constraint"
)

// link is a foreign key, merged from all the databases that declare it.
type link struct {
	parent, child target
	// parentIn and childIn are set for an end that is a projection where the key is declared. Its columns then
	// have the projection's names, and parentFrom and childFrom say what they are in the tables.
	parentIn, childIn     projectionID
	parentFrom, childFrom []provenance
	// label is the child as its primary names it, which for a partition is the partitioned table.
	label, constraint string
	columns           []column
	referenced        []string
	declaredIn        []string
	// atPrimary is the key as the child's primary declares it, or nil. Only that declaration's ON DELETE and ON
	// UPDATE actions run.
	atPrimary *foreignKey
	// resetting is a declaration with ON DELETE SET NULL or SET DEFAULT, or nil. A replica's counts only if the
	// child's primary does not declare the key.
	resetting *foreignKey
	// localReferenced has the referenced columns that only the parent's replica has, and identity finds its rows there.
	localReferenced, identity []string
	// limitedTo has the projections of the parent that the child's primary gets, if it gets
	// nothing else of it and this link's keys may be none of theirs.
	limitedTo []source
	// echoes has a copy of this link for each weightier one between the same columns, which is that copy's leader. Rows
	// that a leader reaches go by the copy: they get the leader's outcome and are listed once, and each replica is waited for.
	echoes []*link
	leader *link
	// spared has the actions that clear some of the children first, and sparedKeys the keys of those. See spare.
	spared     []edit
	sparedKeys map[string]bool
}

// declaration is one database's answer about a table or, if in is set, a projection of it.
type declaration struct {
	database string
	in       source
	declarations
}

func (w *walker) askKeys(ctx context.Context, database string, request declareRequest) (declarations, error) {
	request.FollowsProjections = true
	return declareCall.ask(ctx, w.Service, database, request)
}

// linksTo asks a table's primary, and each database that gets any of it, what references it there.
// A leader comes before the links that echo it.
func (w *walker) linksTo(ctx context.Context, parent target) ([]*link, error) {
	if links, known := w.links[parent]; known {
		return links, nil
	}
	all, err := w.askEverywhere(ctx, parent)
	if err != nil {
		return nil, err
	}
	var links []*link
	for _, d := range all {
		for _, key := range d.Keys {
			found, err := w.linksOf(ctx, parent, d, &key)
			if err != nil {
				return nil, err
			}
			links = merge(links, found, d.database, &key)
		}
	}
	for _, l := range links {
		l.limitTo(all[0].declarations)
	}
	addEchoes(links)
	w.links[parent] = links
	return links, nil
}

// askEverywhere returns the primary's answer first.
func (w *walker) askEverywhere(ctx context.Context, parent target) ([]declaration, error) {
	primary, err := w.askKeys(ctx, parent.Database, declareRequest{target: parent})
	if err != nil {
		return nil, err
	}
	all := []declaration{{database: parent.Database, declarations: primary}}
	for _, replica := range primary.Replicas {
		all = append(all, declaration{database: replica})
	}
	for _, p := range primary.Projections {
		all = append(all, declaration{database: p.Replica, in: p})
	}
	group, ctx := errgroup.WithContext(ctx)
	for i := 1; i < len(all); i++ {
		d := &all[i]
		request := declareRequest{target: parent}
		if d.in.isSet() {
			request.Table = d.in.Table
			request.Projected = true
		}
		group.Go(func() (err error) {
			d.declarations, err = w.askKeys(ctx, d.database, request)
			return err
		})
	}
	return all, group.Wait()
}

// linksOf returns a link for each table that has rows of a key's child.
func (w *walker) linksOf(ctx context.Context, parent target, d declaration, key *foreignKey) (links []*link, err error) {
	if len(key.LocalReferenced) > 0 && len(d.Identity) == 0 {
		return nil, fmt.Errorf("foreign key %s in %q references a local column of %s, which has no key to find its rows by; "+
			"add the table's key to the projection's columns", key.Name, d.database, d.in.Table)
	}
	homes := key.Homes
	var child source
	if key.Projected {
		primary := key.Homes[0].Database
		if child, err = sourceCall.ask(ctx, w.Service, primary, projectionID{d.database, key.Child}); err != nil {
			return nil, err
		}
		homes = nil
		for _, table := range child.Tables {
			homes = append(homes, target{Database: primary, Table: table})
		}
	}
	for _, home := range homes {
		links = append(links, &link{
			parent: parent, parentIn: d.in.projectionID, parentFrom: d.in.provenances(key.Referenced), referenced: key.Referenced,
			child: home, childIn: child.projectionID, childFrom: child.provenances(names(key.Columns)), columns: key.Columns,
			label: cmp.Or(child.From, key.Child), constraint: key.Name, localReferenced: key.LocalReferenced, identity: d.Identity,
		})
	}
	return links, nil
}

// provenances says where some columns come from. The zero source is a whole table.
func (s source) provenances(columns []string) []provenance {
	all := make([]provenance, len(columns))
	for i, name := range columns {
		from, isSent := s.Columns[name]
		switch {
		case isSent:
			all[i] = from
		case s.isSet():
			all[i] = provenance{Rule: -1, Output: s.Replica + " " + s.Table + " " + name}
		default:
			all[i] = provenance{Column: name}
		}
	}
	return all
}

// merge adds the links of one database's foreign key to those that are known.
func merge(links, found []*link, database string, key *foreignKey) []*link {
	for _, l := range found {
		i := slices.IndexFunc(links, func(o *link) bool {
			return o.joinsSameColumns(l) && o.parentIn == l.parentIn && o.childIn == l.childIn
		})
		if i < 0 {
			i = len(links)
			links = append(links, l)
		}
		links[i].declare(database, key)
	}
	return links
}

func (l *link) joinsSameColumns(other *link) bool {
	return l.child == other.child && slices.Equal(l.parentFrom, other.parentFrom) && slices.Equal(l.childFrom, other.childFrom)
}

// limitTo fills limitedTo from what the parent's primary has said.
func (l *link) limitTo(primary declarations) {
	database := l.child.Database
	if database == l.parent.Database || slices.Contains(primary.Replicas, database) || l.parentIn.Replica == database {
		return
	}
	l.limitedTo = slices.DeleteFunc(slices.Clone(primary.Projections), func(p source) bool { return p.Replica != database })
}

// addEchoes orders links by the weight that declare gives to declarations, and fills their echoes.
func addEchoes(links []*link) {
	rank := func(l *link) int {
		switch {
		case l.atPrimary != nil:
			return 0
		case l.resetting != nil:
			return 1
		default:
			return 2
		}
	}
	slices.SortStableFunc(links, func(a, b *link) int { return cmp.Compare(rank(a), rank(b)) })
	for i, l := range links {
		for _, leader := range links[:i] {
			if !leader.joinsSameColumns(l) {
				continue
			}
			echo := *l
			echo.leader = leader
			echo.label = leader.label
			echo.constraint = leader.constraint
			echo.atPrimary = leader.atPrimary
			echo.resetting = leader.resetting
			l.echoes = append(l.echoes, &echo)
		}
	}
}

func (l *link) declare(database string, key *foreignKey) {
	if !slices.Contains(l.declaredIn, database) {
		l.declaredIn = append(l.declaredIn, database)
	}
	if l.atPrimary != nil {
		return
	}
	var resetting *foreignKey
	if key.OnDelete.Resets() {
		resetting = key
	}
	if database == l.child.Database {
		l.atPrimary = key
		l.resetting = resetting
		l.constraint = key.Name
		l.columns = key.Columns
	} else {
		l.resetting = cmp.Or(l.resetting, resetting)
	}
}

// reset returns what an outcome sets in the child's table. A column that a projection computes has no name there.
func (l *link) reset(f outcome) (r reset) {
	if f == cleared {
		return reset{Sets: l.atPrimary.LocalColumns, To: constraint.SetNull}
	}
	if !f.resetsColumns() {
		return r
	}
	r.To = l.resetting.OnDelete
	for i, c := range l.resetting.Columns {
		if len(l.resetting.Sets) == 0 || slices.Contains(l.resetting.Sets, c.Name) {
			r.Sets = append(r.Sets, l.childFrom[i].Column)
		}
	}
	return r
}

// writtenNames returns the child's columns as its primary names them, where it has a name for them.
func (l *link) writtenNames() []string {
	written := names(l.columns)
	for i, from := range l.childFrom {
		written[i] = cmp.Or(from.Column, written[i])
	}
	return written
}

// selection is the children that have some keys, where they are written.
func (l *link) selection(keys [][]string) selection {
	return selection{Table: l.child.Table, Columns: l.columns, Keys: keys, Through: l.childIn, Unless: l.spared}
}

// atReplica is the same rows in another database that declares the link.
func (l *link) atReplica(keys [][]string) selection {
	return selection{Table: cmp.Or(l.childIn.Table, l.child.Table), Columns: l.columns, Keys: keys}
}

func names(columns []column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}
