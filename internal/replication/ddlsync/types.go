package ddlsync

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// syncTypes makes and alters the types that the tables use. None is ever
// dropped, as the DBA's own objects may use it too.
func (m *Migration) syncTypes(ctx context.Context) error {
	before := m.Tables.Types()
	var changed []catalog.Type
	for _, t := range m.targets {
		for _, now := range t.now.Types {
			if !reflect.DeepEqual(before[now.OID], now) && !slices.ContainsFunc(changed, func(t catalog.Type) bool { return t.OID == now.OID }) {
				changed = append(changed, now)
			}
		}
	}
	if err := m.renameTypes(ctx, before, changed); err != nil {
		return err
	}
	for _, now := range changed {
		if err := m.syncType(ctx, before, &now); err != nil {
			return err
		}
	}
	return nil
}

// typeHere describes the type of that name here, or returns nil.
func typeHere(ctx context.Context, db pg.Querier, t *catalog.Type) (here *catalog.Type, err error) {
	err = db.QueryRow(ctx, `SELECT satchel_private.describe_type(to_regtype($1))`, t.SQL()).Scan(&here)
	return here, err
}

func (m *Migration) alterType(ctx context.Context, t *catalog.Type, statements ...string) error {
	for _, sql := range statements {
		s := statement{sql: sql, about: "type " + t.Schema + "." + t.Name}
		for _, check := range t.Checks {
			if strings.Contains(sql, check.Definition) {
				s = s.using(check.Operators)
			}
		}
		if err := m.exec(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// renameTypes gives the renamed types temporary names first, as types may swap names.
func (m *Migration) renameTypes(ctx context.Context, before map[uint32]catalog.Type, changed []catalog.Type) error {
	var moving []func(context.Context) error
	for _, now := range changed {
		old, known := before[now.OID]
		if !known || old.SQL() == now.SQL() {
			continue
		}
		here, err := typeHere(ctx, m.Conn, &old)
		if err != nil {
			return err
		}
		if here == nil {
			continue
		}
		if err := m.alterType(ctx, &now, "ALTER TYPE "+old.SQL()+" RENAME TO "+tempName(here.OID)); err != nil {
			return err
		}
		moving = append(moving, func(ctx context.Context) error {
			if err := m.ensureSchema(ctx, now.Schema); err != nil {
				return err
			}
			if err := m.freeTypeName(ctx, &now); err != nil {
				return err
			}
			return m.alterType(ctx, &now,
				"ALTER TYPE "+pg.Ident(old.Schema, tempName(here.OID))+" SET SCHEMA "+pg.Ident(now.Schema),
				"ALTER TYPE "+pg.Ident(now.Schema, tempName(here.OID))+" RENAME TO "+pg.Ident(now.Name))
		})
	}
	return runSteps(ctx, moving...)
}

// freeTypeName renames the type that has t's name here, if any. Whatever uses that type goes on doing so.
func (m *Migration) freeTypeName(ctx context.Context, t *catalog.Type) error {
	here, err := typeHere(ctx, m.Conn, t)
	if err != nil || here == nil {
		return err
	}
	free, err := m.freeName(ctx, t.Schema, t.Name)
	if err != nil {
		return err
	}
	if here.Multirange != "" {
		if err := m.alterType(ctx, t, "ALTER TYPE "+here.Multirange+" RENAME TO "+pg.Ident("multi_"+free)); err != nil {
			return err
		}
	}
	return m.alterType(ctx, t, "ALTER TYPE "+t.SQL()+" RENAME TO "+pg.Ident(free))
}

// nameInUse reports whether another of the types has t's name.
func nameInUse(types map[uint32]catalog.Type, t *catalog.Type) bool {
	for _, other := range types {
		if other.OID != t.OID && other.SQL() == t.SQL() {
			return true
		}
	}
	return false
}

func (m *Migration) syncType(ctx context.Context, before map[uint32]catalog.Type, now *catalog.Type) error {
	here, err := typeHere(ctx, m.Conn, now)
	if err != nil {
		return err
	}
	old, known := before[now.OID]
	if here != nil && !known {
		if here, err = m.adoptType(ctx, here, now, nameInUse(before, now)); err != nil {
			return err
		}
	}
	switch {
	case here == nil:
		if err := m.ensureSchema(ctx, now.Schema); err != nil {
			return err
		}
		return m.alterType(ctx, now, createType(now))
	case now.Kind == catalog.Enum:
		return m.alterType(ctx, now, alterEnumSQL(&old, now, here)...)
	case now.Kind == catalog.Composite:
		return m.alterType(ctx, now, alterCompositeSQL(&old, now, here)...)
	case now.Kind == catalog.Domain && known:
		if !old.NotNull && now.NotNull && !here.NotNull { // the rows from before a copy may have NULLs
			m.postponed = append(m.postponed, statement{sql: "ALTER DOMAIN " + now.SQL() + " SET NOT NULL", about: "type " + now.Schema + "." + now.Name})
		}
		return m.alterType(ctx, now, alterDomainSQL(&old, now, here)...)
	}
	return nil
}

// adoptType returns the type here if it can serve as the origin's new type of the same name, and nil if a
// new one must be created. A type that differs is renamed out of the way if the origin has replaced it, or
// if nothing uses it.
func (m *Migration) adoptType(ctx context.Context, here, now *catalog.Type, replaced bool) (*catalog.Type, error) {
	if sameType(here, now) {
		return here, nil
	}
	var used bool
	err := m.Conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_type t, pg_depend WHERE t.oid = $1 AND refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, t.typarray)
		               AND deptype = 'n' AND classid = 'pg_class'::regclass)`, here.OID).Scan(&used)
	switch {
	case err != nil:
		return nil, err
	case replaced || !used:
		return nil, m.freeTypeName(ctx, now)
	case fitsType(here, now):
		return here, nil
	}
	free, err := m.freeName(ctx, now.Schema, now.Name)
	if err != nil {
		return nil, err
	}
	return nil, &status.Fault{
		Cause:  fmt.Sprintf("type %s.%s from %q is defined otherwise here, and is in use", now.Schema, now.Name, m.Origin),
		Remedy: fmt.Sprintf("to let Satchel create its own, run ALTER TYPE %s RENAME TO %s;", now.SQL(), pg.Ident(free)),
	}
}

// fitsType reports whether the type here can store now's values, once labels or attributes have been added
// to it.
func fitsType(here, now *catalog.Type) bool {
	return here.Kind == now.Kind && here.Base == now.Base && len(here.Columns) <= len(now.Columns) &&
		slices.EqualFunc(here.Columns, now.Columns[:len(here.Columns)], func(a, b catalog.Column) bool { return a.Name == b.Name && a.Type == b.Type })
}

func sameType(here, now *catalog.Type) bool {
	hasCheck := func(t *catalog.Type, k catalog.Check) bool {
		return slices.ContainsFunc(t.Checks, func(other catalog.Check) bool { return other.Definition == k.Definition })
	}
	if !fitsType(here, now) || len(here.Columns) != len(now.Columns) {
		return false
	}
	if here.NotNull != now.NotNull || here.Collation != now.Collation {
		return false
	}
	sameLabels := slices.EqualFunc(here.Labels, now.Labels, func(a, b catalog.Label) bool { return a.Name == b.Name })
	hasExtraCheck := slices.ContainsFunc(here.Checks, func(k catalog.Check) bool { return !hasCheck(now, k) })
	lacksCheck := slices.ContainsFunc(now.Checks, func(k catalog.Check) bool { return k.Carried && !hasCheck(here, k) })
	return sameLabels && !hasExtraCheck && !lacksCheck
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
		parts = []string{"subtype = " + t.Base, "multirange_type_name = " + t.Multirange}
		if t.Collation != "" {
			parts = append(parts, "collation = "+t.Collation)
		}
		return "CREATE TYPE " + t.SQL() + " AS RANGE (" + strings.Join(parts, ", ") + ")"
	}
	for _, column := range t.Columns {
		parts = append(parts, pg.Ident(column.Name)+" "+typeClause(column))
	}
	return "CREATE TYPE " + t.SQL() + " AS (" + strings.Join(parts, ", ") + ")"
}

// alterDomainSQL returns the statements that give the domain here the origin's constraints. It adds them as
// NOT VALID: the origin has checked its own rows, and the rest are the DBA's.
func alterDomainSQL(old, now, here *catalog.Type) (statements []string) {
	alter := "ALTER DOMAIN " + now.SQL() + " "
	if old.NotNull && !now.NotNull {
		statements = append(statements, alter+"DROP NOT NULL")
	}
	var dropped []string
	for _, check := range old.Checks {
		if kept := checkNamed(now.Checks, check.Name); kept == nil || kept.OID != check.OID {
			statements = append(statements, alter+"DROP CONSTRAINT IF EXISTS "+pg.Ident(check.Name))
			dropped = append(dropped, check.Name)
		}
	}
	for _, check := range now.Checks {
		if check.Carried && (checkNamed(here.Checks, check.Name) == nil || slices.Contains(dropped, check.Name)) {
			statements = append(statements, alter+"ADD CONSTRAINT "+pg.Ident(check.Name)+" "+check.Definition+" NOT VALID")
		}
	}
	return statements
}

// alterCompositeSQL returns the statements that give the composite type here the origin's attributes. They
// must stay in the origin's order, as a value's text lists them by position.
func alterCompositeSQL(old, now, here *catalog.Type) (statements []string) {
	alter := "ALTER TYPE " + now.SQL() + " "
	names := catalog.Names(here.Columns)
	if !slices.Equal(names, catalog.Names(old.Columns)) && slices.Equal(names, catalog.Names(now.Columns)) {
		return nil // the DBA has done it
	}
	var finalRenames []string
	for _, was := range old.Columns {
		at := slices.IndexFunc(here.Columns, func(c catalog.Column) bool { return c.Name == was.Name })
		kept := catalog.Find(now.Columns, func(c catalog.Column) bool { return c.Num == was.Num })
		if at < 0 {
			continue
		}
		if kept == nil {
			statements = append(statements, alter+"DROP ATTRIBUTE "+pg.Ident(was.Name))
			names[at] = ""
			continue
		}
		if kept.TypeOID != was.TypeOID || kept.TypeMod != was.TypeMod {
			statements = append(statements, alter+"ALTER ATTRIBUTE "+pg.Ident(was.Name)+" TYPE "+typeClause(*kept))
		}
		if kept.Name != was.Name {
			statements = append(statements, alter+"RENAME ATTRIBUTE "+pg.Ident(was.Name)+" TO "+tempName(uint32(at)))
			finalRenames = append(finalRenames, alter+"RENAME ATTRIBUTE "+tempName(uint32(at))+" TO "+pg.Ident(kept.Name))
			names[at] = kept.Name
		}
	}
	statements = append(statements, finalRenames...)
	for _, column := range now.Columns {
		if !slices.Contains(names, column.Name) {
			statements = append(statements, alter+"ADD ATTRIBUTE "+pg.Ident(column.Name)+" "+typeClause(column))
		}
	}
	return statements
}
