// Package projector does for projections what takes the origin's PostgreSQL: it reads their SQL, finds their
// tables, and evaluates them over decoded rows. Package projection does the rest.
//
// Their SQL may call any role's functions, so it runs as pg_database_owner, which has no rights of its own,
// in transactions that are rolled back. Nothing that it leaves in the database depends on the application's objects.
package projector

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/projection"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/digest"
)

// connections bounds those of one origin. They are opened as needed.
const connections = 3

// Projector serves one origin database. It is safe for concurrent use.
type Projector struct {
	pool *pgxpool.Pool

	compiling sync.Mutex
	// compiled has outcomes by all that they were made from. It is emptied when compiledAt, a count of schema changes, passes.
	compiled    map[string]compiled
	compiledAt  int64
	isForgotten atomic.Bool

	counting sync.Mutex
	// schemaChanges was read at countedAt.
	schemaChanges int64
	countedAt     time.Time
}

// compiled is a plan, or the Mistake that rules one out.
type compiled struct {
	plan    *projection.Plan
	mistake error
}

// New returns a Projector, which connects on first use.
func New(target *pg.Target) (*Projector, error) {
	pool, err := target.NewPool("project", 0, connections, nil)
	return &Projector{pool: pool, compiled: map[string]compiled{}}, err
}

// Close waits for the statements under way.
func (p *Projector) Close() { p.pool.Close() }

// Projection is one as a snapshot of the origin has it.
type Projection struct {
	*projection.State
	Rule placement.Rule
	// Tables are those that have its rows, or the partitioned table alone if it has no partition.
	Tables []*catalog.Table
	// Sources has the OIDs of those, and of the tables above them up to the one that the map names.
	Sources []uint32
	// Version is the latest of the sources' entries.
	Version uint64
	// SchemaChanges is the database's count of them when this was read.
	SchemaChanges int64
}

// tablesAtOnce bounds the partitions that one query reads, and so its locks.
const tablesAtOnce = 100

// Rows is the way to read its rows, some tables at a time. Hold must call read while those are as they were described.
func (p *Projection) Rows(hold func(tables []*catalog.Table, read func() error) error) digest.Source {
	source := digest.SourceOf(&p.Table)
	source.EachQuery = func(read func(string) error) error {
		for tables := range slices.Chunk(p.Tables, tablesAtOnce) {
			if err := hold(tables, func() error { return RowsFailed(p.Rule, read(p.Plan.Select(tables))) }); err != nil {
				return err
			}
		}
		return nil
	}
	return source
}

// Load finds a projection as db sees it. It fails with a Mistake if the projection cannot be made.
func (p *Projector) Load(ctx context.Context, db pg.Querier, rule placement.Rule) (*Projection, error) {
	found, err := findSource(ctx, db, rule)
	if err != nil {
		return nil, err
	}
	if mistake := found.judge(rule); mistake != nil {
		return nil, mistake
	}
	plan, err := p.plan(ctx, rule, found)
	if err != nil {
		return nil, err
	}
	loaded := &Projection{Rule: rule, SchemaChanges: found.schemaChanges}
	for _, member := range found.members {
		loaded.Sources = append(loaded.Sources, member.Entry.Table.OID)
		loaded.Version = max(loaded.Version, member.Entry.Version)
		if !member.Entry.Table.Partitioned() {
			loaded.Tables = append(loaded.Tables, &member.Entry.Table)
		}
	}
	if i := slices.IndexFunc(loaded.Tables, plan.GeneratesOtherwise); i >= 0 {
		from := fromOf(rule)
		from.name = loaded.Tables[i].String()
		return nil, from.mistake("computes a generated column otherwise than its parent",
			fmt.Sprintf("at %q, give it the parent's expression, or detach it", rule.Primary))
	}
	loaded.State = projection.NewState(plan, found.table(), loaded.Tables)
	if len(loaded.Tables) == 0 {
		loaded.Tables = []*catalog.Table{found.table()}
	}
	return loaded, nil
}

// LoadAll is Load for each of some rules.
func (p *Projector) LoadAll(ctx context.Context, db pg.Querier, rules placement.Map) ([]*Projection, error) {
	var all []*Projection
	for _, rule := range rules {
		loaded, err := p.Load(ctx, db, rule)
		if err != nil {
			return nil, err
		}
		all = append(all, loaded)
	}
	return all, nil
}

