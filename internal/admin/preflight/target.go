package preflight

import (
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/projector"
)

// target is the table that a projection is to fill at one replica.
type target struct {
	rule     placement.Rule
	database string
	// sent is nil unless the origin is beside this node too.
	sent []catalog.Column
}

// judge takes what has the table's name now. It only warns, as the origin's file and table decide what arrives.
func (t target) judge(family []projector.Relation) []Finding {
	if len(family) == 0 {
		return t.missingLocalColumns(&catalog.Table{}, "make the table with it, or add it once Satchel has made the table")
	}
	here := family[0]
	switch {
	case !here.IsTable():
		return []Finding{t.unfit("it is not a table (its kind is "+here.Kind+")", `drop or rename it, or give the projection another name with as = "schema.table"`)}
	case !here.IsLogged:
		return []Finding{t.unfit("it is unlogged, and a crash would empty it", "run ALTER TABLE "+here.Table.SQL()+" SET LOGGED")}
	}
	findings := t.missingLocalColumns(&here.Table, "correct the name, or add it with ALTER TABLE "+here.Table.SQL()+" ADD COLUMN")
	// Once a table is fed, Satchel itself alters and drops the columns that it has sent.
	isNew := !here.IsFed && t.sent != nil
	for _, name := range here.Required {
		isLeftOut := isNew || slices.Contains(t.rule.Projection.LocalColumns, name)
		if isLeftOut && !slices.Contains(catalog.Names(t.sent), name) {
			findings = append(findings, t.unfit("its column "+name+" is NOT NULL, has no default and is not sent, so no row can be added",
				fmt.Sprintf("run ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL, or give the column a default", here.Table.SQL(), pg.Ident(name))))
		}
	}
	if isNew {
		findings = append(findings, t.mismatchedColumns(&here.Table)...)
	}
	return findings
}

func (t target) missingLocalColumns(here *catalog.Table, remedy string) (findings []Finding) {
	p := t.rule.Projection
	for _, name := range p.LocalColumns {
		if here.ColumnNamed(name) == nil {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("%s: %s is in local_columns, and %q has no such column in %s", p.Lines.LocalColumns, name, t.database, t.rule.Target()),
				Remedy:  remedy,
			})
		}
	}
	return findings
}

func (t target) mismatchedColumns(here *catalog.Table) (findings []Finding) {
	for _, theirs := range t.sent {
		ours := here.ColumnNamed(theirs.Name)
		if ours == nil {
			continue // Satchel adds it
		}
		name := pg.Ident(ours.Name)
		alter := "run ALTER TABLE " + here.SQL() + " ALTER COLUMN " + name
		switch {
		case ours.Generated != "":
			findings = append(findings, t.unfit("its column "+ours.Name+" is generated", "leave it out of the projection's columns, or "+alter+" DROP EXPRESSION"))
		case !catalog.Holds(*ours, theirs):
			findings = append(findings, t.unfit(fmt.Sprintf("its column %s is %s, and %s is sent", ours.Name, ours.Type, theirs.Type),
				fmt.Sprintf("cast it to %s in the projection's columns, or %s TYPE %s USING %s::%[3]s", ours.Type, alter, theirs.Type, name)))
		}
	}
	return findings
}

func (t target) unfit(why, remedy string) Finding {
	return Finding{
		Problem: fmt.Sprintf("%s: %s in %q cannot take the projection, as %s", t.rule.Projection.Lines.From, t.rule.Target(), t.database, why),
		Remedy:  remedy,
	}
}
