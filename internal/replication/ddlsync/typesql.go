package ddlsync

import (
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// createTypeSQL leaves a domain's constraints out.
func createTypeSQL(t *catalog.Type) string {
	var parts []string
	switch t.Kind {
	case catalog.Enum:
		for _, label := range t.Labels {
			parts = append(parts, pg.Literal(label.Name))
		}
		return "CREATE TYPE " + t.SQL() + " AS ENUM (" + strings.Join(parts, ", ") + ")"
	case catalog.Domain:
		return "CREATE DOMAIN " + t.SQL() + " AS " + typeClause(catalog.Column{Type: t.Base, Collation: t.Collation})
	case catalog.Range:
		parts = []string{"subtype = " + t.Base, "multirange_type_name = " + t.Multirange}
		if t.Collation != "" {
			parts = append(parts, "collation = "+t.Collation)
		}
		if t.OperatorClass != "" {
			parts = append(parts, "subtype_opclass = "+t.OperatorClass)
		}
		return "CREATE TYPE " + t.SQL() + " AS RANGE (" + strings.Join(parts, ", ") + ")"
	}
	for _, column := range t.Columns {
		parts = append(parts, pg.Ident(column.Name)+" "+typeClause(column))
	}
	return "CREATE TYPE " + t.SQL() + " AS (" + strings.Join(parts, ", ") + ")"
}

// loosenDomainSQL returns the statements that drop the constraints which the origin has dropped, renamed or replaced.
func loosenDomainSQL(old, now *catalog.Type) (statements []string) {
	alter := "ALTER DOMAIN " + now.SQL() + " "
	if old.NotNull && !now.NotNull {
		statements = append(statements, alter+"DROP NOT NULL")
	}
	for _, check := range old.Checks {
		kept := checkNamed(now.Checks, check.Name)
		// Waiving a check gives it another OID.
		if kept == nil || kept.OID != check.OID && (check.Waived || !kept.Waived) {
			statements = append(statements, alter+"DROP CONSTRAINT IF EXISTS "+pg.Ident(check.Name))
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
