package safedelete

import (
	"context"
	"slices"

	"satchel/internal/admin/control"
)

// maxRows bounds the rows that one delete follows. Those of a table that nothing references are only counted.
const maxRows = 100_000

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
	// rekeyed is set if the parents are not deleted, but have their referenced columns set. RekeyedColumns says which.
	rekeyed        bool
	rekeyedColumns []string
	// parent has the referenced rows. It is nil for a root.
	parent *rowSet
	// changed says what is set in rows that stay.
	changed reset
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
		if err := w.spare(ctx, b); err != nil {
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

// spare leaves alone the rows of a projection whose reference goes by an action that their primary declares on
// other columns, such as those that the reference is computed from. The row set gets a link of its own for that.
func (w *walker) spare(ctx context.Context, b *rowSet) error {
	if !b.link.childIn.isSet() || b.link.atPrimary != nil || b.asPart().rows == 0 {
		return nil
	}
	own := *b.link
	for _, other := range w.rowSets {
		isAction := other.link.atPrimary != nil && other.link.leader == nil && other.outcome.resetsColumns()
		if isAction && other.link.child == own.child && other.asPart().rows > 0 {
			own.spared = append(own.spared, other.asPart().edit())
		}
	}
	if len(own.spared) == 0 {
		return nil
	}
	b.link = &own
	before := make([]int64, len(b.groups))
	for i, group := range b.groups {
		before[i] = group.rows
		group.rows = 0
	}
	err := w.count(ctx, b)
	own.sparedKeys = map[string]bool{}
	for i, group := range b.groups {
		own.sparedKeys[joinKey(group.key)] = group.rows < before[i]
	}
	return err
}

// tryReset finds out whether SET NULL or SET DEFAULT would succeed, by setting the columns and rolling
// back.
func (w *walker) tryReset(ctx context.Context, b *rowSet, cascade bool) error {
	if !b.outcome.resetsColumns() || w.inTransaction && b.sameCommit {
		return nil
	}
	refusal, err := w.trial(ctx, b.asPart().edit(), b.link.child.Database)
	if refusal == "" {
		return err
	}
	if b.outcome == cleared {
		b.outcome = blocks
		b.why = "rows of a projection are not deleted at its replica, and their local columns cannot be set to NULL: " + refusal
		return nil
	}
	b.outcome = b.withoutAction(cascade)
	b.why = "its action fails: " + refusal
	return w.tryReset(ctx, b, cascade)
}

// trial returns why a reset would be refused, if it would.
func (w *walker) trial(ctx context.Context, e edit, database string) (refusal string, _ error) {
	if slices.Contains(e.Sets, "") {
		return "the projection computes that column", nil
	}
	result, err := changeCall.ask(ctx, w.Service, database, changeRequest{Edits: []edit{e}, Trial: true})
	return result.Refusal, err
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
	behind, err := w.awaitUnused(ctx)
	return append(found, behind...), err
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
