package ddlsync

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// freeName returns name, or a similar one if a relation or type has that name in schema or in one of the
// other schemas.
func (m *Migration) freeName(ctx context.Context, schema, name string, others ...string) (free string, err error) {
	err = m.Conn.QueryRow(ctx, `SELECT satchel_private.free_name($1, $2)`, name, append(others, schema)).Scan(&free)
	return free, err
}

const tempNamePrefix = "satchel_moving_"

// tempName is the name that an object has in the middle of a rename, so that objects can swap names.
func tempName(oid uint32) string { return fmt.Sprint(tempNamePrefix, oid) }

// moveLeftoverAside frees a name that the origin is about to use, if a type, sequence or index has it here
// which the origin must have dropped or renamed. It returns the kind of whatever else has the name, as
// the word that ALTER takes, or "".
func (m *Migration) moveLeftoverAside(ctx context.Context, schema, name string) (holder string, _ error) {
	var isLeftover bool
	err := m.Conn.QueryRow(ctx, `SELECT coalesce(kind, ''), is_leftover FROM satchel_private.holder_of($1, $2, $3)`, schema, name, m.Origin).Scan(&holder, &isLeftover)
	if err != nil || holder == "" {
		return "", err
	}
	if holder == "TYPE" {
		isLeftover = m.isStaleType(schema, name, isLeftover)
	}
	if !isLeftover {
		return holder, nil
	}
	sql, err := m.renameAsideSQL(ctx, holder, schema, name)
	if err != nil {
		return "", err
	}
	return "", m.exec(ctx, statement{sql: sql, about: schema + "." + name})
}

// isStaleType reports whether the type that has a name here should give it up. One that the origin's tables
// had before this migration does so even if they still use it, as they are about to be altered.
func (m *Migration) isStaleType(schema, name string, isUnused bool) bool {
	hasName := func(t catalog.Type) bool { return t.Schema == schema && t.Name == name }
	if slices.ContainsFunc(m.targets, func(t *target) bool { return slices.ContainsFunc(t.now.Types, hasName) }) {
		return false
	}
	return isUnused || slices.ContainsFunc(m.targets, func(t *target) bool { return t.was != nil && slices.ContainsFunc(t.was.Types, hasName) })
}

// renameAsideSQL returns the statement that gives an object a suffix.
func (m *Migration) renameAsideSQL(ctx context.Context, kind, schema, name string) (string, error) {
	free, err := m.freeName(ctx, schema, name)
	return fmt.Sprintf("ALTER %s %s RENAME TO %s", kind, pg.Ident(schema, name), pg.Ident(free)), err
}

// claimName frees the name of one of the origin's tables or types, or asks the DBA to. How says why it is needed.
func (m *Migration) claimName(ctx context.Context, schema, name, how string) error {
	holder, err := m.moveLeftoverAside(ctx, schema, name)
	if err != nil || holder == "" {
		return err
	}
	sql, err := m.renameAsideSQL(ctx, holder, schema, name)
	if err != nil {
		return err
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("%s.%s from %q %s", schema, name, m.Origin, how),
		Remedy: "drop what has that name here, or run " + sql + ";",
	}
}

// claimOrFreeName returns the name of one of the origin's indexes or sequences, or a similar one if something of the DBA's has it.
func (m *Migration) claimOrFreeName(ctx context.Context, schema, name string) (string, error) {
	holder, err := m.moveLeftoverAside(ctx, schema, name)
	if err != nil || holder == "" {
		return name, err
	}
	return m.freeName(ctx, schema, name)
}

// freeConstraintName makes the statement that frees a name among t's constraints.
func (t *target) freeConstraintName(name string) statement {
	return t.ddl(fmt.Sprintf("SELECT satchel_private.free_constraint_name(%d, %s)", t.local, pg.Literal(name))).allowShared()
}
