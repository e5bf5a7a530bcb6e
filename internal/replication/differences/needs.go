package differences

import (
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// firstTime reports whether a thing comes up for the first time. Only the first gap that needs it has its SQL.
func (c *comparison) firstTime(kind, name string) bool {
	key := kind + " " + name
	isFirst := !c.provided[key]
	c.provided[key] = true
	return isFirst
}

// provide adds the SQL for what a definition needs and the new primary lacks.
func (c *comparison) provide(gap *draft, needs Needs) {
	for _, role := range needs.Roles {
		c.provideRole(gap, role)
	}
	for _, extension := range needs.Extensions {
		c.provideExtension(gap, extension)
	}
	for _, sequence := range needs.Sequences {
		c.provideSequence(gap, sequence)
	}
	for _, signature := range needs.Functions {
		c.provideFunction(gap, signature)
	}
	for _, table := range needs.Tables {
		if !c.relations[table] {
			gap.note("The new primary lacks " + table.String() + ", which must first be made a replica there.")
		}
	}
	if needs.Unknown {
		gap.note("Any function of yours that it calls must first be created at the new primary.")
	}
}

// updateFunctions is for a definition that the new primary has, where its functions may do something else.
func (c *comparison) updateFunctions(gap *draft, needs Needs) {
	for _, signature := range needs.Functions {
		c.provideFunction(gap, signature)
	}
}

func (c *comparison) provideFunction(gap *draft, signature string) {
	key := canonical(signature)
	want := c.theirFunctions[key]
	have := c.ourFunctions[key]
	if want == nil || !c.firstTime("function", key) {
		return
	}
	if have != nil && have.Body == want.Body && canonical(have.Definition) == canonical(want.Definition) {
		// What it calls may still differ. A namesake that is missing may not be the one that is called.
		for _, called := range want.Needs.Functions {
			if c.ourFunctions[canonical(called)] != nil {
				c.provideFunction(gap, called)
			}
		}
		return
	}
	c.provide(gap, want.Needs)
	c.provideSchema(gap, want.Schema)
	gap.sql(want.Definition)
	if have != nil {
		gap.note("The new primary has another " + want.Signature + ": replacing it changes all that calls it there.")
		return
	}
	c.copyRights(gap, want)
}

// copyRights keeps a new SECURITY DEFINER function from running as the superuser who creates it, or for everyone.
func (c *comparison) copyRights(gap *draft, f *Function) {
	if f.Owner != "" {
		c.provideRole(gap, f.Owner)
		gap.sql("ALTER ROUTINE", f.Signature, "OWNER TO", pg.Ident(f.Owner))
	}
	if !f.Restricted {
		return
	}
	gap.sql("REVOKE EXECUTE ON ROUTINE", f.Signature, "FROM PUBLIC")
	for _, caller := range f.Callers {
		c.provideRole(gap, caller)
		gap.sql("GRANT EXECUTE ON ROUTINE", f.Signature, "TO", pg.Ident(caller))
	}
}

func (c *comparison) provideSchema(gap *draft, schema string) {
	if !slices.Contains(c.ours.found.Schemas, schema) && c.firstTime("schema", schema) {
		gap.sql("CREATE SCHEMA", pg.Ident(schema))
	}
}

func (c *comparison) provideExtension(gap *draft, e Extension) {
	if !slices.Contains(c.ours.found.Extensions, e.Name) && c.firstTime("extension", e.Name) {
		c.provideSchema(gap, e.Schema)
		gap.sql("CREATE EXTENSION IF NOT EXISTS", pg.Ident(e.Name), "SCHEMA", pg.Ident(e.Schema), "CASCADE")
	}
}

func (c *comparison) provideRole(gap *draft, name string) {
	isNamed := func(r Role) bool { return r.Name == name }
	if name == "" || slices.ContainsFunc(c.ours.Roles, isNamed) || !c.firstTime("role", name) {
		return
	}
	login := "NOLOGIN"
	if role := catalog.Find(c.theirs.Roles, isNamed); role != nil && role.Login {
		login = "LOGIN"
	}
	gap.sql("CREATE ROLE", pg.Ident(name), login)
	gap.note("The new primary lacks the role " + name + ", which is created without a password or members.")
}
