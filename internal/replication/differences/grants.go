package differences

import (
	"cmp"
	"slices"
	"strings"

	"satchel/internal/platform/pg"
)

// grantHere returns one of their grants as it must hold at the new primary.
func grantHere(g Grant, counterparts map[Name]*Sequence) Grant {
	if g.On == onSequence {
		g.Object = nameHere(counterparts, g.Object)
	}
	return g
}

// wantedGrants returns the grants of which the comparison must know whether they hold here.
func wantedGrants(theirs, ours Inventory) (grants []Grant) {
	sequences := counterparts(theirs.Sequences, ours.Sequences)
	for _, t := range theirs.Tables {
		for _, g := range t.Grants {
			if g.On == onSequence && sequences[g.Object] == nil {
				continue // a namesake here is not the sequence that will be used
			}
			grants = append(grants, grantHere(g, sequences))
		}
	}
	return grants
}

// compareGrants reports one gap for each role that lacks something.
func (c *comparison) compareGrants(theirs, ours *Table) {
	byRole := map[string][]Grant{}
	var roles []string
	for _, g := range theirs.Grants {
		if byRole[g.Role] == nil {
			roles = append(roles, g.Role)
		}
		byRole[g.Role] = append(byRole[g.Role], g)
	}
	changesOwner := c.needsTheirOwner(theirs, ours, byRole[theirs.Owner])
	if changesOwner {
		// The owner goes first, as the one before loses its privileges and may have to be granted some.
		roles = slices.DeleteFunc(roles, func(role string) bool { return role == theirs.Owner })
		roles = slices.Insert(roles, 0, theirs.Owner)
		for _, g := range byRole[ours.Owner] {
			if c.changesOwnerWith(ours, g) {
				delete(c.held, grantHere(g, c.counterparts))
			}
		}
	}
	for _, role := range roles {
		gap := newGap(theirs.Name, KindGrant, cmp.Or(role, "PUBLIC"))
		lacking := byRole[role]
		if changesOwner && role == theirs.Owner {
			c.provideRole(gap, role)
			gap.sql("ALTER TABLE", ours.SQL(), "OWNER TO", pg.Ident(role))
			lacking = slices.DeleteFunc(lacking, func(g Grant) bool { return c.changesOwnerWith(ours, g) })
		}
		c.grant(gap, ours, lacking)
		c.add(gap)
	}
}

// needsTheirOwner reports whether the old owner cannot write here as it did.
func (c *comparison) needsTheirOwner(theirs, ours *Table, owners []Grant) bool {
	return theirs.Owner != ours.Owner && slices.ContainsFunc(owners, func(g Grant) bool {
		return slices.Contains([]string{"INSERT", "UPDATE", "DELETE", bypassPolicies}, g.Privilege) && !c.holds(ours, g)
	})
}

// changesOwnerWith reports whether a grant is on a table, or on a sequence that belongs to it here.
func (c *comparison) changesOwnerWith(ours *Table, g Grant) bool {
	if g.On != onSequence {
		return g.On == onTable
	}
	s := cmp.Or(c.counterparts[g.Object], c.theirSequences[g.Object])
	return s != nil && s.Table == ours.Name
}

// holds reports whether one of their grants does here, or follows from one that is listed already.
func (c *comparison) holds(ours *Table, g Grant) bool {
	g = grantHere(g, c.counterparts)
	for _, role := range []string{g.Role, ""} {
		g.Role = role
		whole := g
		whole.Column = ""
		if c.held[whole] || c.held[g] && !c.isRecreated(ours, g.Column) {
			return true
		}
	}
	return false
}

// grant adds the SQL for those of one role's grants that do not hold.
func (c *comparison) grant(gap *draft, ours *Table, grants []Grant) {
	var privileges []string
	grantee := ""
	for _, g := range grants {
		if g.Privilege == bypassPolicies || c.holds(ours, g) {
			continue
		}
		g = grantHere(g, c.counterparts)
		c.held[g] = true
		c.provideRole(gap, g.Role)
		grantee = "PUBLIC"
		if g.Role != "" {
			grantee = pg.Ident(g.Role)
		}
		switch {
		case g.On == onSchema:
			gap.sql("GRANT USAGE ON SCHEMA", pg.Ident(g.Object.Schema), "TO", grantee)
		case g.On == onSequence:
			gap.sql("GRANT USAGE ON SEQUENCE", g.Object.SQL(), "TO", grantee)
		case g.Column != "":
			privileges = append(privileges, g.Privilege+" ("+pg.Ident(g.Column)+")")
		default:
			privileges = append(privileges, g.Privilege)
		}
	}
	if privileges != nil {
		gap.sql("GRANT", strings.Join(privileges, ", "), "ON TABLE", ours.SQL(), "TO", grantee)
	}
}
