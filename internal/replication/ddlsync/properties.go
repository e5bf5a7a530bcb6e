package ddlsync

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

// A replica's rows come complete, so defaults, identities and sequences are
// carried only for the day when the table becomes a primary.

func (m *Migration) columnDefinition(column catalog.Column) string {
	sql := pg.Ident(column.Name) + " " + typeClause(column)
	major, _, _ := strings.Cut(m.Conn.PgConn().ParameterStatus("server_version"), ".")
	version, _ := strconv.Atoi(major) // 0 for a beta, which then gets stored columns
	switch {
	case column.Generated == "v" && version >= 18:
		sql += " GENERATED ALWAYS AS (" + column.Default + ") VIRTUAL"
	case column.Generated != "":
		sql += " GENERATED ALWAYS AS (" + column.Default + ") STORED"
	case column.Default != "" && !column.HasCode:
		sql += " DEFAULT " + column.Default
	}
	if column.NotNull {
		sql += " NOT NULL"
	}
	return sql
}

func defaultAction(column catalog.Column) string {
	if column.Default == "" || column.HasCode {
		return "DROP DEFAULT"
	}
	return "SET DEFAULT " + column.Default
}

// manualDefinition guesses how the origin's migration defined a new column, for the SQL in a remedy.
func (m *Migration) manualDefinition(column catalog.Column) string {
	serial := map[string]string{"smallint": "smallserial", "integer": "serial", "bigint": "bigserial"}[column.Type]
	column.HasCode = false
	if column.Identity != "" {
		return m.columnDefinition(column) + " GENERATED " + identityKind(column) + " AS IDENTITY"
	}
	if column.Sequence != "" && serial != "" {
		return pg.Ident(column.Name) + " " + serial
	}
	return m.columnDefinition(column)
}

func identityKind(column catalog.Column) string {
	if column.Identity == "a" {
		return "ALWAYS"
	}
	return "BY DEFAULT"
}

// alterColumn runs each action on a column of t. A default is each table's own, so it is not passed down.
func (m *Migration) alterColumn(ctx context.Context, t *target, name string, actions []string, operators []catalog.Operator) error {
	for _, action := range actions {
		table := t.here.SQL()
		if !t.ancestor && (action == "DROP DEFAULT" || strings.HasPrefix(action, "SET DEFAULT")) {
			table = "ONLY " + table
		}
		if err := m.exec(ctx, t.ddl("ALTER TABLE", table, "ALTER COLUMN", pg.Ident(name), action).using(operators)); err != nil {
			return err
		}
	}
	return nil
}

// loosenColumns drops the generation expressions, identities and NOT NULL constraints that would refuse the
// origin's rows, or make a later step fail.
func (m *Migration) loosenColumns(ctx context.Context, t *target) error {
	return m.eachKeptColumn(ctx, t, func(old, now, local catalog.Column) error {
		var actions []string
		if old.Generated != "" && now.Generated == "" && local.Generated != "" {
			actions = append(actions, "DROP EXPRESSION")
		}
		becomesPartition := now.Identity != "" && t.now.Bound != "" && t.here.Bound == ""
		if local.Identity != "" && (old.Identity != "" && now.Identity == "" || becomesPartition) {
			actions = append(actions, "DROP IDENTITY")
		}
		if old.NotNull && !now.NotNull && local.NotNull {
			if err := m.loosenParents(ctx, t, local.Name); err != nil {
				return err
			}
			actions = append(actions, "DROP NOT NULL")
		}
		return m.alterColumn(ctx, t, local.Name, actions, nil)
	})
}

// tightenColumns sets the NOT NULL constraints, identities and defaults that are new at the origin. A
// column that this migration added gets all of them.
func (m *Migration) tightenColumns(ctx context.Context, t *target) error {
	for _, now := range t.now.Columns {
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		local := t.column(now, here)
		old := t.oldColumn(now)
		if local != nil && (t.created || m.added[addedColumn{t.local, local.Name}]) {
			old = &catalog.Column{}
		}
		if now.Travels {
			m.leaveOut(t.part(status.Generation, now.Name), travelsReason)
		}
		if local == nil || old == nil {
			continue
		}
		actions, err := m.tighteningActions(ctx, t, *old, now, *local)
		if err != nil {
			return err
		}
		if err := m.alterColumn(ctx, t, local.Name, actions, now.Operators); err != nil {
			return err
		}
	}
	return nil
}

