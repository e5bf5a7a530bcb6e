package ddlsync

import (
	"context"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// dropForeignKeys drops those here that repeat one that the origin has dropped.
func (c *Change) dropForeignKeys(ctx context.Context, t *target) error {
	if t.first == nil {
		return nil
	}
	for _, key := range t.was.ForeignKeys {
		parent := c.Held[key.Parent]
		if parent == nil || slices.ContainsFunc(t.now.ForeignKeys, func(k catalog.ForeignKey) bool {
			return k.Parent == key.Parent && slices.Equal(k.Columns, key.Columns) && slices.Equal(k.ParentColumns, key.ParentColumns)
		}) {
			continue
		}
		mirror := catalog.Find(t.first.ForeignKeys, func(k catalog.ForeignKey) bool {
			return k.Parent == parent.Local && !k.Inherited &&
				slices.EqualFunc(k.Columns, key.Columns, func(ours, theirs int16) bool { return ours == t.numbers[theirs] })
		})
		if mirror != nil {
			if err := c.exec(ctx, t.on("ALTER TABLE", t.first.SQL(), "DROP CONSTRAINT IF EXISTS", pg.Ident(mirror.Name))); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkNamed(checks []catalog.Check, name string) *catalog.Check {
	return catalog.Find(checks, func(k catalog.Check) bool { return k.Name == name })
}

func noInherit(k catalog.Check) bool { return strings.HasSuffix(k.Definition, " NO INHERIT") }

// followChecks drops and renames checks. A parent's turn comes first, and may do its children's work.
func (c *Change) followChecks(ctx context.Context, t *target) error {
	if t.first == nil {
		return nil
	}
	here, err := c.look(ctx, t)
	if err != nil {
		return err
	}
	alter := func(words ...string) statement { return t.on(append([]string{"ALTER TABLE", here.SQL()}, words...)...) }
	var statements, arrivals []statement
	for i, place := range pair(checkParts(t.was), checkParts(t.now)) {
		old := t.was.Checks[i]
		first := checkNamed(t.first.Checks, old.Name)
		if first != nil && t.shared && place < 0 && t.succeeds(*first) {
			continue
		}
		if first == nil {
			if place >= 0 && old.Carried {
				t.declinedChecks = append(t.declinedChecks, t.now.Checks[place].Name)
			}
			continue
		}
		switch local := catalog.Find(here.Checks, func(k catalog.Check) bool { return k.OID == first.OID }); {
		case local == nil:
		case place < 0 || old.Carried && !t.now.Checks[place].Carried: // added again, and not valid for all rows
			statements = append(statements, alter("DROP CONSTRAINT", pg.Ident(local.Name)))
		case local.Name != t.now.Checks[place].Name:
			statements = append(statements, alter("RENAME CONSTRAINT", pg.Ident(local.Name), "TO", aside(local.OID)).harmless())
			arrivals = append(arrivals, alter("RENAME CONSTRAINT", aside(local.OID), "TO", pg.Ident(t.now.Checks[place].Name)).harmless())
		}
	}
	return c.exec(ctx, append(statements, arrivals...)...)
}

// succeeds reports whether a check here differs from the origin's old one of its name, which the DBA has then replaced already.
func (t *target) succeeds(local catalog.Check) bool {
	return numbered(local.Definition, t.asOrigin()) != numbered(checkNamed(t.was.Checks, local.Name).Definition, t.was)
}

func (c *Change) addChecks(ctx context.Context, t *target) error {
	for _, check := range t.now.Checks {
		if !check.Carried || !t.created && t.was == nil || slices.Contains(t.declinedChecks, check.Name) {
			continue
		}
		here, err := c.look(ctx, t)
		if err != nil {
			return err
		}
		if checkNamed(here.Checks, check.Name) == nil {
			s := t.on("ALTER TABLE", here.SQL(), "ADD CONSTRAINT", pg.Ident(check.Name), check.Definition)
			if err := c.exec(ctx, s.using(check.Operators).evaluating()); err != nil {
				return err
			}
		}
	}
	return nil
}
