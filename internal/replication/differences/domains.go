package differences

import (
	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

func (c *comparison) compareDomain(want Domain) {
	have := catalog.Find(c.ours.Domains, func(d Domain) bool { return d.Name == want.Name })
	if have == nil {
		have = &Domain{}
		gap := newGap(want.Table, KindDomain, want.String())
		c.provideSchema(gap, want.Schema)
		c.provide(gap, want.Needs)
		gap.sql("CREATE DOMAIN", want.SQL(), "AS", want.Base)
		c.add(gap)
	}
	if want.NotNull && !have.NotNull {
		gap := newGap(want.Table, KindNotNull, want.String())
		gap.sql("ALTER DOMAIN", want.SQL(), "SET NOT NULL")
		c.add(gap)
	}
	c.compareDomainDefault(want, have)
	c.compareDomainChecks(want, have)
}

func (c *comparison) compareDomainDefault(want Domain, have *Domain) {
	if want.Default == "" {
		return
	}
	gap := newGap(want.Table, KindDefault, want.String())
	if c.sameDefault(want.Default, have.Default) {
		c.updateFunctions(gap, want.Needs)
	} else {
		c.provide(gap, want.Needs)
		gap.sql("ALTER DOMAIN", want.SQL(), "SET DEFAULT", c.withOurSequences(want.Default))
	}
	c.add(gap)
}

func (c *comparison) compareDomainChecks(want Domain, have *Domain) {
	meaning := func(o Object) string { return canonical(o.Definition) }
	wanted := byKey(want.Checks, meaning)
	present := byKey(have.Checks, meaning)
	named := byKey(have.Checks, func(o Object) string { return o.Name })
	for _, check := range want.Checks {
		gap := newGap(want.Table, KindCheck, check.Name)
		if present[meaning(check)] != nil {
			c.updateFunctions(gap, check.Needs)
			c.add(gap)
			continue
		}
		c.provide(gap, check.Needs)
		if other := named[check.Name]; other != nil && wanted[meaning(*other)] == nil {
			gap.sql("ALTER DOMAIN", want.SQL(), "DROP CONSTRAINT", pg.Ident(other.Name))
			gap.note(replacesNote(*other))
			delete(named, other.Name)
		}
		name := freeName(check.Name, func(name string) bool { return named[name] != nil })
		named[name] = &check
		// PostgreSQL cannot validate a domain that is used in an array or a composite type.
		gap.sql("ALTER DOMAIN", want.SQL(), "ADD CONSTRAINT", pg.Ident(name), check.Definition, "NOT VALID")
		c.add(gap)
	}
}
