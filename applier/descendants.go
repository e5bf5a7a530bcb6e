package applier

import (
	"context"
	"slices"

	"satchel/internal/model/change"
)

// descendants saves the rows that a copy's declared actions are about to delete or change, at any depth.
type descendants struct {
	*batch
	// seen has each row's table and place, and whether it is deleted. Several keys may lead to one row.
	seen map[string]bool
}

// saveDescendants saves what deleting the parents with the given keys takes along.
func (b *batch) saveDescendants(ctx context.Context, r *reference, keys []change.Row) error {
	d := descendants{batch: b, seen: map[string]bool{}}
	if err := d.follow(ctx, r, change.Delete, keys); err != nil || len(d.seen) == 0 {
		return err
	}
	b.log.Info("saving the rows that a copy's foreign-key actions delete or change", "rows", len(d.seen), "file", b.saved.file.Path())
	return nil
}

// follow saves the children of keys that are deleted or updated, and goes on to theirs.
func (d descendants) follow(ctx context.Context, r *reference, kind change.Kind, keys []change.Row) error {
	childKind := change.Update
	if kind == change.Delete && r.OnDelete == cascade {
		childKind = change.Delete
	}
	below, err := d.referencesActedOn(ctx, r, childKind)
	if err != nil {
		return err
	}
	inputs, err := d.tx.inputs(ctx, r.Child.OID)
	if err != nil {
		return err
	}
	stored := r.Child.Stored
	columns := slices.Concat([]string{"tableoid", "ctid"}, stored)
	next := make([]*keySet, len(below))
	for i, k := range below {
		columns, next[i] = append(columns, k.Parent.names()...), d.tx.newKeySet()
	}
	err = d.tx.ask(ctx, r.Child, func(runner string) query { return r.children(runner, columns, keys) }, func(row change.Row) error {
		id, values, referenced := encodeKey(row[:2]), row[2:2+len(stored)], row[2+len(stored):]
		deleted, known := d.seen[id]
		if known && (deleted || childKind == change.Update) {
			return nil
		}
		d.seen[id] = childKind == change.Delete
		if !known {
			if _, err := d.save(r.Child.SQL, stored, inputs.readable(stored, values)); err != nil {
				return err
			}
		}
		for i, k := range below {
			width := len(k.Parent.Columns)
			if err := next[i].add(referenced[:width]); err != nil {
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
		if err := next[i].drain(func(keys []change.Row) error { return d.follow(ctx, k, childKind, keys) }); err != nil {
			return err
		}
	}
	return nil
}

// referencesActedOn returns the foreign keys whose actions run when r's action deletes or updates its children.
func (d descendants) referencesActedOn(ctx context.Context, r *reference, kind change.Kind) ([]*reference, error) {
	conn, err := d.tx.direct(ctx)
	if err != nil {
		return nil, err
	}
	var all []*reference
	err = conn.QueryRow(ctx, `SELECT jsonb_agg(DISTINCT k - 'is_child') FROM unnest(satchel_private.family(ARRAY[$1::oid])) AS rel,
		jsonb_array_elements(satchel_private.inspect_references(rel, '')) AS k WHERE (k -> 'is_parent')::boolean AND (rel = $1 OR $2)`,
		r.Child.OID, r.Child.Partitioned).Scan(&all)
	changed := func(name string) bool { return kind == change.Delete || slices.Contains(r.Child.names(), name) }
	return slices.DeleteFunc(all, func(k *reference) bool {
		return !k.acts(k.actionFor(kind)) || !slices.ContainsFunc(k.Parent.names(), changed)
	}), err
}
