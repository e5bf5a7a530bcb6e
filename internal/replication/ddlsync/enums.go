package ddlsync

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Labels adds enum labels before the transaction that needs them begins, because PostgreSQL does not let a
// transaction use a label that it has added itself.
type Labels struct {
	// types has each enum with its labels under the names that they have here.
	types map[uint32]catalog.Type
	// used has the names that labels have had in the transaction so far.
	used map[usedName]bool
}

type usedName struct {
	enum uint32
	name string
}

// NewLabels starts from the types that the replica tables have before the transaction.
func NewLabels(tables catalog.ReplicaTables) *Labels {
	return &Labels{tables.Types(), map[usedName]bool{}}
}

// Add takes the transaction's descriptions in order. It must run outside a transaction.
func (l *Labels) Add(ctx context.Context, db pg.Querier, table *catalog.Table) error {
	for _, now := range table.Types {
		old, known := l.types[now.OID]
		if now.Kind != catalog.Enum || known && slices.Equal(old.Labels, now.Labels) {
			continue
		}
		if !known && nameInUse(l.types, &now) {
			continue // it replaces another type, and will be created with all its labels
		}
		if !known {
			old = catalog.Type{Schema: now.Schema, Name: now.Name}
		}
		here, err := typeHere(ctx, db, &old)
		if err == nil && here == nil { // the DBA may have renamed it already
			old.Schema = now.Schema
			old.Name = now.Name
			here, err = typeHere(ctx, db, &old)
		}
		if err != nil {
			return err
		}
		if here == nil || here.Kind != catalog.Enum {
			continue
		}
		names := labelNames(&old, &now, here)
		for i, label := range now.Labels {
			if !hasLabel(here, names[i]) && l.used[usedName{now.OID, label.Name}] {
				names[i] = tempLabelName(label)
			}
			l.used[usedName{now.OID, label.Name}] = true
		}
		for _, sql := range addLabels(&old, names, here) {
			if _, err := db.Exec(ctx, sql); err != nil {
				return statement{sql: sql, about: "type " + now.Schema + "." + now.Name}.fault(err)
			}
		}
		old.Labels = nil
		for i, label := range now.Labels {
			old.Labels = append(old.Labels, catalog.Label{OID: label.OID, Name: names[i]})
		}
		l.types[now.OID] = old
	}
	return nil
}

func tempLabelName(label catalog.Label) string { return fmt.Sprintf("satchel:%d", label.OID) }

func hasLabel(t *catalog.Type, name string) bool {
	return slices.ContainsFunc(t.Labels, func(l catalog.Label) bool { return l.Name == name })
}

// labelNames returns the name that each of now's labels has here, or is to be added under. A new label
// whose name is not free yet gets a temporary one.
func labelNames(old, now, here *catalog.Type) []string {
	names := make([]string, len(now.Labels))
	for i, label := range now.Labels {
		was := catalog.Find(old.Labels, func(l catalog.Label) bool { return l.OID == label.OID })
		nameTaken := was == nil && hasLabel(old, label.Name) && !renamedHere(old, now, here, label.Name)
		switch {
		case nameTaken || hasLabel(here, tempLabelName(label)):
			names[i] = tempLabelName(label)
		case was != nil && hasLabel(here, was.Name) && !renamedHere(old, now, here, was.Name):
			names[i] = was.Name
		default:
			names[i] = label.Name
		}
	}
	return names
}

// renamedHere reports whether the label that had the name already has its new one here.
func renamedHere(old, now, here *catalog.Type, name string) bool {
	was := catalog.Find(old.Labels, func(l catalog.Label) bool { return l.Name == name })
	renamed := catalog.Find(now.Labels, func(l catalog.Label) bool { return l.OID == was.OID })
	return renamed != nil && !hasLabel(old, renamed.Name) && hasLabel(here, renamed.Name)
}

// addLabels returns the statements that add those of names that the type here lacks, each in its place.
func addLabels(typ *catalog.Type, names []string, here *catalog.Type) (statements []string) {
	for i, name := range names {
		if hasLabel(here, name) {
			continue
		}
		sql := "ALTER TYPE " + typ.SQL() + " ADD VALUE IF NOT EXISTS " + pg.Literal(name)
		if i > 0 {
			sql += " AFTER " + pg.Literal(names[i-1])
		} else if len(here.Labels) > 0 {
			sql += " BEFORE " + pg.Literal(here.Labels[0].Name)
		}
		statements = append(statements, sql)
	}
	return statements
}

// alterEnumSQL returns the statements that give the enum here the origin's labels.
func alterEnumSQL(old, now, here *catalog.Type) []string {
	names := labelNames(old, now, here)
	statements := addLabels(now, names, here)
	rename := func(from, to string) {
		statements = append(statements, "ALTER TYPE "+now.SQL()+" RENAME VALUE "+pg.Literal(from)+" TO "+pg.Literal(to))
	}
	// Labels may swap names, so they all get temporary ones first.
	for i, label := range now.Labels {
		if names[i] != label.Name && names[i] != tempLabelName(label) {
			rename(names[i], tempLabelName(label))
		}
	}
	for i, label := range now.Labels {
		if names[i] != label.Name {
			rename(tempLabelName(label), label.Name)
		}
	}
	return statements
}
