package ddlsync

import (
	"context"
	"strconv"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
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

// manualDefinition is a new column as the origin's migration may have had it.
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

// loosenColumns lifts what would refuse the origin's rows, or the next steps.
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
			actions = append(actions, "DROP NOT NULL")
		}
		return m.alterColumn(ctx, t, local.Name, actions, nil)
	})
}

// tightenColumns sets what is new at the origin, or all of it on a new column.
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

func (m *Migration) tighteningActions(ctx context.Context, t *target, old, now, local catalog.Column) (actions []string, _ error) {
	// Loosening a parent may have taken NOT NULL from its child too.
	hadNotNull := t.initial != nil && t.initial.Column(local.Num) != nil && t.initial.Column(local.Num).NotNull
	gainsIdentity := now.Identity != "" && t.now.Bound == "" && (old.Identity == "" || t.detached)
	if now.NotNull && !local.NotNull && (!old.NotNull || hadNotNull || gainsIdentity) {
		actions = append(actions, "SET NOT NULL")
	}
	changed := old.Default != now.Default || old.TypeOID != now.TypeOID ||
		t.was != nil && normalize(old.Default, t.was) != normalize(now.Default, t.now)
	switch {
	case now.Generated != "" || local.Generated != "":
	case local.Identity != "":
		if now.Identity != "" && now.Identity != old.Identity && now.Identity != local.Identity && t.now.Bound == "" {
			actions = append(actions, "SET GENERATED "+identityKind(now))
		}
	case local.Sequence != "" && now.Sequence != "":
	case gainsIdentity:
		actions = append(actions, "DROP DEFAULT", "ADD GENERATED "+identityKind(now)+" AS IDENTITY")
	case now.Sequence != "" && old.Sequence == "":
		action, err := m.addSequence(ctx, t, now.Sequence, local.Name)
		return append(actions, action), err
	case changed && local.Default != now.Default && (!now.HasCode || local.Default != "" && !local.HasCode):
		actions = append(actions, defaultAction(now))
	}
	return actions, nil
}

// addSequence makes a serial column's sequence, and returns the action that puts it to use.
func (m *Migration) addSequence(ctx context.Context, t *target, wanted, column string) (string, error) {
	name, err := m.freeName(ctx, t.here.Schema, wanted)
	if err != nil {
		return "", err
	}
	var owner string
	if err := m.Conn.QueryRow(ctx, `SELECT relowner::regrole::text FROM pg_class WHERE oid = $1`, t.local).Scan(&owner); err != nil {
		return "", err
	}
	sequence := pg.Ident(t.here.Schema, name)
	return "SET DEFAULT nextval(" + pg.Literal(sequence) + ")", m.exec(ctx,
		t.ddl("CREATE SEQUENCE", sequence), t.ddl("ALTER SEQUENCE", sequence, "OWNER TO", owner),
		t.ddl("ALTER SEQUENCE", sequence, "OWNED BY", pg.Ident(t.here.Schema, t.here.Name, column)))
}
