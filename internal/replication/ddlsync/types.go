package ddlsync

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// findChangedTypes lists the types of the targets that are not as they were before, each after those that it is built from.
func (m *Migration) findChangedTypes(before map[uint32]catalog.Type) (changed []catalog.Type) {
	seen := map[uint32]bool{}
	for _, t := range m.targets {
		for _, now := range t.now.Types {
			if !seen[now.OID] && !reflect.DeepEqual(before[now.OID], now) {
				changed = append(changed, now)
			}
			seen[now.OID] = true
		}
	}
	return changed
}

// syncTypes makes and alters the types that the tables use. None is ever
// dropped, as the DBA's own objects may use it too.
func (m *Migration) syncTypes(ctx context.Context) error {
	if err := runSteps(ctx, m.typeRenames...); err != nil || len(m.changedTypes) == 0 {
		return err
	}
	before := m.Tables.Types()
	for _, now := range m.changedTypes {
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
		if err := m.exec(ctx, statement{sql: sql, about: "type " + t.Schema + "." + t.Name}); err != nil {
			return err
		}
	}
	return nil
}

// beginTypeRenames gives the renamed types temporary names, as other types and tables may take their old ones.
func (m *Migration) beginTypeRenames(ctx context.Context) error {
	before := m.Tables.Types()
	m.changedTypes = m.findChangedTypes(before)
	for _, now := range m.changedTypes {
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
		m.typeRenames = append(m.typeRenames, func(ctx context.Context) error {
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
	return nil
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
		return m.createType(ctx, now)
	case now.Kind == catalog.Enum:
		return m.alterType(ctx, now, alterEnumSQL(&old, now, here)...)
	case now.Kind == catalog.Composite:
		return m.alterType(ctx, now, alterCompositeSQL(&old, now, here)...)
	case now.Kind == catalog.Domain && known:
		if !old.NotNull && now.NotNull && !here.NotNull { // the rows from before a copy may have NULLs
			m.postponed = append(m.postponed, statement{sql: "ALTER DOMAIN " + now.SQL() + " SET NOT NULL", about: "type " + now.Schema + "." + now.Name})
		}
		if err := m.alterType(ctx, now, loosenDomainSQL(&old, now)...); err != nil {
			return err
		}
		// The origin has checked its own rows, and the rest are the DBA's.
		return m.addDomainChecks(ctx, now, " NOT VALID")
	}
	return nil
}

func (m *Migration) createType(ctx context.Context, t *catalog.Type) error {
	if t.Kind == catalog.Composite { // it shares its names with sequences and indexes
		if err := m.claimName(ctx, t.Schema, t.Name, "is a type there, and something else here"); err != nil {
			return err
		}
	}
	if t.Kind == catalog.Range {
		if err := m.claimRangeNames(ctx, t); err != nil {
			return err
		}
	}
	if err := m.alterType(ctx, t, createTypeSQL(t)); err != nil || t.Kind != catalog.Domain {
		return err
	}
	// NOT NULL comes last, as newer servers give it a name, which a check may need.
	if err := m.addDomainChecks(ctx, t, ""); err != nil || !t.NotNull {
		return err
	}
	return m.alterType(ctx, t, "ALTER DOMAIN "+t.SQL()+" SET NOT NULL")
}

// claimRangeNames frees the further names that a range type takes: its multirange's, and those of the
// functions that construct both. PostgreSQL leaves such functions as they are when it renames their type.
func (m *Migration) claimRangeNames(ctx context.Context, t *catalog.Type) error {
	var schema, multirange string
	if err := m.Conn.QueryRow(ctx, `SELECT name[1], name[2] FROM parse_ident($1) AS name`, t.Multirange).Scan(&schema, &multirange); err != nil {
		return err
	}
	if err := m.claimName(ctx, schema, multirange, "is a multirange type there, and something else here"); err != nil {
		return err
	}
	var renames []string
	err := m.Conn.QueryRow(ctx, `
		SELECT ARRAY(
			SELECT format('ALTER FUNCTION %s RENAME TO %I', f.oid::regprocedure, t.typname) FROM pg_proc f JOIN pg_type t ON t.oid = f.prorettype
			WHERE f.proname = ANY ($1::name[]) AND f.proname <> t.typname AND f.prosrc ~ '^(multi)?range_constructor\d$' AND f.oid >= 16384)`,
		[]string{t.Name, multirange}).Scan(&renames)
	if err != nil {
		return err
	}
	return m.alterType(ctx, t, renames...)
}

// addDomainChecks adds the origin's checks that a domain here lacks, with the given words after each.
func (m *Migration) addDomainChecks(ctx context.Context, t *catalog.Type, validity string) error {
	here, err := typeHere(ctx, m.Conn, t)
	if err != nil {
		return err
	}
	m.leftOut.domains = append(m.leftOut.domains, here.OID)
	for _, check := range t.Checks {
		if checkNamed(here.Checks, check.Name) != nil {
			continue
		}
		part := omission{domain: here.OID, kind: status.Check, name: check.Name}
		if reason := whyNotAdded(check); reason != "" {
			m.leaveOut(part, reason)
			continue
		}
		s := statement{sql: "ALTER DOMAIN " + t.SQL() + " ADD CONSTRAINT " + pg.Ident(check.Name) + " " + check.Definition + validity, about: "type " + t.Schema + "." + t.Name}
		if _, err := m.addOrLeaveOut(ctx, part, s.using(check.Operators)); err != nil {
			return err
		}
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
	var used, isRowType bool
	err := m.Conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_type t, pg_depend WHERE t.oid = $1 AND refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, t.typarray)
		               AND deptype = 'n' AND classid = 'pg_class'::regclass) AND satchel_private.is_type_used($1),
		       EXISTS (SELECT FROM pg_type t JOIN pg_class c ON c.oid = typrelid WHERE t.oid = $1 AND relkind <> 'c')`, here.OID).Scan(&used, &isRowType)
	switch {
	case err != nil:
		return nil, err
	case isRowType:
		return nil, m.claimName(ctx, now.Schema, now.Name, "is a type there, and a table or view with other columns here")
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
	return here.Kind == now.Kind && here.Base == now.Base && here.OperatorClass == now.OperatorClass && len(here.Columns) <= len(now.Columns) &&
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
	lacksCheck := slices.ContainsFunc(now.Checks, func(k catalog.Check) bool { return whyNotAdded(k) == "" && !hasCheck(here, k) })
	return sameLabels && !hasExtraCheck && !lacksCheck
}
