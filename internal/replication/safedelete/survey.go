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
	// How long a replica may take to lose rows that its primary has lost: before the check, and within a cascade.
	checkPatience = 5 * time.Second
	stepPatience  = 30 * time.Second
)

// survey follows foreign keys down from the rows to be deleted, one level at a time.
type survey struct {
	*Service
	// inTransaction is set if the caller has locked what the delete changes in its own
	// database, and enforced if the foreign keys there have already passed.
	inTransaction, enforced bool

	links    map[target][]*link
	batches  []*batch
	seen     map[bundleID]*bundle
	followed int
}

// batch is the rows that one link leads to, from one batch of parents.
type batch struct {
	link    *link
	bundles []*bundle
	fate    fate
	// why explains a block that is not simply for want of an action.
	why string
	// root marks the rows that were asked for, and first those that the same commit reaches.
	root, first bool
	// rekeyed is set if the parents are not deleted, but have their referenced columns set.
	rekeyed bool
	// above has the parents. It is nil for a root.
	above *batch
	// changed has the columns that are set in rows that stay, and changedTo says whether to NULL or to a default.
	changed   []string
	changedTo constraint.Action
}

// bundle is the rows of a batch that have one key.
type bundle struct {
	*batch
	key  []string
	rows int64
	// below has what references them.
	below []*bundle
}

type bundleID struct {
	link    *link
	rekeyed bool
	key     string
}

func (s *Service) newSurvey(table string, homes []home, key []control.Term) *survey {
	v := &survey{Service: s, links: map[target][]*link{}, seen: map[bundleID]*bundle{}}
	var columns []column
	var values []string
	for _, term := range key {
		columns = append(columns, column{Name: term.Column})
		values = append(values, term.Value)
	}
	for _, h := range homes {
		b := &batch{link: &link{parent: h.target, child: h.target, label: table, columns: columns}, root: true, first: true}
		b.bundles = []*bundle{{batch: b, key: values}}
		v.batches = append(v.batches, b)
	}
	return v
}

