package differences

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/ddlsync"
	"satchel/internal/replication/schema"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// site is a database in which Satchel is installed.
type site struct {
	*testdb.DB
	// node has the settings of a node's connections, and client those of a DBA with other tastes.
	node, client *pgx.Conn
}

func newSite(t *testing.T, db *testdb.DB, name string) site {
	ctx := testdb.Context(t)
	node, err := pg.Connect(ctx, db.URL, "test", pg.Settings{"session_replication_role": "replica"})
	testdb.Must(t, err)
	t.Cleanup(func() { pg.Close(node) })
	testdb.Must(t, schema.Install(ctx, node, name))
	return site{DB: db, node: node, client: db.Connect()}
}

// twoSites returns databases on two servers, so that their roles differ. The second runs PGBIN_UPGRADE if that is set.
func twoSites(t *testing.T) (first, second site) {
	var options localpg.Options
	if dir := os.Getenv("PGBIN_UPGRADE"); dir != "" {
		binaries, err := localpg.At(dir)
		testdb.Must(t, err)
		options.Binaries = binaries
	}
	first = newSite(t, testdb.New(t), "first")
	second = newSite(t, testdb.NewServer(t, options).Database("second"), "second")
	_, err := first.client.Exec(testdb.Context(t), `
		SET DateStyle = 'SQL,DMY'; SET TimeZone = 'Asia/Tokyo'; SET IntervalStyle = iso_8601; SET quote_all_identifiers = on`)
	testdb.Must(t, err)
	return first, second
}

func (s site) version() int64 { return s.Int(`SELECT current_setting('server_version_num')::int`) }

// tables returns those of a schema, but for any whose name starts with "stays".
func (s site) tables(t *testing.T, schemaName string) []uint32 {
	rows, _ := s.node.Query(testdb.Context(t), `
		SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE nspname = $1 AND relkind IN ('r', 'p') AND relname NOT LIKE 'stays%' ORDER BY 1`, schemaName)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	testdb.Must(t, err)
	return tables
}

// inspect returns an inventory as the other node receives it.
func (s site) inspect(t *testing.T, tables []uint32) (received Inventory) {
	inventory, err := Inspect(testdb.Context(t), s.client, tables)
	testdb.Must(t, err)
	sent, err := json.Marshal(inventory)
	testdb.Must(t, err)
	testdb.Must(t, json.Unmarshal(sent, &received))
	return received
}

func (s site) missing(t *testing.T, theirs Inventory) []status.Gap {
	gaps, err := Missing(testdb.Context(t), s.client, theirs)
	testdb.Must(t, err)
	return gaps
}

// entries returns the tables' descriptions, as their origin would send them.
func (s site) entries(t *testing.T, tables []uint32) []catalog.Entry {
	rows, _ := s.node.Query(testdb.Context(t), `
		SELECT jsonb_build_object('version', 1, 'contents', 'empty', 'table', satchel_private.describe(rel))
		FROM unnest($1::oid[]) AS rel`, tables)
	entries, err := pgx.CollectRows(rows, pgx.RowTo[catalog.Entry])
	testdb.Must(t, err)
	return entries
}

// replicate creates replica tables as a stream does.
func (s site) replicate(t *testing.T, entries []catalog.Entry) (tables catalog.ReplicaTables) {
	ctx := testdb.Context(t)
	testdb.Must(t, pgx.BeginFunc(ctx, s.node, func(pgx.Tx) error {
		migration, err := ddlsync.Begin(ctx, ddlsync.Request{
			Conn: s.node, Origin: "origin", Epoch: 1, Tables: catalog.ReplicaTables{}, Entries: entries,
			Accepts: func(placement.Table) bool { return true },
		})
		if err != nil {
			return err
		}
		tables, err = migration.Finish(ctx)
		return err
	}))
	return tables
}

// closeGaps requires the listed gaps, each as "table kind name", and that their SQL leaves none.
func (s site) closeGaps(t *testing.T, theirs Inventory, want []string) []status.Gap {
	t.Helper()
	gaps := s.missing(t, theirs)
	expectGaps(t, gaps, want...)
	for _, gap := range gaps {
		for _, statement := range gap.SQL {
			if err := s.Try(statement); err != nil || !strings.HasSuffix(statement, ";") {
				t.Fatalf("%s: %v", statement, err)
			}
		}
	}
	expectGaps(t, s.missing(t, theirs))
	return gaps
}

// expectGaps takes tables by their names without the schema.
func expectGaps(t *testing.T, gaps []status.Gap, want ...string) {
	t.Helper()
	var got []string
	for _, gap := range gaps {
		_, table, _ := strings.Cut(gap.Table, ".")
		got = append(got, table+" "+gap.Kind+" "+gap.Name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the gaps\n%s\nwant\n%s\nin full: %q", strings.Join(got, "\n"), strings.Join(want, "\n"), gaps)
	}
}

func expectNote(t *testing.T, gaps []status.Gap, part string) {
	t.Helper()
	if !slices.ContainsFunc(gaps, func(gap status.Gap) bool { return strings.Contains(gap.Note, part) }) {
		t.Errorf("no note says %q: %q", part, gaps)
	}
}
