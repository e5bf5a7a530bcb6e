package ddlsync

import (
	"context"
	"maps"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

func indexNamed(t *catalog.Table, name string) *catalog.Index {
	return catalog.Find(t.Indexes, func(i catalog.Index) bool { return i.Name == name })
}

// localIndex finds the index here, as it was before any step, that corresponds to one that the origin had.
func (t *target) localIndex(old catalog.Index) *catalog.Index {
	ours := t.withOriginNumbers()
	definition := normalize(old.Definition, t.was)
	if named := indexNamed(t.initial, t.replica.IndexName(old.Name)); named != nil {
		sameKeys := withoutPredicate(normalize(named.Definition, ours)) == withoutPredicate(definition)
		if sameKeys && named.Unique == old.Unique {
			return named
		}
		// An index of the same name that differs is the DBA's own, unless it could refuse the origin's rows.
		if !t.shared && canRefuseRows(*named) && canRefuseRows(old) {
			return named
		}
	}
	// Under another name, an equal index may be the DBA's own, but an equal constraint is the same rule.
	return catalog.Find(t.initial.Indexes, func(i catalog.Index) bool {
		nameMayDiffer := old.Constraint || old.Inherited && i.Inherited
		return nameMayDiffer && normalize(i.Definition, ours) == definition && indexNamed(t.was, i.Name) == nil
	})
}

// withoutPredicate cuts off a partial index's WHERE clause. PostgreSQL does not print
// that as it was written, so the texts of equal predicates may differ.
func withoutPredicate(definition string) string {
	keys, _, _ := strings.Cut(definition, " WHERE ")
	return keys
}

func canRefuseRows(index catalog.Index) bool { return index.Unique || index.Constraint }

func isPrimaryKey(index catalog.Index) bool {
	return strings.HasPrefix(index.Definition, "PRIMARY KEY")
}

// syncIndexes drops the indexes that the origin has dropped. One that it has renamed gets a
// temporary name until finishIndex, as another index may take its old one.
func (m *Migration) syncIndexes(ctx context.Context, t *target) error {
	if t.initial == nil {
		return nil
	}
	for i, match := range matchParts(indexParts(t.was), indexParts(t.now)) {
		var now *catalog.Index
		if match != unmatched {
			now = &t.now.Indexes[match]
		}
		if err := m.syncIndex(ctx, t, t.was.Indexes[i], now); err != nil {
			return err
		}
	}
	return nil
}

// syncIndex handles one of the origin's old indexes. now is nil if the origin has dropped it.
func (m *Migration) syncIndex(ctx context.Context, t *target, old catalog.Index, now *catalog.Index) error {
	here, err := m.describe(ctx, t)
	if err != nil {
		return err
	}
	original := t.localIndex(old)
	if original == nil {
		if now != nil && old.Carried && !m.wasLeftOut(t.part(status.Index, old.Name)) {
			t.omittedIndexes = append(t.omittedIndexes, now.Name)
		}
		return nil
	}
	if now != nil && now.Constraint && !old.Constraint {
		t.promoted = append(t.promoted, now.Name)
	}
	local := catalog.Find(here.Indexes, func(i catalog.Index) bool { return i.OID == original.OID })
	switch {
	case local == nil:
		return nil // it was dropped with its parent's index
	case t.isOwnRule(local.Name):
		if now != nil {
			t.indexes[now.Name] = local.Name
		}
		return nil
	case now == nil && local.Inherited:
		return nil // it will be dropped with its parent's index
	case now == nil:
		return m.dropIndex(ctx, t, *local)
	case now.Name == old.Name:
		t.indexes[old.Name] = local.Name
		return nil
	}
	t.indexes[now.Name] = tempName(local.OID)
	return m.exec(ctx, t.ddl("ALTER INDEX", pg.Ident(here.Schema, local.Name), "RENAME TO", tempName(local.OID)).allowShared())
}

func (m *Migration) dropIndex(ctx context.Context, t *target, index catalog.Index) error {
	s := t.ddl("DROP INDEX", pg.Ident(t.here.Schema, index.Name))
	if index.Constraint {
		s = t.ddl("ALTER TABLE", t.here.SQL(), "DROP CONSTRAINT", pg.Ident(index.Name))
	}
	err := m.Conn.QueryRow(ctx, `
		SELECT coalesce(string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname), ' '), '')
		FROM pg_constraint WHERE contype = 'f' AND conindid = $1 AND conparentid = 0`, index.OID).Scan(&s.dropDependents)
	if err != nil {
		return err
	}
	return m.exec(ctx, s)
}

// addIndexes creates the missing indexes, and finishes the others. It runs for partitions before their
// parents, so that PostgreSQL attaches the partitions' indexes to the parent's instead of building more.
func (m *Migration) addIndexes(ctx context.Context, t *target) error {
	for _, index := range t.now.Indexes {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		if local := indexNamed(here, t.indexes[index.Name]); local != nil {
			err = m.finishIndex(ctx, t, index, *local)
		} else {
			delete(t.indexes, index.Name)
			if t.wantsIndex(index) {
				err = m.addIndex(ctx, t, index)
			} else if !index.Carried && t.isFollowed() {
				m.leaveOut(t.part(status.Index, index.Name), hasCodeReason)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// wantsIndex reports whether one of the origin's indexes should be created if it is missing here.
func (t *target) wantsIndex(index catalog.Index) bool {
	if !index.Carried || slices.Contains(t.omittedIndexes, index.Name) {
		return false
	}
	if t.isFollowed() {
		return true
	}
	// A table that the DBA made gets only the index by which its rows are found.
	return index.IsKey && !t.ancestor
}

// equivalentIndex returns an index here that can serve as one of the origin's, and serves as no other yet.
func (t *target) equivalentIndex(index catalog.Index) *catalog.Index {
	claimed := slices.Collect(maps.Values(t.indexes))
	return catalog.Find(t.here.Indexes, func(i catalog.Index) bool {
		if slices.Contains(claimed, i.Name) {
			return false
		}
		sameDefinition := i.Definition == index.Definition && i.Unique == index.Unique
		if i.Name == index.Name {
			return sameDefinition || t.shared
		}
		return sameDefinition && (i.Constraint || i.Inherited && index.Inherited)
	})
}

func (m *Migration) addIndex(ctx context.Context, t *target, index catalog.Index) error {
	here := t.here
	if same := t.equivalentIndex(index); same != nil {
		t.indexes[index.Name] = same.Name
		return nil
	}
	if isPrimaryKey(index) && slices.ContainsFunc(here.Indexes, isPrimaryKey) {
		return nil // the DBA gave the table another primary key
	}
	name, err := m.claimOrFreeName(ctx, here.Schema, index.Name)
	if err != nil {
		return err
	}
	t.indexes[index.Name] = name
	s := t.ddl("CREATE INDEX", pg.Ident(name), "ON", here.SQL(), index.Definition)
	if index.Constraint {
		s = t.ddl("ALTER TABLE", here.SQL(), "ADD CONSTRAINT", pg.Ident(name), index.Definition)
	} else if index.Unique {
		s = t.ddl("CREATE UNIQUE INDEX", pg.Ident(name), "ON", here.SQL(), index.Definition)
	}
	// PostgreSQL builds an index as the table's owner, who must not be a superuser if the types have code.
	// The runner is asked for only because that gives the table a safe owner.
	if len(s.types) > 0 {
		if _, err := m.runner(ctx, s); err != nil {
			return s.fault(err)
		}
	}
	if t.created && isPlainKey(index) { // no server refuses it, and a savepoint for each of many tables is not free
		return m.exec(ctx, s)
	}
	if index.Constraint {
		if err := m.exec(ctx, t.freeConstraintName(name)); err != nil {
			return err
		}
	}
	added, err := m.addOrLeaveOut(ctx, t.part(status.Index, index.Name), s.using(index.Operators))
	if !added {
		delete(t.indexes, index.Name)
	}
	return err
}

func isPlainKey(index catalog.Index) bool {
	return isPrimaryKey(index) && !strings.Contains(index.Definition, " WITHOUT OVERLAPS")
}

// finishIndex replaces an index's temporary name, and makes it a constraint if the origin has done so.
func (m *Migration) finishIndex(ctx context.Context, t *target, index, local catalog.Index) (err error) {
	name := local.Name
	table := t.here
	if strings.HasPrefix(name, tempNamePrefix) {
		if name, err = m.claimOrFreeName(ctx, table.Schema, index.Name); err != nil {
			return err
		}
		if err := m.exec(ctx, t.ddl("ALTER INDEX", pg.Ident(table.Schema, local.Name), "RENAME TO", pg.Ident(name)).allowShared()); err != nil {
			return err
		}
	}
	t.indexes[index.Name] = name
	if !slices.Contains(t.promoted, index.Name) || local.Constraint {
		return nil
	}
	kind, _, _ := strings.Cut(index.Definition, " (")
	_, timing, deferrable := strings.Cut(index.Definition, " DEFERRABLE")
	if deferrable {
		timing = "DEFERRABLE" + timing
	}
	return m.exec(ctx, t.ddl("ALTER TABLE", table.SQL(), "ADD", strings.TrimSuffix(kind, " NULLS NOT DISTINCT"), "USING INDEX", pg.Ident(name), timing))
}
