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

func (c *Change) columnDefinition(column catalog.Column) string {
	sql := pg.Ident(column.Name) + " " + typeClause(column)
	major, _, _ := strings.Cut(c.Conn.PgConn().ParameterStatus("server_version"), ".")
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
func (c *Change) manualDefinition(column catalog.Column) string {
	serial := map[string]string{"smallint": "smallserial", "integer": "serial", "bigint": "bigserial"}[column.Type]
	column.HasCode = false
	if column.Identity != "" {
		return c.columnDefinition(column) + " GENERATED " + identityKind(column) + " AS IDENTITY"
	}
	if column.Sequence != "" && serial != "" {
		return pg.Ident(column.Name) + " " + serial
	}
	return c.columnDefinition(column)
}

func identityKind(column catalog.Column) string {
	if column.Identity == "a" {
		return "ALWAYS"
	}
	return "BY DEFAULT"
}

// alterColumn runs each action on a column of t. A default is each table's own, so it is not passed down.
func (c *Change) alterColumn(ctx context.Context, t *target, name string, actions []string, operators []catalog.Operator) error {
	for _, action := range actions {
		table := t.here.SQL()
		if !t.ancestor && (action == "DROP DEFAULT" || strings.HasPrefix(action, "SET DEFAULT")) {
			table = "ONLY " + table
		}
		if err := c.exec(ctx, t.on("ALTER TABLE", table, "ALTER COLUMN", pg.Ident(name), action).using(operators)); err != nil {
			return err
		}
	}
	return nil
}

// loosenColumns lifts what would refuse the origin's rows, or the next steps.
func (c *Change) loosenColumns(ctx context.Context, t *target) error {
	return c.eachKeptColumn(ctx, t, func(old, now, local catalog.Column) error {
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
		return c.alterColumn(ctx, t, local.Name, actions, nil)
	})
}

// tightenColumns sets what is new at the origin, or all of it on a new column.
func (c *Change) tightenColumns(ctx context.Context, t *target) error {
	for _, now := range t.now.Columns {
		here, err := c.look(ctx, t)
		if err != nil {
			return err
		}
		local := t.column(now, here)
		old := t.oldColumn(now)
		if local != nil && (t.created || c.added[addedColumn{t.local, local.Name}]) {
			old = &catalog.Column{}
		}
		if local == nil || old == nil {
			continue
		}
		actions, err := c.tighten(ctx, t, *old, now, *local)
		if err != nil {
			return err
		}
		if err := c.alterColumn(ctx, t, local.Name, actions, now.Operators); err != nil {
			return err
		}
	}
	return nil
}

func (c *Change) tighten(ctx context.Context, t *target, old, now, local catalog.Column) (actions []string, _ error) {
	// Loosening a parent may have taken NOT NULL from its child too.
	hadNotNull := t.first != nil && t.first.Column(local.Num) != nil && t.first.Column(local.Num).NotNull
	gainsIdentity := now.Identity != "" && t.now.Bound == "" && (old.Identity == "" || t.detached)
	if now.NotNull && !local.NotNull && (!old.NotNull || hadNotNull || gainsIdentity) {
		actions = append(actions, "SET NOT NULL")
	}
	changed := old.Default != now.Default || old.TypeOID != now.TypeOID ||
		t.was != nil && numbered(old.Default, t.was) != numbered(now.Default, t.now)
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
		action, err := c.addSequence(ctx, t, now.Sequence, local.Name)
		return append(actions, action), err
	case changed && local.Default != now.Default && (!now.HasCode || local.Default != "" && !local.HasCode):
		actions = append(actions, defaultAction(now))
	}
	return actions, nil
}

// addSequence makes a serial column's sequence, and returns the action that puts it to use.
func (c *Change) addSequence(ctx context.Context, t *target, wanted, column string) (string, error) {
	name, err := c.freeName(ctx, t.here.Schema, wanted)
	if err != nil {
		return "", err
	}
	var owner string
	if err := c.Conn.QueryRow(ctx, `SELECT relowner::regrole::text FROM pg_class WHERE oid = $1`, t.local).Scan(&owner); err != nil {
		return "", err
	}
	sequence := pg.Ident(t.here.Schema, name)
	return "SET DEFAULT nextval(" + pg.Literal(sequence) + ")", c.exec(ctx,
		t.on("CREATE SEQUENCE", sequence), t.on("ALTER SEQUENCE", sequence, "OWNER TO", owner),
		t.on("ALTER SEQUENCE", sequence, "OWNED BY", pg.Ident(t.here.Schema, t.here.Name, column)))
}
