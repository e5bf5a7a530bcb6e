package tablesync

import (
	"context"
	"slices"

	"satchel/applier/enforce"
	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
)

// runActions runs ON DELETE actions for the keys that the copy no longer has. All has the copy's other tables too.
// A copy cannot tell a deleted row from one whose key changed. So where the foreign key
// expects keys to change, and new ones have come, it takes a resync to decide.
func (t *tableLoad) runActions(ctx context.Context, all []*tableLoad) error {
	if t.removed == nil {
		return nil
	}
	var growth int64
	for _, other := range all {
		if other.target.Root == t.target.Root {
			growth += other.repair.Added - other.repair.Removed
		}
	}
	for _, due := range t.removed.Due() {
		key := due.ForeignKey
		gone, count, err := t.keysGone(ctx, due)
		if err != nil {
			return err
		}
		newKeys := growth + count
		if key.Acts(change.Update) && newKeys > 0 && !t.overwrite {
			continue
		}
		err = gone.Drain(func(parents []change.Row) error {
			// A key may only have changed, so the children are saved whether or not an operator asked for the copy.
			if err := t.saveDescendants(ctx, key, parents); err != nil {
				return err
			}
			return t.checker.RunAction(ctx, key, change.Delete, parents)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keysGone returns the removed keys that did not come back, and counts them.
func (t *tableLoad) keysGone(ctx context.Context, due enforce.DueAction) (gone *enforce.KeySet, count int64, _ error) {
	gone = t.checker.NewKeySet()
	err := due.Keys.Drain(func(keys []change.Row) error {
		absent, err := t.checker.WithoutParent(ctx, due.ForeignKey, sqlgen.Keys{From: due.ForeignKey.Parent, Rows: keys})
		if err != nil {
			return err
		}
		count += int64(len(absent))
		for _, key := range absent {
			if err := gone.Add(key); err != nil {
				return err
			}
		}
		return nil
	})
	return gone, count, err
}

// descendants saves the rows that declared actions are about to delete or change, at any depth.
type descendants struct {
	load *tableLoad
	// isDeleted has the saved rows, by table and place. Several keys may lead to one row.
	isDeleted map[string]bool
}

// saveDescendants saves what deleting the parents takes along.
func (t *tableLoad) saveDescendants(ctx context.Context, key *constraint.ForeignKey, parents []change.Row) error {
	d := descendants{load: t, isDeleted: map[string]bool{}}
	if err := d.saveChildren(ctx, key, change.Delete, parents); err != nil {
		return err
	}
	if len(d.isDeleted) > 0 {
		t.loader.Log.Info("saving the rows that a copy's foreign-key actions delete or change", "rows", len(d.isDeleted), "file", t.loader.saved.Path())
	}
	return nil
}

// saveChildren saves the children of parents that are deleted or updated, and goes on to theirs.
func (d descendants) saveChildren(ctx context.Context, key *constraint.ForeignKey, kind change.Kind, parents []change.Row) error {
	childKind := change.Update
	if kind == change.Delete && key.OnDelete == constraint.Cascade {
		childKind = change.Delete
	}
	below, inputs, err := d.inspectChild(ctx, key, childKind)
	if err != nil {
		return err
	}
	stored := key.Child.Stored
	columns := slices.Concat([]string{"tableoid", "ctid"}, stored)
	next := make([]*enforce.KeySet, len(below))
	for i, k := range below {
		columns = append(columns, k.Parent.Names()...)
		next[i] = d.load.checker.NewKeySet()
	}
	query := func(runner string) sqlgen.Query { return sqlgen.Children(key, runner, columns, parents) }
	err = d.load.checker.Query(ctx, key.Child, query, func(row change.Row) error {
		id := enforce.EncodeKey(row[:2])
		values := row[2 : 2+len(stored)]
		referenced := row[2+len(stored):]
		isDeleted, isSaved := d.isDeleted[id]
		if isSaved && (isDeleted || childKind == change.Update) {
			return nil
		}
		d.isDeleted[id] = childKind == change.Delete
		if !isSaved {
			if err := d.load.loader.save(key.Child.SQL, stored, inputs.Readable(stored, values)); err != nil {
				return err
			}
		}
		for i, k := range below {
			width := len(k.Parent.Columns)
			if err := next[i].Add(referenced[:width]); err != nil {
				return err
			}
			referenced = referenced[width:]
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, k := range below {
		err := next[i].Drain(func(keys []change.Row) error { return d.saveChildren(ctx, k, childKind, keys) })
		if err != nil {
			return err
		}
	}
	return nil
}

// inspectChild returns the foreign keys whose actions run when the key's action deletes or updates
// its children, and how the children's values are read.
func (d descendants) inspectChild(ctx context.Context, key *constraint.ForeignKey, kind change.Kind) (below []*constraint.ForeignKey, inputs table.Inputs, _ error) {
	conn, err := d.load.conn.Direct(ctx)
	if err != nil {
		return nil, nil, err
	}
	err = conn.QueryRow(ctx, `
		SELECT jsonb_agg(DISTINCT k - 'is_child'), satchel_private.inputs($1)
		FROM unnest(satchel_private.family(ARRAY[$1::oid])) AS rel, jsonb_array_elements(satchel_private.inspect_references(rel, '')) AS k
		WHERE (k -> 'is_parent')::boolean AND (rel = $1 OR $2)`, key.Child.OID, key.Child.Partitioned).Scan(&below, &inputs)
	changes := func(name string) bool { return kind == change.Delete || slices.Contains(key.Child.Names(), name) }
	below = slices.DeleteFunc(below, func(k *constraint.ForeignKey) bool {
		return !k.Acts(kind) || !slices.ContainsFunc(k.Parent.Names(), changes)
	})
	return below, inputs, err
}
