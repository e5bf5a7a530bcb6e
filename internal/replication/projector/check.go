package projector

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/projection"
	"satchel/internal/platform/pg"
)

// Checker tries projections against their origin for `satchel check`. It needs no node and no satchel schema,
// and all that it does is rolled back.
type Checker struct {
	url   string
	rules placement.Map
	conn  *pgx.Conn
}

// Checked is a projection whose table and SQL are in order.
type Checked struct {
	// Columns has the names and types of those that replicas get.
	Columns []catalog.Column
	// Sources has its table, and then that table's partitions.
	Sources []placement.Table
	// Children names the tables that inherit from its table, whose rows it does not have.
	Children []string

	rule   placement.Rule
	plan   projection.Plan
	leaves []*catalog.Table
}

// NewChecker connects as a superuser to a database whose node has the rules.
func NewChecker(ctx context.Context, url string, rules placement.Map) (*Checker, error) {
	conn, err := connectForCheck(ctx, url)
	return &Checker{url: url, rules: rules, conn: conn}, err
}

// connectForCheck keeps the DBA's event triggers from seeing the temporary objects.
func connectForCheck(ctx context.Context, url string) (*pgx.Conn, error) {
	return pg.Connect(ctx, url, "check", pg.Settings{"session_replication_role": "replica", "lock_timeout": "250ms"})
}

// Close ends the connection.
func (k *Checker) Close() { pg.Close(k.conn) }

// Check judges a projection by the catalog, and takes no lock on its table. It fails with a Mistake
// if the projection cannot be made.
func (k *Checker) Check(ctx context.Context, rule placement.Rule) (*Checked, error) {
	family, err := ReadFamily(ctx, k.conn, rule.Projection.From)
	if err != nil {
		return nil, err
	}
	if mistake := k.judge(rule, family); mistake != nil {
		return nil, mistake
	}
	checked := &Checked{rule: rule, Children: family[0].Children}
	for _, r := range family {
		checked.Sources = append(checked.Sources, r.Table.Table)
		if !r.IsPartitioned {
			checked.leaves = append(checked.leaves, &r.Table)
		}
	}
	checked.plan.Table = &family[0].Table
	err = k.parse(ctx, checked)
	if mistake := AsMistake(err); mistake != nil {
		rewordForCheck(mistake)
	}
	return checked, err
}

// rewordForCheck suits a Mistake to the command that shows all of PostgreSQL's words.
func rewordForCheck(m *Mistake) {
	m.Remedy = strings.TrimSuffix(m.Remedy, seeCheck)
	if hint := pg.Hint(m.Err); hint != "" {
		m.Detail += " (" + hint + ")"
	}
}

func (k *Checker) judge(rule placement.Rule, family []Relation) *Mistake {
	from := fromOf(rule)
	if len(family) == 0 {
		return source{}.judge(rule)
	}
	if !family[0].IsTable() {
		return from.mistake(fmt.Sprintf("is not a table there (its kind is %s)", family[0].Kind), from.edit(" to name an ordinary or partitioned table"))
	}
	for _, r := range family {
		m := member{Name: r.Table.String(), IsLogged: r.IsLogged, Origin: r.Origin, Obstacle: r.Obstacle}
		// The node may not have taken up this map yet.
		if role := k.rules.Role(rule.Primary, r.Table.Table); m.Origin == "" && role.Exact && !role.Primary {
			m.Origin = role.Origins[0]
		}
		// A table that waits to be promoted here is judged as it will then be.
		if deciding, _ := k.rules.Deciding(rule.Primary, r.Table.Table); deciding.IsOrigin(rule.Primary) && len(deciding.Origins(rule.Primary)) == 0 {
			m.Origin = ""
		}
		if mistake := m.unfitFor(rule); mistake != nil {
			return mistake
		}
	}
	return nil
}

// parse completes the plan, and fills in the columns.
func (k *Checker) parse(ctx context.Context, c *Checked) error {
	tx, err := k.conn.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // a failure closes the connection
	parsed, err := Parse(ctx, tx, c.rule, c.plan.Table)
	if err != nil {
		return err
	}
	c.plan.Query = parsed.Query
	for i, output := range parsed.OutputsOf(c.plan.Table) {
		if output.Source != "" {
			column := *c.plan.Table.ColumnNamed(output.Source)
			column.Name = output.Name
			c.Columns = append(c.Columns, column)
			continue
		}
		column, err := columnOfType(ctx, tx, output.Name, parsed.Types[output.Name])
		if err != nil {
			return itemOf(c.rule, i).refused(err)
		}
		c.Columns = append(c.Columns, column)
		c.plan.Expressions.Columns = append(c.plan.Expressions.Columns, column)
	}
	return nil
}

// columnOfType fails for a type that no column can have, such as record.
func columnOfType(ctx context.Context, tx pgx.Tx, name, typ string) (catalog.Column, error) {
	const table = "pg_temp.satchel_column"
	column := catalog.Column{Name: name, Type: typ}
	if _, err := tx.Exec(ctx, fmt.Sprintf(`SAVEPOINT typed; CREATE TABLE %s (%s %s)`, table, pg.Ident(name), typ)); err != nil {
		return column, err
	}
	err := tx.QueryRow(ctx, `SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum = 1`, table).
		Scan(&column.TypeOID, &column.TypeMod)
	if err != nil {
		return column, err
	}
	_, err = tx.Exec(ctx, `ROLLBACK TO typed; RELEASE typed`)
	return column, err
}
