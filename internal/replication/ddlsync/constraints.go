package ddlsync

import (
	"context"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// dropForeignKeys drops those here that repeat one that the origin has dropped.
func (m *Migration) dropForeignKeys(ctx context.Context, t *target) error {
	if t.initial == nil {
		return nil
	}
	for _, key := range t.was.ForeignKeys {
		parent := m.Tables[key.Parent]
		if parent == nil || slices.ContainsFunc(t.now.ForeignKeys, func(k catalog.ForeignKey) bool {
			return k.Parent == key.Parent && slices.Equal(k.Columns, key.Columns) && slices.Equal(k.ParentColumns, key.ParentColumns)
		}) {
			continue
		}
		mirror := catalog.Find(t.initial.ForeignKeys, func(k catalog.ForeignKey) bool {
			return k.Parent == parent.Local && !k.Inherited &&
				slices.EqualFunc(k.Columns, key.Columns, func(ours, theirs int16) bool { return ours == t.numbers[theirs] })
		})
		if mirror != nil {
			if err := m.exec(ctx, t.ddl("ALTER TABLE", t.initial.SQL(), "DROP CONSTRAINT IF EXISTS", pg.Ident(mirror.Name))); err != nil {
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

// syncChecks drops and renames checks. A parent's turn comes first, and may do its children's work.
func (m *Migration) syncChecks(ctx context.Context, t *target) error {
	if t.initial == nil {
		return nil
	}
	here, err := m.describe(ctx, t)
	if err != nil {
		return err
	}
	alter := func(words ...string) statement {
		return t.ddl(append([]string{"ALTER TABLE", here.SQL()}, words...)...)
	}
	var statements, finalRenames []statement
	for i, place := range matchParts(checkParts(t.was), checkParts(t.now)) {
		old := t.was.Checks[i]
		first := checkNamed(t.initial.Checks, old.Name)
		if first != nil && t.shared && place < 0 && t.isReplacement(*first) {
			continue
		}
		if first == nil {
			if place >= 0 && old.Carried {
				t.omittedChecks = append(t.omittedChecks, t.now.Checks[place].Name)
			}
			continue
		}
		switch local := catalog.Find(here.Checks, func(k catalog.Check) bool { return k.OID == first.OID }); {
		case local == nil:
		case place < 0 || old.Carried && !t.now.Checks[place].Carried: // added again, and not valid for all rows
			statements = append(statements, alter("DROP CONSTRAINT", pg.Ident(local.Name)))
		case local.Name != t.now.Checks[place].Name:
			statements = append(statements, alter("RENAME CONSTRAINT", pg.Ident(local.Name), "TO", tempName(local.OID)).allowShared())
			finalRenames = append(finalRenames, alter("RENAME CONSTRAINT", tempName(local.OID), "TO", pg.Ident(t.now.Checks[place].Name)).allowShared())
		}
	}
	return m.exec(ctx, append(statements, finalRenames...)...)
}

// isReplacement reports whether a check here differs from the origin's old one of its name, which the DBA has then replaced already.
func (t *target) isReplacement(local catalog.Check) bool {
	return normalize(local.Definition, t.withOriginNumbers()) != normalize(checkNamed(t.was.Checks, local.Name).Definition, t.was)
}

func (m *Migration) addChecks(ctx context.Context, t *target) error {
	for _, check := range t.now.Checks {
		if !check.Carried || !t.created && t.was == nil || slices.Contains(t.omittedChecks, check.Name) {
			continue
		}
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		if checkNamed(here.Checks, check.Name) == nil {
			s := t.ddl("ALTER TABLE", here.SQL(), "ADD CONSTRAINT", pg.Ident(check.Name), check.Definition)
			if err := m.exec(ctx, s.using(check.Operators).evaluating()); err != nil {
				return err
			}
		}
	}
	return nil
}
