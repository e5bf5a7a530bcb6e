package safedelete

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"satchel/internal/admin/control"
	"satchel/internal/model/constraint"
	"satchel/internal/platform/wake"
)

const (
	// maxRows bounds the rows that one delete follows. Those of a table that nothing references are only counted.
	maxRows = 100_000
	// How long to wait for a replica to apply its primary's deletes: in the check, and after each step of a cascade.
	checkTimeout = 5 * time.Second
	stepTimeout  = 30 * time.Second
)

// walker follows foreign keys down from the rows to be deleted, one level at a time.
type walker struct {
	*Service
	// inTransaction is set if the caller has locked what the delete changes in its own database.
	inTransaction bool
	// enforced is set if the foreign keys of that database have already let the delete pass.
	enforced bool

	links   map[target][]*link
	rowSets []*rowSet
	seen    map[keyGroupID]*keyGroup
	// followed counts towards maxRows.
	followed int
}

// rowSet is the rows that reference one set of parent rows through one link.
type rowSet struct {
	link    *link
	groups  []*keyGroup
	outcome outcome
	// why explains a block whose reason is not simply that the key has no ON DELETE action.
	why string
	// root marks the rows that the user asked to delete.
	root bool
	// sameCommit marks the rows that the root's own transaction reaches, as they are in its database.
	sameCommit bool
	// rekeyed is set if the parents are not deleted, but have their referenced columns set.
	rekeyed bool
	// parent has the referenced rows. It is nil for a root.
	parent *rowSet
	// changed has the columns that are set in rows that stay, and changedTo says whether to NULL or to a default.
	changed   []string
	changedTo constraint.Action
}

// keyGroup is the rows of a rowSet that have the same key.
type keyGroup struct {
	*rowSet
	key  []string
	rows int64
	// children has the rows that reference these.
	children []*keyGroup
}

type keyGroupID struct {
	link    *link
	rekeyed bool
	key     string
}

func (s *Service) newWalker(table string, locations []location, key []control.Term) *walker {
	w := &walker{Service: s, links: map[target][]*link{}, seen: map[keyGroupID]*keyGroup{}}
	var columns []column
	var values []string
	for _, term := range key {
		columns = append(columns, column{Name: term.Column})
		values = append(values, term.Value)
	}
	for _, h := range locations {
		b := &rowSet{link: &link{parent: h.target, child: h.target, label: table, columns: columns}, root: true, sameCommit: true}
		b.groups = []*keyGroup{{rowSet: b, key: values}}
		w.rowSets = append(w.rowSets, b)
	}
	return w
}