// tighteningActions returns the ALTER COLUMN actions for one column.
func (m *Migration) tighteningActions(ctx context.Context, t *target, old, now, local catalog.Column) (actions []string, _ error) {
	// Loosening a parent may have taken NOT NULL from its child too.
	hadNotNull := t.initial != nil && t.initial.Column(local.Num) != nil && t.initial.Column(local.Num).NotNull
	gainsIdentity := now.Identity != "" && t.now.Bound == "" && (old.Identity == "" || t.detached)
	lacksNotNull := now.NotNull && !local.NotNull
	notNull := t.part(status.NotNull, local.Name)
	if lacksNotNull && m.hasNullableChild(t.now.OID, now.Name) {
		m.leaveOut(notNull, childReason)
	} else if lacksNotNull && (!old.NotNull || hadNotNull || gainsIdentity || m.wasLeftOut(notNull)) {
		actions = append(actions, "SET NOT NULL")
	}
	switch {
	case now.Generated != "" || local.Generated != "":
		return actions, nil // a generated column has no default
	case t.hasOwnModel() && !m.added[addedColumn{t.local, local.Name}]:
		return actions, nil
	case local.Identity != "":
		kindChanged := now.Identity != "" && now.Identity != old.Identity
		if kindChanged && now.Identity != local.Identity && t.now.Bound == "" {
			actions = append(actions, "SET GENERATED "+identityKind(now))
		}
		return actions, nil
	case local.Sequence != "" && now.Sequence != "":
		return actions, nil // a serial column keeps the sequence that it has here
	case gainsIdentity:
		return append(actions, "DROP DEFAULT", "ADD GENERATED "+identityKind(now)+" AS IDENTITY"), nil
	case now.Sequence != "" && old.Sequence == "":
		action, err := m.addSequence(ctx, t, now.Sequence, local.Name)
		return append(actions, action), err
	}
	more, err := m.defaultActions(ctx, t, old, now, local)
	return append(actions, more...), err
}

// defaultActions returns the ALTER COLUMN action, if any, that follows a change of the default.
func (m *Migration) defaultActions(ctx context.Context, t *target, old, now, local catalog.Column) ([]string, error) {
	part := t.part(status.Default, local.Name)
	if m.wasLeftOut(part) && local.Default == "" {
		old.Default = ""
	}
	usesSequence := now.Sequence != "" || len(t.now.Inherits) > 0 && strings.HasPrefix(now.Default, "nextval(")
	if now.HasCode && !usesSequence {
		m.leaveOut(part, hasCodeReason)
	}
	if !t.needsNewDefault(old, now, local) {
		return nil, nil
	}
	if !now.HasCode {
		reason, err := m.whyNoDefault(ctx, now)
		if err != nil {
			return nil, err
		}
		m.leaveOut(part, reason)
		now.HasCode = reason != ""
	}
	if !t.needsNewDefault(old, now, local) {
		return nil, nil
	}
	return []string{defaultAction(now)}, nil
}

// needsNewDefault reports whether the default here must be set or dropped to follow a change at the origin.
func (t *target) needsNewDefault(old, now, local catalog.Column) bool {
	changed := old.Default != now.Default || old.TypeOID != now.TypeOID ||
		t.was != nil && normalize(old.Default, t.was) != normalize(now.Default, t.now)
	if !changed || local.Default == now.Default {
		return false
	}
	if now.HasCode {
		// The new default is not carried. The old one is dropped, unless it has code too and so is the DBA's.
		return local.Default != "" && !local.HasCode
	}
	return true
}

// addSequence makes a serial column's sequence, and returns the action that puts it to use.
func (m *Migration) addSequence(ctx context.Context, t *target, wanted, column string) (string, error) {
	name, err := m.claimOrFreeName(ctx, t.here.Schema, wanted)
	if err != nil {
		return "", err
	}
	var owner string
	if err := m.Conn.QueryRow(ctx, `SELECT relowner::regrole::text FROM pg_class WHERE oid = $1`, t.local).Scan(&owner); err != nil {
		return "", err
	}
	sequence := pg.Ident(t.here.Schema, name)
	err = m.exec(ctx,
		t.ddl("CREATE SEQUENCE", sequence),
		t.ddl("ALTER SEQUENCE", sequence, "OWNER TO", owner),
		t.ddl("ALTER SEQUENCE", sequence, "OWNED BY", pg.Ident(t.here.Schema, t.here.Name, column)))
	return "SET DEFAULT nextval(" + pg.Literal(sequence) + ")", err
}

// inheritSerials has a new child table draw from its parent's sequences, where it does so at the origin.
func (m *Migration) inheritSerials(ctx context.Context, t *target) error {
	if !t.created || len(t.now.Inherits) == 0 || m.localOf(t.now.Inherits[0]) == 0 {
		return nil
	}
	oid := t.now.Inherits[0]
	var theirs *catalog.Table
	if parent := m.byOID[oid]; parent != nil {
		theirs = parent.now
	} else {
		theirs = &m.Tables[oid].Table
	}
	for _, column := range t.now.Columns {
		inherited := theirs.ColumnNamed(column.Name)
		if !strings.HasPrefix(column.Default, "nextval(") || inherited == nil || inherited.Default != column.Default {
			continue
		}
		if err := m.inheritDefault(ctx, t, m.localOf(oid), column.Name); err != nil {
			return err
		}
	}
	return nil
}

// inheritDefault carries only a default that calls nextval and nothing else.
func (m *Migration) inheritDefault(ctx context.Context, t *target, parent uint32, column string) error {
	here, err := m.describe(ctx, t)
	if err != nil {
		return err
	}
	above, err := replica.Describe(ctx, m.Conn, parent)
	if err != nil || above == nil {
		return err
	}
	own, inherited := here.ColumnNamed(column), above.ColumnNamed(column)
	if own == nil || own.Default != "" || own.Identity != "" || inherited == nil || !serialDefault.MatchString(inherited.Default) {
		return nil
	}
	return m.alterColumn(ctx, t, column, []string{"SET DEFAULT " + inherited.Default}, nil)
}

var serialDefault = regexp.MustCompile(`^nextval\('(?:[^']|'')*'::regclass\)$`)
