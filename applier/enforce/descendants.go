package enforce

import (
	"context"
	"slices"

	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
)

// SaveRow keeps one row of a table, which is given in SQL.
type SaveRow func(table string, columns []string, row change.Row) error

// descendants saves the rows that declared actions are about to delete or change, at any depth.
type descendants struct {
	checker *Checker
	save    SaveRow
	// fates has the saved rows, as several keys may lead to one, and count their number.
	fates fates
	count int
}

// SaveDescendants saves what deleting the parents takes along, and counts those rows.
func (c *Checker) SaveDescendants(ctx context.Context, key *constraint.ForeignKey, parents []change.Row, save SaveRow) (int, error) {
	d := &descendants{checker: c, save: save, fates: fates{folder: c.scratch}}
	defer d.fates.close()
	err := d.saveChildren(ctx, key, change.Delete, parents)
	return d.count, err
}

// saveChildren saves the children of parents that are deleted or updated, and goes on to theirs.
func (d *descendants) saveChildren(ctx context.Context, key *constraint.ForeignKey, kind change.Kind, parents []change.Row) error {
	childKind, childFate := change.Update, updated
	if kind == change.Delete && key.OnDelete == constraint.Cascade {
		childKind, childFate = change.Delete, deleted
	}
	below, inputs, err := d.inspectChild(ctx, key, childKind)
	if err != nil {
		return err
	}
	stored := key.Child.Stored
	columns := slices.Concat([]string{"tableoid", "ctid"}, stored)
	next := make([]*KeySet, len(below))
	for i, k := range below {
		columns = append(columns, k.Parent.Names()...)
		next[i] = d.checker.NewKeySet()
	}
	query := func(runner string) sqlgen.Query { return sqlgen.Children(key, runner, kind, columns, parents) }
	err = d.checker.Query(ctx, key.Child, query, func(row change.Row) error {
		values := row[2 : 2+len(stored)]
		referenced := row[2+len(stored):]
		had, err := d.fates.raise(string(row[0].Text), string(row[1].Text), childFate)
		if err != nil || had >= childFate {
			return err
		}
		if had == untouched {
			d.count++
			if err := d.save(key.Child.SQL, stored, inputs.Readable(stored, values)); err != nil {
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
func (d *descendants) inspectChild(ctx context.Context, key *constraint.ForeignKey, kind change.Kind) (below []*constraint.ForeignKey, inputs table.Inputs, _ error) {
	conn, err := d.checker.conn.Direct(ctx)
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
