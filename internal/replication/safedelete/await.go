package safedelete

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"satchel/internal/admin/control"
	"satchel/internal/platform/wake"
)

// How long to wait for a replica to apply its primary's deletes: in the check, and after each step of a cascade.
const (
	checkTimeout = 5 * time.Second
	stepTimeout  = 30 * time.Second
)

// awaitUnused waits for the replicas of every link, for the keys that its primary has no children with.
func (w *walker) awaitUnused(ctx context.Context) ([]control.Reference, error) {
	var used step
	for _, b := range w.rowSets {
		for _, group := range b.groups {
			if group.rows > 0 {
				used = used.with(group)
			}
		}
	}
	for _, b := range w.rowSets {
		var unused [][]string
		for _, group := range b.groups {
			if group.rows == 0 && b.outcome != untouched {
				unused = append(unused, group.key)
			}
		}
		if behind, err := w.awaitReplicas(ctx, b.link, b.link.settled(unused, []step{used}), checkTimeout); err != nil || len(behind) > 0 {
			return behind, err
		}
	}
	return nil, nil
}

// settled leaves out the keys for which a replica will still have children. A projection has
// the rows of all partitions in one table, and some may be pending, or left to an action.
func (l *link) settled(keys [][]string, pending []step) [][]string {
	if !l.childIn.isSet() {
		return keys
	}
	isPending := map[string]bool{}
	maps.Copy(isPending, l.sparedKeys)
	for _, p := range slices.Concat(pending...) {
		if p.link.childIn == l.childIn && slices.Equal(p.link.childFrom, l.childFrom) {
			for _, key := range p.keys {
				isPending[joinKey(key)] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key []string) bool { return isPending[joinKey(key)] })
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
		left, err := s.awaitNoRows(ctx, database, l.atReplica(keys), deadline)
		if err != nil {
			return nil, err
		}
		if len(left) == 0 {
			continue
		}
		r := control.Reference{
			Database:   database,
			Table:      cmp.Or(l.childIn.Table, l.label),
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
