package ddlsync

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

const standInPrefix = "satchel_locale_"

// standIn is a collation that Satchel creates here to imitate the origin's locale, so that a generated
// column gets the same values at both ends.
type standIn struct {
	name, options string
}

// standInFor returns a collation, in the given schema, that meets all of the column's dependencies on a
// locale. It reports false if no single collation can.
func standInFor(theirs catalog.Column, schema string) (standIn, bool) {
	options := ""
	for _, r := range theirs.Dependencies {
		if r.Kind != catalog.OnLocale {
			continue
		}
		if r.Fixed || options != "" && r.Setting != options {
			return standIn{}, false
		}
		options = r.Setting
	}
	if options == "" { // the column needs only a deterministic collation
		options = "lc_collate = 'C', lc_ctype = 'C'"
	}
	name := fmt.Sprintf("%s%08x", standInPrefix, crc32.ChecksumIEEE([]byte(options)))
	return standIn{name: pg.Ident(schema, name), options: options}, true
}

func (s standIn) create() string {
	return "CREATE COLLATION IF NOT EXISTS " + s.name + " (" + s.options + ")"
}

// standInOf returns the name of the stand-in that a column here is computed under, or "".
func standInOf(local catalog.Column) string {
	for _, word := range quotedOrCollation.FindAllString(local.Default, -1) {
		if name, isCollation := strings.CutPrefix(word, " COLLATE "); isCollation && strings.Contains(name, "."+standInPrefix) {
			return name
		}
	}
	return ""
}

// matchLocales rebuilds the generated columns that this migration made with a stand-in collation, if the
// locale here behaves differently from the origin's. Older columns are left for the applier to check. So
// are those of a shared tree, whose rows written here must not follow another site's locale.
func (m *Migration) matchLocales(ctx context.Context, t *target) error {
	for _, now := range t.now.Generated() {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		local := t.column(now, here)
		if local == nil || !t.created && !m.added[addedColumn{t.local, local.Name}] {
			continue
		}
		if d := catalog.Disagree(now, *local); d == nil || d.There.Kind != catalog.OnLocale {
			continue
		}
		collation, err := m.chooseStandIn(ctx, t, now)
		if err != nil {
			return err
		}
		expression, hasText := collated(now.Default, t.now, collation)
		if collation == "" || !hasText {
			continue
		}
		if err := m.regenerate(ctx, t, now, local.Name, expression); err != nil {
			return err
		}
	}
	return nil
}

// chooseStandIn returns the name of the column's stand-in, which it creates if need be, or "" if it is to have none.
func (m *Migration) chooseStandIn(ctx context.Context, t *target, now catalog.Column) (string, error) {
	// Before 16, a child must have the very expression that its parent has.
	for _, oid := range t.now.Inherits {
		parent, err := replica.Describe(ctx, m.Conn, m.localOf(oid))
		if err != nil {
			return "", err
		}
		if parent != nil && parent.ColumnNamed(now.Name) != nil {
			return standInOf(*parent.ColumnNamed(now.Name)), nil
		}
	}
	collation, possible := standInFor(now, t.here.Schema)
	if shared, err := m.isShared(ctx, t); err != nil || shared || !possible {
		return "", err
	}
	if _, err := m.Conn.Exec(ctx, "SAVEPOINT stand_in"); err != nil {
		return "", err
	}
	lacksLocale := []string{pgerrcode.InvalidParameterValue, pgerrcode.InvalidObjectDefinition, pgerrcode.FeatureNotSupported, pgerrcode.SyntaxError}
	err := m.exec(ctx, statement{sql: collation.create(), about: t.name(), skipEventTriggers: true})
	if slices.Contains(lacksLocale, pg.Code(err)) {
		_, err = m.Conn.Exec(ctx, "ROLLBACK TO stand_in; RELEASE stand_in")
		return "", err
	}
	if err == nil {
		_, err = m.Conn.Exec(ctx, "RELEASE stand_in")
	}
	return collation.name, err
}
