package safedelete

import (
	"testing"

	"satchel/internal/model/constraint"
)

func TestOutcomeFollowsTheChildsPrimary(t *testing.T) {
	onDelete := func(a constraint.Action) *foreignKey { return &foreignKey{OnDelete: a} }
	for _, c := range []struct {
		name                 string
		atPrimary, atReplica *foreignKey
		rekeyed              bool
		plain, cascade       outcome
	}{
		{"no action", &foreignKey{}, nil, false, blocks, deleted},
		{"cascade", onDelete(constraint.Cascade), nil, false, deleted, deleted},
		{"set null", onDelete(constraint.SetNull), nil, false, nulled, nulled},
		{"set default", onDelete(constraint.SetDefault), nil, false, defaulted, defaulted},
		{"a replica's cascade does not run", nil, onDelete(constraint.Cascade), false, blocks, deleted},
		{"a replica's set null guides --cascade", nil, onDelete(constraint.SetNull), false, blocks, nulled},
		{"the primary overrules a replica", &foreignKey{}, onDelete(constraint.SetNull), false, blocks, deleted},
		{"a changed key runs ON UPDATE", &foreignKey{OnUpdate: constraint.Cascade}, nil, true, updated, updated},
		{"a changed key ignores ON DELETE", onDelete(constraint.SetNull), nil, true, blocks, deleted},
	} {
		l := &link{child: target{Database: "primary"}}
		if c.atReplica != nil {
			l.declare("replica", c.atReplica)
		}
		if c.atPrimary != nil {
			l.declare("primary", c.atPrimary)
		}
		rows := &rowSet{link: l, rekeyed: c.rekeyed}
		if got := rows.decide(false); got != c.plain {
			t.Errorf("%s: got %q, want %q", c.name, got.effect(), c.plain.effect())
		}
		if got := rows.decide(true); got != c.cascade {
			t.Errorf("%s, with --cascade: got %q, want %q", c.name, got.effect(), c.cascade.effect())
		}
	}
}
