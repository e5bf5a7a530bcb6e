package reshape

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"satchel/internal/catalog"
	"satchel/internal/pg"
)

// followTypes makes and alters the types that the tables use. None is ever
// dropped, as the DBA's own objects may use it too.
func (c *Change) followTypes(ctx context.Context) error {
	before, done := c.Held.types(), map[uint32]bool{}
	for _, t := range c.targets {
		for _, now := range t.now.Types {
			old, known := before[now.OID]
			if done[now.OID] || known && reflect.DeepEqual(old, now) {
				continue
			}
			done[now.OID] = true
			if !known {
				old = catalog.Type{Schema: now.Schema, Name: now.Name}
			}
			if err := c.followType(ctx, &old, &now); err != nil {
				return err
			}
		}
	}
	return nil
}

// typeHere describes the type of that name here, or returns nil.
func typeHere(ctx context.Context, db pg.Querier, t *catalog.Type) (here *catalog.Type, err error) {
	err = db.QueryRow(ctx, `SELECT satchel_private.describe_type(to_regtype($1))`, t.SQL()).Scan(&here)
	return here, err
}

func (c *Change) followType(ctx context.Context, old, now *catalog.Type) error {
	do := func(statements ...string) error {
		for _, sql := range statements {
			if err := c.exec(ctx, statement{sql: sql, about: "type " + now.Schema + "." + now.Name}); err != nil {
				return err
			}
		}
		return nil
	}
	here, err := typeHere(ctx, c.Conn, now)
	if err == nil && here == nil {
		if err = c.ensureSchema(ctx, now.Schema); err == nil {
			here, err = typeHere(ctx, c.Conn, old)
		}
		if err == nil && here == nil {
			return do(createType(now))
		} else if err == nil {
			err = do(moveType(old, now)...)
		}
	}
	if err != nil {
		return err
	}
	switch now.Kind {
	case catalog.Enum:
		return do(followLabels(old, now, here)...)
	case catalog.Domain:
		return do(followDomain(old, now, here)...)
	case catalog.Composite:
		return do(followAttributes(old, now, here)...)
	}
	return nil
}

func createType(t *catalog.Type) string {
	var parts []string
	switch t.Kind {
	case catalog.Enum:
		for _, label := range t.Labels {
			parts = append(parts, pg.Literal(label.Name))
		}
		return "CREATE TYPE " + t.SQL() + " AS ENUM (" + strings.Join(parts, ", ") + ")"
	case catalog.Domain:
		parts = []string{"CREATE DOMAIN", t.SQL(), "AS", typeClause(catalog.Column{Type: t.Base, Collation: t.Collation})}
		if t.NotNull {
			parts = append(parts, "NOT NULL")
		}
		for _, check := range t.Checks {
			if check.Carried {
				parts = append(parts, "CONSTRAINT", pg.Ident(check.Name), check.Definition)
			}
		}
		return strings.Join(parts, " ")
	case catalog.Range:
		if parts = []string{"subtype = " + t.Base, "multirange_type_name = " + t.Multirange}; t.Collation != "" {
			parts = append(parts, "collation = "+t.Collation)
		}
		return "CREATE TYPE " + t.SQL() + " AS RANGE (" + strings.Join(parts, ", ") + ")"
	}
	for _, column := range t.Columns {
		parts = append(parts, pg.Ident(column.Name)+" "+typeClause(column))
	}
	return "CREATE TYPE " + t.SQL() + " AS (" + strings.Join(parts, ", ") + ")"
}

func moveType(old, now *catalog.Type) (statements []string) {
	if old.Name != now.Name {
		statements = append(statements, "ALTER TYPE "+old.SQL()+" RENAME TO "+pg.Ident(now.Name))
	}
	if old.Schema != now.Schema {
		statements = append(statements, "ALTER TYPE "+pg.Ident(old.Schema, now.Name)+" SET SCHEMA "+pg.Ident(now.Schema))
	}
	return statements
}

// followDomain leaves the rows here unchecked: the origin has checked its own,
// and the rest are the DBA's.
func followDomain(old, now, here *catalog.Type) (statements []string) {
	alter := "ALTER DOMAIN " + now.SQL() + " "
	if old.NotNull && !now.NotNull {
		statements = append(statements, alter+"DROP NOT NULL")
	} else if old.OID != 0 && !old.NotNull && now.NotNull && !here.NotNull {
		statements = append(statements, alter+"SET NOT NULL")
	}
	var dropped []string
	for _, check := range old.Checks {
		if kept := catalog.Find(now.Checks, sameCheck(check)); kept == nil || kept.Name != check.Name {
			statements, dropped = append(statements, alter+"DROP CONSTRAINT IF EXISTS "+pg.Ident(check.Name)), append(dropped, check.Name)
		}
	}
	for _, check := range now.Checks {
		if old.OID != 0 && check.Carried && (checkNamed(here.Checks, check.Name) == nil || slices.Contains(dropped, check.Name)) {
			statements = append(statements, alter+"ADD CONSTRAINT "+pg.Ident(check.Name)+" "+check.Definition+" NOT VALID")
		}
	}
	return statements
}

func followAttributes(old, now, here *catalog.Type) (statements []string) {
	alter := "ALTER TYPE " + now.SQL() + " "
	names := catalog.Names(here.Columns)
	for _, was := range old.Columns {
		at := slices.Index(names, was.Name)
		kept := catalog.Find(now.Columns, func(c catalog.Column) bool { return c.Num == was.Num })
		if at >= 0 && kept == nil {
			statements, names[at] = append(statements, alter+"DROP ATTRIBUTE "+pg.Ident(was.Name)), ""
		} else if at >= 0 && !slices.Contains(names, kept.Name) {
			statements, names[at] = append(statements, alter+"RENAME ATTRIBUTE "+pg.Ident(was.Name)+" TO "+pg.Ident(kept.Name)), kept.Name
		}
	}
	for _, column := range now.Columns {
		if !slices.Contains(names, column.Name) {
			statements = append(statements, alter+"ADD ATTRIBUTE "+pg.Ident(column.Name)+" "+typeClause(column))
		}
	}
	return statements
}
