package plan

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// Source is a live database, under the name that the plan gives it.
type Source struct{ Name, URL string }

// snapshot is what one live database says of itself.
type snapshot struct {
	database string
	identity string     // equal for two connections to one database
	since    *time.Time // when its counters were last reset, if ever
	tables   []relation
	// projections names the tables that projections fill, which are not among the tables.
	projections []string
}

// relation is a row of inspect.sql.
type relation struct {
	// Path goes from the topmost partitioned table down to this one.
	Path   []string
	Read   bool
	Writes int64
	Filled bool
	// Replica says that replication, not an application, made the writes.
	Replica    bool
	Columns    string
	References []string
}

//go:embed inspect.sql
var inspectSQL string

// Inspect gathers usage from the statistics and foreign keys of live databases,
// changing nothing. Each database stands for all of its applications.
func Inspect(ctx context.Context, sources []Source) (*Usage, error) {
	if len(sources) > MaxDatabases {
		return nil, fmt.Errorf("more than the limit of %d databases", MaxDatabases)
	}
	var snapshots []snapshot
	for _, source := range sources {
		s, err := takeSnapshot(ctx, source)
		if err != nil {
			return nil, fmt.Errorf("database %s: %w", source.Name, err)
		}
		if i := slices.IndexFunc(snapshots, func(other snapshot) bool { return other.identity == s.identity }); i >= 0 {
			return nil, fmt.Errorf("%s and %s are the same database; check their URLs", snapshots[i].database, source.Name)
		}
		snapshots = append(snapshots, s)
	}
	slices.SortFunc(snapshots, func(a, b snapshot) int { return cmp.Compare(a.database, b.database) })
	usage := merge(snapshots)
	switch {
	case len(usage.Tables) == 0:
		return nil, errors.New("the databases have no tables to place; check that each URL names the applications' database")
	case len(usage.Tables) > MaxTables:
		return nil, fmt.Errorf("%d tables are more than the limit of %d", len(usage.Tables), MaxTables)
	}
	return usage, nil
}

func takeSnapshot(ctx context.Context, source Source) (snapshot, error) {
	s := snapshot{database: source.Name}
	conn, err := pg.Connect(ctx, source.URL, "plan", pg.Settings{"default_transaction_read_only": "on"})
	if err != nil {
		return s, err
	}
	defer pg.Close(conn)
	var standby, counting bool
	err = conn.QueryRow(ctx, `SELECT pg_postmaster_start_time() || ' ' || datid, stats_reset,
		pg_is_in_recovery(), current_setting('track_counts')::boolean
		FROM pg_stat_database WHERE datname = current_database()`).Scan(&s.identity, &s.since, &standby, &counting)
	switch {
	case err != nil:
		return s, fmt.Errorf("reading its statistics: %w", err)
	case standby:
		return s, errors.New("it is a standby, which counts no writes; give the URL of its primary server")
	case !counting:
		return s, errors.New("track_counts is off, so nothing is counted; turn it on and let the applications run for a while")
	}
	rows, _ := conn.Query(ctx, inspectSQL, s.since != nil) // CollectRows returns the error
	if s.tables, err = pgx.CollectRows(rows, pgx.RowToStructByName[relation]); err != nil {
		return s, fmt.Errorf("reading its tables: %w", err)
	}
	s.tables = slices.DeleteFunc(s.tables, func(r relation) bool { return slices.ContainsFunc(r.Path, isPrivate) })
	if s.projections, err = readProjections(ctx, conn); err != nil {
		return s, fmt.Errorf("reading its projections: %w", err)
	}
	// A rule for one of these would send the whole table in its place.
	s.tables = slices.DeleteFunc(s.tables, func(r relation) bool { return slices.Contains(s.projections, r.Path[0]) })
	return s, nil
}

// readProjections names the tables that projections fill in a database. It finds none if the role may not read Satchel's map.
func readProjections(ctx context.Context, conn *pgx.Conn) (names []string, _ error) {
	var isReadable bool
	err := conn.QueryRow(ctx, `SELECT EXISTS (
		SELECT FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid JOIN pg_attribute a ON a.attrelid = c.oid
		WHERE nspname = 'satchel_private' AND relname = 'rule' AND attname = 'is_projection'
		  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))`).Scan(&isReadable)
	if err != nil || !isReadable {
		return nil, err
	}
	err = conn.QueryRow(ctx, `SELECT ARRAY(SELECT names[1] FROM satchel_private.rule WHERE is_projection AND NOT is_primary)`).Scan(&names)
	return names, err
}
