package ddlsync

import (
	"context"
	"slices"

	"satchel/internal/model/catalog"
)

// requireSameTexts fails with catalog.ErrNeedCopy if a column holds another type's values as text, and those now
// print otherwise. The origin changes no row for that.
func (m *Migration) requireSameTexts(ctx context.Context, t *target) error {
	if m.Copying || t.was == nil || !printsOtherwise(t.was.Types, t.now.Types) {
		return nil
	}
	return m.eachKeptColumn(ctx, t, func(_, now, local catalog.Column) error {
		if catalog.HoldsAsText(local, now) {
			return catalog.ErrNeedCopy
		}
		return nil
	})
}

// printsOtherwise reports whether one of the types has had a label renamed, or has gained or lost an attribute.
func printsOtherwise(before, after []catalog.Type) bool {
	return slices.ContainsFunc(before, func(old catalog.Type) bool {
		now := catalog.Find(after, func(t catalog.Type) bool { return t.OID == old.OID })
		if now == nil {
			return false
		}
		lostLabel := slices.ContainsFunc(old.Labels, func(label catalog.Label) bool { return !slices.Contains(now.Labels, label) })
		return lostLabel || !slices.EqualFunc(old.Columns, now.Columns, func(a, b catalog.Column) bool { return a.Num == b.Num })
	})
}