// plan compiles a projection only after a schema change, as that writes WAL, and a blocked stream asks every second.
func (p *Projector) plan(ctx context.Context, rule placement.Rule, found source) (*projection.Plan, error) {
	root := found.members[0].Entry
	key := fmt.Sprintf("%d %s %s %q %d %d", found.id, found.salt, rule.Projection.Definition(), rule.Projection.Lines, root.Table.OID, root.Version)
	p.compiling.Lock()
	defer p.compiling.Unlock()
	if p.isForgotten.Swap(false) || p.compiledAt != found.schemaChanges {
		clear(p.compiled)
		p.compiledAt = found.schemaChanges
	}
	if known, isKnown := p.compiled[key]; isKnown {
		return known.plan, known.mistake
	}
	plan, err := p.compile(ctx, rule, found)
	if err == nil || AsMistake(err) != nil {
		p.compiled[key] = compiled{plan, err}
	}
	return plan, err
}

func (p *Projector) compile(ctx context.Context, rule placement.Rule, found source) (*projection.Plan, error) {
	tx, err := p.pool.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback(ctx) }() // a failure closes the connection
	parsed, err := Parse(ctx, tx, rule, found.table())
	if err != nil {
		return nil, err
	}
	plan := &projection.Plan{Query: parsed.Query, ID: found.id, Table: found.table(), Functions: parsed.Functions, Salt: found.salt}
	plan.Schema, plan.Name = splitName(rule, found.table())
	plan.Expressions, err = describeExpressions(ctx, tx, plan.Table.Name, parsed.Types)
	if err != nil {
		return nil, itemsOf(rule).refused(err)
	}
	return plan, nil
}

// splitName returns the schema and name of a projection's table. Either may have a dot in it only if it keeps its table's.
func splitName(rule placement.Rule, table *catalog.Table) (schema, name string) {
	if rule.Target() == table.String() {
		return table.Schema, table.Name
	}
	schema, name, _ = strings.Cut(rule.Target(), ".")
	return schema, name
}

// describeExpressions describes a table that has columns of some types. It replaces the parser's temporary table.
func describeExpressions(ctx context.Context, tx pgx.Tx, name string, types map[string]string) (catalog.Table, error) {
	if len(types) == 0 {
		return catalog.Table{}, nil
	}
	var columns []string
	for _, column := range slices.Sorted(maps.Keys(types)) {
		columns = append(columns, pg.Ident(column)+" "+types[column])
	}
	table := pg.Ident("pg_temp", name)
	if _, err := tx.Exec(ctx, fmt.Sprintf(`DROP TABLE %s; CREATE TABLE %[1]s (%s)`, table, strings.Join(columns, ", "))); err != nil {
		return catalog.Table{}, err
	}
	var described catalog.Table
	err := tx.QueryRow(ctx, `SELECT satchel_private.describe($1::text::regclass)`, table).Scan(&described)
	return catalog.Table{Columns: described.Columns, Types: described.Types, Extensions: described.Extensions}, err
}

// Forget has every projection compiled again, as after a change of settings that no schema change shows.
func (p *Projector) Forget() { p.isForgotten.Store(true) }

// SchemaChanges returns the database's count of them, as it was a second ago or later.
func (p *Projector) SchemaChanges(ctx context.Context, db pg.Querier) (int64, error) {
	p.counting.Lock()
	defer p.counting.Unlock()
	if time.Since(p.countedAt) < time.Second {
		return p.schemaChanges, nil
	}
	if err := db.QueryRow(ctx, `SELECT satchel_private.projection_stamp()`).Scan(&p.schemaChanges); err != nil {
		return 0, err
	}
	p.countedAt = time.Now()
	return p.schemaChanges, nil
}

// AwaitCommit returns once a transaction that was decoded is visible too, and SchemaChanges counts it.
func (p *Projector) AwaitCommit(ctx context.Context, db pg.Querier, xid uint32) error {
	defer p.Recount()
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		var isOpen bool
		err := db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid = $1 AND mode = 'ExclusiveLock')`, xid).Scan(&isOpen)
		if err != nil || !isOpen {
			return err
		}
		wake.After(ctx, pause) // once ctx has ended, the query fails
	}
}

// Recount has the next SchemaChanges ask the database.
func (p *Projector) Recount() {
	p.counting.Lock()
	defer p.counting.Unlock()
	p.countedAt = time.Time{}
}
