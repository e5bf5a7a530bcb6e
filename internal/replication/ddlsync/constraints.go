package ddlsync

import (
	"context"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// dropForeignKeys drops each foreign key here that mirrors one that the origin has dropped.
func (m *Migration) dropForeignKeys(ctx context.Context, t *target) error {
	if t.initial == nil {
		return nil
	}
	for _, key := range t.was.ForeignKeys {
		parent := m.Tables[key.Parent]
		kept := slices.ContainsFunc(t.now.ForeignKeys, func(k catalog.ForeignKey) bool {
			return k.Parent == key.Parent && slices.Equal(k.Columns, key.Columns) && slices.Equal(k.ParentColumns, key.ParentColumns)
		})
		if parent == nil || kept {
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

// syncChecks drops and renames CHECK constraints. It runs for parents first, and PostgreSQL passes
// their changes down, so a child may find its work done.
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
	for i, match := range matchParts(checkParts(t.was), checkParts(t.now)) {
		old := t.was.Checks[i]
		dropped := match == unmatched
		original := checkNamed(t.initial.Checks, old.Name)
		if original == nil {
			if !dropped && whyNotAdded(old) == "" && !m.wasLeftOut(t.part(status.Check, old.Name)) {
				t.omittedChecks = append(t.omittedChecks, t.now.Checks[match].Name)
			}
			continue
		}
		if t.isOwnRule(original.Name) || dropped && t.shared && t.isReplacement(*original) {
			continue
		}
		local := catalog.Find(here.Checks, func(k catalog.Check) bool { return k.OID == original.OID })
		if local == nil {
			continue
		}
		// A check that is no longer carried was dropped and added again, and is not valid for all rows.
		if dropped || old.Carried && !t.now.Checks[match].Carried && !t.now.Checks[match].Waived {
			statements = append(statements, alter("DROP CONSTRAINT", pg.Ident(local.Name)))
			continue
		}
		if name := t.now.Checks[match].Name; name != local.Name {
			statements = append(statements, alter("RENAME CONSTRAINT", pg.Ident(local.Name), "TO", tempName(local.OID)).allowShared())
			finalRenames = append(finalRenames, t.freeConstraintName(name), alter("RENAME CONSTRAINT", tempName(local.OID), "TO", pg.Ident(name)).allowShared())
		}
	}
	return m.exec(ctx, append(statements, finalRenames...)...)
}

// isReplacement reports whether a check here has the name of one of the origin's old checks but
// another definition, which means that the DBA has already replaced the old one.
func (t *target) isReplacement(local catalog.Check) bool {
	old := checkNamed(t.was.Checks, local.Name)
	return normalize(local.Definition, t.withOriginNumbers()) != normalize(old.Definition, t.was)
}

// whyNotAdded says why Satchel does not try to add one of the origin's checks, or returns "".
func whyNotAdded(check catalog.Check) string {
	switch {
	case check.Mutable:
		return mutableReason
	case !check.Carried:
		return uncarriedReason
	}
	return ""
}

// addChecks adds the origin's CHECK constraints that are missing here.
func (m *Migration) addChecks(ctx context.Context, t *target) error {
	if !t.isFollowed() {
		return nil
	}
	for _, check := range t.now.Checks {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		if checkNamed(here.Checks, check.Name) != nil || slices.Contains(t.omittedChecks, check.Name) {
			continue
		}
		part := t.part(status.Check, check.Name)
		if reason := whyNotAdded(check); reason != "" {
			m.leaveOut(part, reason)
			continue
		}
		if err := m.exec(ctx, t.freeConstraintName(check.Name)); err != nil {
			return err
		}
		s := t.ddl("ALTER TABLE", here.SQL(), "ADD CONSTRAINT", pg.Ident(check.Name), check.Definition)
		added, err := m.addOrLeaveOut(ctx, part, s.using(check.Operators).evaluating())
		if err != nil {
			return err
		}
		if !added {
			t.failedChecks = append(t.failedChecks, check.Name)
		}
	}
	return nil
}