// walk finds the rows that ON DELETE and ON UPDATE actions would reach. With cascade it also goes on
// through the rows that would block, as --cascade deletes those.
func (w *walker) walk(ctx context.Context, cascade bool) error {
	for i := 0; i < len(w.rowSets); i++ {
		b := w.rowSets[i]
		b.outcome = b.decide(cascade)
		if w.enforced && b.sameCommit && b.link.atPrimary != nil && b.outcome == blocks {
			b.outcome = untouched // the caller's transaction has removed them
			continue
		}
		if err := w.count(ctx, b); err != nil {
			return err
		}
		if b.asPart().rows == 0 {
			continue
		}
		if err := w.tryReset(ctx, b, cascade); err != nil {
			return err
		}
		b.noteChanges()
		if err := w.descend(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) count(ctx context.Context, b *rowSet) error {
	found, err := findCall.ask(ctx, w.Service, b.link.child.Database, findRequest{selection: b.link.selection(b.asPart().keys)})
	for _, m := range found {
		b.groups[m.Key].rows = m.Rows
	}
	return err
}

// tryReset finds out whether SET NULL or SET DEFAULT would succeed, by setting the columns and rolling
// back.
func (w *walker) tryReset(ctx context.Context, b *rowSet, cascade bool) error {
	if !b.outcome.resetsColumns() || w.inTransaction && b.sameCommit {
		return nil
	}
	result, err := changeCall.ask(ctx, w.Service, b.link.child.Database, changeRequest{Edits: []edit{b.asPart().edit()}, Trial: true})
	if result.Refusal != "" {
		b.outcome = blocks
		b.why = "its action fails: " + result.Refusal
		if cascade {
			b.outcome = deleted
		}
	}
	return err
}

// descend queues what references the rows of a row set.
func (w *walker) descend(ctx context.Context, b *rowSet) error {
	if !b.outcome.changes() {
		return nil
	}
	links, err := w.linksTo(ctx, b.link.child)
	if b.outcome != deleted {
		links = slices.DeleteFunc(slices.Clone(links), func(l *link) bool {
			return !slices.ContainsFunc(l.referenced, func(name string) bool { return slices.Contains(b.changed, name) })
		})
	}
	if err != nil || len(links) == 0 {
		return err
	}
	request := findRequest{selection: b.link.selection(b.asPart().keys)}
	for _, l := range links {
		request.Wanted = append(request.Wanted, l.referenced...)
	}
	request.Wanted = slices.Compact(slices.Sorted(slices.Values(request.Wanted)))
	parents, err := findCall.ask(ctx, w.Service, b.link.child.Database, request)
	w.followed += len(parents)
	if err != nil {
		return err
	}
	if w.followed > maxRows {
		return fmt.Errorf("the delete reaches more than %d rows that others may reference, the last in %s; delete those in parts first", maxRows, b.link.label)
	}
	for _, l := range links {
		w.queue(b, l, request.Wanted, parents)
	}
	return nil
}

// queue adds a row set for the keys that have not been through a link yet.
func (w *walker) queue(parentSet *rowSet, l *link, columns []string, parents []match) {
	b := &rowSet{
		link:       l,
		parent:     parentSet,
		rekeyed:    parentSet.outcome != deleted,
		sameCommit: parentSet.sameCommit && l.child.Database == l.parent.Database,
	}
	for _, parent := range parents {
		var key []string
		for _, name := range l.referenced {
			if value := parent.Values[slices.Index(columns, name)]; value != nil {
				key = append(key, *value)
			}
		}
		if len(key) < len(l.referenced) {
			continue // nothing references a NULL
		}
		id := keyGroupID{l, b.rekeyed, strings.Join(key, "\x00")}
		if w.seen[id] == nil {
			w.seen[id] = &keyGroup{rowSet: b, key: key}
			b.groups = append(b.groups, w.seen[id])
		}
		parentSet.groups[parent.Key].children = append(parentSet.groups[parent.Key].children, w.seen[id])
	}
	if len(b.groups) > 0 {
		w.rowSets = append(w.rowSets, b)
	}
}

// check lists the references, at every site, that a delete without --cascade would affect or be blocked by.
func (w *walker) check(ctx context.Context) ([]control.Reference, error) {
	if err := w.walk(ctx, false); err != nil {
		return nil, err
	}
	for _, b := range w.rowSets {
		if err := w.unblockDeleted(ctx, b); err != nil {
			return nil, err
		}
	}
	blockDeadlocks(w.rowSets)
	found := listReferences(w.rowSets)
	if slices.ContainsFunc(found, func(r control.Reference) bool { return r.Effect == control.Blocks }) {
		return found, nil
	}
	for _, b := range w.rowSets {
		var unused [][]string
		for _, group := range b.groups {
			if group.rows == 0 && b.outcome != untouched {
				unused = append(unused, group.key)
			}
		}
		if behind, err := w.awaitReplicas(ctx, b.link, unused, checkTimeout); err != nil || len(behind) > 0 {
			return append(found, behind...), err
		}
	}
	return found, nil
}

// unblockDeleted stops counting as blockers the rows that the delete removes through another link, such as
// a row that references itself.
func (w *walker) unblockDeleted(ctx context.Context, b *rowSet) error {
	whole := b.asPart()
	if b.outcome != blocks || whole.rows == 0 {
		return nil
	}
	request := findRequest{selection: b.link.selection(whole.keys)}
	for _, other := range collectParts(w.rowSets, func(o *rowSet) bool { return o.outcome == deleted && o.link.child == b.link.child }) {
		request.Except = append(request.Except, other.link.selection(other.keys))
	}
	if len(request.Except) == 0 {
		return nil
	}
	left, err := findCall.ask(ctx, w.Service, b.link.child.Database, request)
	if len(left) == 0 {
		b.outcome = deletedElsewhere
		return err
	}
	for _, group := range b.groups {
		group.rows = 0
	}
	for _, m := range left {
		b.groups[m.Key].rows = m.Rows
	}
	return nil
}

// awaitReplicas waits until no replica that declares the link has children with the keys, which
// their primary no longer has. After the timeout it returns the rows of a replica that is still behind.
func (s *Service) awaitReplicas(ctx context.Context, l *link, keys [][]string, timeout time.Duration) ([]control.Reference, error) {
	if len(keys) == 0 || l.child.Database == l.parent.Database {
		return nil, nil // one stream carries both tables, in order
	}
	deadline := time.Now().Add(timeout)
	for _, database := range l.declaredIn {
		if database == l.child.Database {
			continue
		}
		left, err := s.awaitNoRows(ctx, database, l.selection(keys), deadline)
		if err != nil {
			return nil, err
		}
		if len(left) == 0 {
			continue
		}
		r := control.Reference{
			Database:   database,
			Table:      l.label,
			Constraint: l.constraint,
			DeclaredIn: []string{database},
			Effect:     control.Blocks,
			Why:        fmt.Sprintf("this replica is behind its primary %q", l.child.Database),
		}
		for _, m := range left {
			r.Rows += m.Rows
		}
		return []control.Reference{r}, nil
	}
	return nil, nil
}

// awaitNoRows polls a database until it has none of the rows, and returns those that are left at the deadline.
func (s *Service) awaitNoRows(ctx context.Context, database string, rows selection, deadline time.Time) ([]match, error) {
	pause := 5 * time.Millisecond
	for {
		found, err := findCall.ask(ctx, s, database, findRequest{selection: rows})
		if err != nil || len(found) == 0 || time.Now().After(deadline) {
			return found, err
		}
		wake.After(ctx, pause) // once ctx has ended, the next request fails and names the database
		pause = min(2*pause, 250*time.Millisecond)
	}
}