// walk finds what declared actions would reach. A deep one goes on through the rows that block, as --cascade does.
func (v *survey) walk(ctx context.Context, deep bool) error {
	for i := 0; i < len(v.batches); i++ {
		b := v.batches[i]
		b.fate = b.decide(deep)
		if v.enforced && b.first && b.link.own != nil && b.fate == blocks {
			b.fate = untouched // the caller's transaction has removed them
			continue
		}
		if err := v.count(ctx, b); err != nil {
			return err
		}
		if b.whole().rows == 0 {
			continue
		}
		if err := v.try(ctx, b, deep); err != nil {
			return err
		}
		b.noteChanges()
		if err := v.descend(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

func (v *survey) count(ctx context.Context, b *batch) error {
	found, err := findCall.ask(ctx, v.Service, b.link.child.Database, findRequest{selection: b.link.selection(b.whole().keys)})
	for _, m := range found {
		b.bundles[m.Key].rows = m.Rows
	}
	return err
}

// try finds out whether the children can be spared, by setting their columns and rolling back.
func (v *survey) try(ctx context.Context, b *batch, deep bool) error {
	if !b.fate.spares() || v.inTransaction && b.first {
		return nil
	}
	result, err := changeCall.ask(ctx, v.Service, b.link.child.Database, changeRequest{Edits: []edit{b.whole().edit()}, Trial: true})
	if result.Refusal != "" {
		b.fate = blocks
		b.why = "its action fails: " + result.Refusal
		if deep {
			b.fate = deleted
		}
	}
	return err
}

// descend queues what references the rows of a batch.
func (v *survey) descend(ctx context.Context, b *batch) error {
	if !b.fate.changes() {
		return nil
	}
	links, err := v.linksTo(ctx, b.link.child)
	if b.fate != deleted {
		links = slices.DeleteFunc(slices.Clone(links), func(l *link) bool {
			return !slices.ContainsFunc(l.referenced, func(name string) bool { return slices.Contains(b.changed, name) })
		})
	}
	if err != nil || len(links) == 0 {
		return err
	}
	request := findRequest{selection: b.link.selection(b.whole().keys)}
	for _, l := range links {
		request.Wanted = append(request.Wanted, l.referenced...)
	}
	request.Wanted = slices.Compact(slices.Sorted(slices.Values(request.Wanted)))
	parents, err := findCall.ask(ctx, v.Service, b.link.child.Database, request)
	v.followed += len(parents)
	if err != nil {
		return err
	}
	if v.followed > maxRows {
		return fmt.Errorf("the delete reaches more than %d rows that others may reference, the last in %s; delete those in parts first", maxRows, b.link.label)
	}
	for _, l := range links {
		v.queue(b, l, request.Wanted, parents)
	}
	return nil
}

// queue adds a batch for the keys that have not been through a link yet.
func (v *survey) queue(above *batch, l *link, columns []string, parents []match) {
	b := &batch{link: l, above: above, rekeyed: above.fate != deleted, first: above.first && l.child.Database == l.parent.Database}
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
		id := bundleID{l, b.rekeyed, strings.Join(key, "\x00")}
		if v.seen[id] == nil {
			v.seen[id] = &bundle{batch: b, key: key}
			b.bundles = append(b.bundles, v.seen[id])
		}
		above.bundles[parent.Key].below = append(above.bundles[parent.Key].below, v.seen[id])
	}
	if len(b.bundles) > 0 {
		v.batches = append(v.batches, b)
	}
}

// check lists what a plain delete would meet, at every site.
func (v *survey) check(ctx context.Context) ([]control.Reference, error) {
	if err := v.walk(ctx, false); err != nil {
		return nil, err
	}
	for _, b := range v.batches {
		if err := v.excuse(ctx, b); err != nil {
			return nil, err
		}
	}
	blockStandoffs(v.batches)
	found := list(v.batches)
	if slices.ContainsFunc(found, func(r control.Reference) bool { return r.Effect == control.Blocks }) {
		return found, nil
	}
	for _, b := range v.batches {
		var unused [][]string
		for _, bundle := range b.bundles {
			if bundle.rows == 0 && b.fate != untouched {
				unused = append(unused, bundle.key)
			}
		}
		if behind, err := v.awaitCopies(ctx, b.link, unused, checkPatience); err != nil || len(behind) > 0 {
			return append(found, behind...), err
		}
	}
	return found, nil
}

// excuse unblocks rows that the delete takes along by another way, as it does a row that references itself.
func (v *survey) excuse(ctx context.Context, b *batch) error {
	whole := b.whole()
	if b.fate != blocks || whole.rows == 0 {
		return nil
	}
	request := findRequest{selection: b.link.selection(whole.keys)}
	for _, other := range gatherParts(v.batches, func(o *batch) bool { return o.fate == deleted && o.link.child == b.link.child }) {
		request.Except = append(request.Except, other.link.selection(other.keys))
	}
	if len(request.Except) == 0 {
		return nil
	}
	left, err := findCall.ask(ctx, v.Service, b.link.child.Database, request)
	if len(left) == 0 {
		b.fate = excused
		return err
	}
	for _, bundle := range b.bundles {
		bundle.rows = 0
	}
	for _, m := range left {
		b.bundles[m.Key].rows = m.Rows
	}
	return nil
}

// awaitCopies waits until no database that declares a link has children with the
// keys, which their primary no longer has. It returns those that are still behind.
func (s *Service) awaitCopies(ctx context.Context, l *link, keys [][]string, patience time.Duration) ([]control.Reference, error) {
	if len(keys) == 0 || l.child.Database == l.parent.Database {
		return nil, nil // one stream carries both, in order
	}
	deadline := time.Now().Add(patience)
	for _, database := range l.declaredIn {
		for pause := 5 * time.Millisecond; database != l.child.Database; pause = min(2*pause, 250*time.Millisecond) {
			found, err := findCall.ask(ctx, s, database, findRequest{selection: l.selection(keys)})
			if err != nil {
				return nil, err
			}
			if len(found) == 0 {
				break
			}
			if time.Now().After(deadline) {
				r := control.Reference{Database: database, Table: l.label, Constraint: l.constraint, DeclaredIn: []string{database}, Effect: control.Blocks,
					Why: fmt.Sprintf("this replica is behind its primary %q", l.child.Database)}
				for _, m := range found {
					r.Rows += m.Rows
				}
				return []control.Reference{r}, nil
			}
			wake.After(ctx, pause) // once ctx has ended, the next question fails and names the database
		}
	}
	return nil, nil
}
