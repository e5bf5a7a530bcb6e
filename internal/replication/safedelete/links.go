package safedelete

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

// link is a foreign key, merged from all the databases that declare it.
type link struct {
	parent, child target
	// label is the child as the foreign key names it, which for a partition is the partitioned table.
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
}

// linksTo asks a table's primary, and each of its replicas, what references it there.
func (w *walker) linksTo(ctx context.Context, parent target) ([]*link, error) {
	if links, known := w.links[parent]; known {
		return links, nil
	}
	primary, err := declareCall.ask(ctx, w.Service, parent.Database, parent)
	if err != nil {
		return nil, err
	}
	answers := make([]declarations, len(primary.Replicas))
	group, ctx := errgroup.WithContext(ctx)
	for i, replica := range primary.Replicas {
		group.Go(func() (err error) {
			answers[i], err = declareCall.ask(ctx, w.Service, replica, parent)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	links := merge(nil, parent, parent.Database, primary.Keys)
	for i, replica := range primary.Replicas {
		links = merge(links, parent, replica, answers[i].Keys)
	}
	w.links[parent] = links
	return links, nil
}

// merge adds one database's foreign keys to the links.
func merge(links []*link, parent target, database string, keys []foreignKey) []*link {
	for _, key := range keys {
		for _, child := range key.Homes {
			i := slices.IndexFunc(links, func(l *link) bool {
				return l.child == child && slices.Equal(l.referenced, key.Referenced) && slices.Equal(names(l.columns), names(key.Columns))
			})
			if i < 0 {
				i = len(links)
				links = append(links, &link{parent: parent, child: child, label: key.Child, constraint: key.Name, columns: key.Columns, referenced: key.Referenced})
			}
			links[i].declare(database, &key)
		}
	}
	return links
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

// sets returns the columns that the link's SET NULL or SET DEFAULT changes.
func (l *link) sets() []string {
	if len(l.resetting.Sets) > 0 {
		return l.resetting.Sets
	}
	return names(l.columns)
}

func (l *link) selection(keys [][]string) selection {
	return selection{Table: l.child.Table, Columns: l.columns, Keys: keys}
}

func names(columns []column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}
