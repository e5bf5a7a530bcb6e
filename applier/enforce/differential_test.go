package enforce_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/applier/batch"
	"satchel/applier/enforce"
	"satchel/applier/table"
	"satchel/applier/writer"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
	"satchel/internal/testbed/keykinds"
	"satchel/internal/testbed/records"
	"satchel/internal/testbed/testdb"
)

// These tests make each random change twice: by plain SQL in the schema "one", and in
// the schema "replica", where the applier writes one table. Both must agree on what
// is refused, and on the rows that result.

// twin is a database with those two schemas.
type twin struct {
	*testdb.DB
	t    *testing.T
	pool *writer.Pool
	// replica is the table that the applier writes, and target what it has found of it.
	replica *catalog.ReplicaTable
	target  *table.Target
	// history is shown when a test fails.
	history []string
}

func newTwin(t *testing.T) *twin {
	t.Helper()
	db := testdb.New(t)
	db.Exec(keykinds.Prerequisites)
	conn, err := pg.Connect(t.Context(), db.URL, "test", nil)
	testdb.Must(t, err)
	defer pg.Close(conn)
	testdb.Must(t, schema.Install(t.Context(), conn, "library"))
	pool, err := writer.NewPool(writer.Options{Target: pg.NewTarget(db.URL), Scratch: t.TempDir()})
	testdb.Must(t, err)
	t.Cleanup(pool.Close)
	return &twin{DB: db, t: t, pool: pool}
}

// reset fills both schemas anew, and makes one table a replica of an origin that has no constraints but its key.
func (w *twin) reset(sql, replica string) {
	w.history = []string{sql}
	for _, name := range []string{"one", "replica"} {
		w.Exec(fmt.Sprintf("DROP SCHEMA IF EXISTS %[1]s CASCADE; CREATE SCHEMA %[1]s; SET LOCAL search_path = %[1]s, public; %s", name, sql))
	}
	w.replica, w.target = &catalog.ReplicaTable{Live: true, Numbers: map[int16]int16{1: 1, 2: 2, 3: 3}}, nil
	err := w.Pool().QueryRow(w.t.Context(), `SELECT set_config('search_path', 'pg_catalog', true), satchel_private.guard(rel, 'hr'), rel::oid, satchel_private.outline(rel)
		FROM CAST($1::text AS regclass) AS rel`, "replica."+replica).Scan(nil, nil, &w.replica.Local, &w.replica.Table)
	testdb.Must(w.t, err)
	w.replica.Table.Key, w.replica.Table.Indexes, w.replica.Table.ForeignKeys = []int16{1}, nil, nil
}

// rowChange is a change to the row id of a table with the columns id, site and k. An empty text is NULL.
type rowChange struct {
	kind change.Kind
	id   string
	next [3]string
}

func (c rowChange) sql(table string) string {
	var values []string
	for _, text := range c.next {
		values = append(values, strings.Replace(pg.Literal(text), "''", "NULL", 1))
	}
	list := strings.Join(values, ", ")
	return map[change.Kind]string{
		change.Insert: fmt.Sprintf("INSERT INTO %s VALUES (%s)", table, list),
		change.Update: fmt.Sprintf("UPDATE %s SET (id, site, k) = (%s) WHERE id = %s", table, list, c.id),
		change.Delete: fmt.Sprintf("DELETE FROM %s WHERE id = %s", table, c.id),
	}[c.kind]
}

// randomChanges returns up to most changes of different rows, of which the table has at most five.
func (w *twin) randomChanges(random *rand.Rand, table string, values []string, most int) (changes []rowChange) {
	present := strings.Fields(w.Text("SELECT id FROM one." + table + " WHERE id > 0 ORDER BY id"))
	for range 1 + random.IntN(most) {
		c := rowChange{kind: change.Insert}
		c.next = [3]string{strconv.Itoa(1 + random.IntN(1e9)), keykinds.Pick(random, "1", "1", "1", "1", "1", "1", "1", "2", ""), keykinds.Pick(random, values...)}
		if i := random.IntN(5); i < len(present) {
			c.kind, c.id = keykinds.Pick(random, change.Update, change.Update, change.Delete), present[i]
			c.next[0] = keykinds.Pick(random, c.id, c.id, c.next[0])
			present = append(present[:i], present[i+1:]...)
		}
		changes = append(changes, c)
	}
	return changes
}

func (w *twin) apply(ctx context.Context, changes []rowChange) error {
	tx, err := w.pool.Acquire(ctx, false, writer.Locking{Timeout: time.Second})
	if err != nil {
		return err
	}
	defer tx.End()
	tx.Begin()
	out := &writer.Writer{Cache: &writer.Cache{}, Tx: tx, Origin: "hr"}
	if w.target == nil {
		w.target, err = out.Inspect(ctx, w.replica, nil)
		if err != nil {
			return err
		}
	}
	writes, err := w.plan(changes)
	if err != nil {
		return err
	}
	if err := out.Write(ctx, writes, change.Transaction{}); err != nil {
		return err
	}
	violations, err := tx.Checker.Check(ctx)
	if err != nil {
		return err
	}
	if len(violations) > 0 {
		return violations[0]
	}
	return tx.Commit(ctx)
}

func (w *twin) plan(changes []rowChange) ([]batch.Write, error) {
	order := batch.Compacted
	if len(changes) > 1 {
		order = batch.Sequential // as a stream does once rows have traded a unique value
	}
	body := []change.Record{records.Table(w.target.OID(), w.target.Fingerprint)}
	for _, c := range changes {
		body = append(body, records.Change(c.kind, records.Row(c.id, records.Null, records.Null), records.Row(c.next[:]...)))
	}
	script := records.Transaction(body...)
	planner := batch.NewPlanner(order, nil)
	if _, err := planner.Next(script); err != nil {
		return nil, err
	}
	if err := planner.Use(w.target); err != nil {
		return nil, err
	}
	_, err := planner.Next(script)
	return planner.Flush(), err
}

func violates(err error) bool {
	_, is := errors.AsType[*enforce.Violation](err)
	return is
}

// compare makes one transaction's changes in both schemas, and reports whether a constraint of the given SQLSTATEs refused them.
func (w *twin) compare(table string, changes []rowChange, checked ...string) (refused bool) {
	w.t.Helper()
	var statements []string
	for _, c := range changes {
		statements = append(statements, c.sql(table))
	}
	sql := strings.Join(statements, "; ")
	w.history = append(w.history, sql)
	direct := func(schema string) error {
		return pgx.BeginFunc(w.t.Context(), w.Pool(), func(tx pgx.Tx) error {
			_, err := tx.Exec(w.t.Context(), "SET LOCAL search_path = "+schema+", public; "+sql)
			return err
		})
	}
	want := direct("one")
	if !strings.HasPrefix(w.replica.Table.Name, table) {
		if got := direct("replica"); pg.Code(got) != pg.Code(want) {
			w.t.Fatalf("got %v, want %v, after:\n%s", got, want, strings.Join(w.history, "\n"))
		}
		return false
	}
	got := w.apply(w.t.Context(), changes)
	refused = want != nil && strings.Contains(strings.Join(checked, " "), pg.Code(want))
	// Of several changes, a later one may fail otherwise before the applier gets to its checks.
	if (got == nil) != (want == nil) || refused && !violates(got) && (len(changes) == 1 || !enforce.RefusesRows(got)) {
		w.t.Fatalf("the applier says %v, and PostgreSQL says %v, after:\n%s", got, want, strings.Join(w.history, "\n"))
	}
	return refused
}

func (w *twin) requireSameRows(table string) {
	w.t.Helper()
	if got, want := w.Text("TABLE replica."+table+" ORDER BY id"), w.Text("TABLE one."+table+" ORDER BY id"); got != want {
		w.t.Fatalf("%s has\n%s\nand should have\n%s\nafter:\n%s", table, got, want, strings.Join(w.history, "\n"))
	}
}

func TestForeignKeysAgreeWithPostgreSQL(t *testing.T) {
	t.Parallel()
	w := newTwin(t)
	version := keykinds.Version(w.DB)
	for n, kind := range keykinds.For(version) {
		random := rand.New(rand.NewPCG(13, uint64(n)))
		refusals := 0
		for _, replica := range []string{"parent", "parent", "child"} {
			actions := kind.Actions(random)
			if replica == "child" {
				actions = "" // no action runs towards a replica
			}
			options, most := keykinds.Pick(random, "", "", "MATCH FULL ")+actions, 1
			if random.IntN(2) == 0 && !strings.Contains(actions, "DEFAULT") {
				options, most = options+" DEFERRABLE INITIALLY DEFERRED", 3
			}
			partitioned := map[string]bool{"parent": random.IntN(4) == 0, "child": random.IntN(4) == 0}
			w.reset(kind.ParentTable(partitioned["parent"])+kind.ChildTable(partitioned["child"])+kind.Key(options), replica+map[bool]string{true: "_rows"}[partitioned[replica]])
			for range 24 {
				if w.compare("parent", w.randomChanges(random, "parent", kind.Parent.Values, most), "23503", "23001") {
					refusals++
				}
				if w.compare("child", w.randomChanges(random, "child", kind.Child.Values, most), "23503") {
					refusals++
				}
			}
			w.requireSameRows("child")
			w.requireSameRows("parent")
		}
		if refusals == 0 {
			t.Errorf("%s: nothing was refused, so the test shows too little", kind.Name)
		}
	}
}

// Each case has a refusal and an acceptance that random changes would seldom reach.
func TestForeignKeyOptionsAgreeWithPostgreSQL(t *testing.T) {
	t.Parallel()
	w := newTwin(t)
	kind := keykinds.For(keykinds.Version(w.DB))[0]
	tables := kind.ParentTable(false) + kind.ChildTable(false) + `INSERT INTO parent VALUES (1, 1, 1), (2, 1, 2); INSERT INTO child VALUES (1, 1, 1);`
	update := func(id, newID, k string) rowChange { return rowChange{change.Update, id, [3]string{newID, "1", k}} }
	replace := []rowChange{{kind: change.Delete, id: "1"}, {kind: change.Insert, next: [3]string{"3", "1", "1"}}}
	type step struct {
		key, table string
		changes    []rowChange
		refused    bool
	}
	const orphan = `INSERT INTO child VALUES (2, 1, 9);`
	steps := []step{
		{kind.Key("INITIALLY DEFERRED"), "parent", replace, false},
		{kind.Key("ON DELETE RESTRICT INITIALLY DEFERRED"), "parent", replace, true},
		{kind.Key("ON DELETE RESTRICT"), "parent", []rowChange{update("1", "1", "1.0")}, false},
		{kind.Key("ON UPDATE RESTRICT"), "parent", []rowChange{update("1", "1", "1.0")}, true},
		{kind.Key("ON DELETE RESTRICT ON UPDATE RESTRICT"), "parent", []rowChange{update("1", "5", "1")}, false},
		{orphan + kind.Key("NOT VALID"), "child", []rowChange{update("2", "3", "9")}, false},
		{orphan + kind.Key("NOT VALID"), "child", []rowChange{update("1", "1", "9")}, true},
		{orphan + kind.Key("NOT VALID"), "parent", []rowChange{update("2", "2", "3")}, false},
	}
	if keykinds.Version(w.DB) >= 18 {
		steps = append(steps, step{kind.Key("ON DELETE CASCADE NOT ENFORCED"), "parent", replace[:1], false},
			step{kind.Key("NOT ENFORCED"), "child", []rowChange{update("1", "1", "9")}, false})
	}
	for _, s := range steps {
		w.reset(tables+s.key, s.table)
		if refused := w.compare(s.table, s.changes, "23503", "23001"); refused != s.refused {
			t.Errorf("%s: refused is %t", s.key, refused)
		}
		w.requireSameRows("child")
	}
}

func TestDeferrableConstraintsAgreeWithPostgreSQL(t *testing.T) {
	t.Parallel()
	w := newTwin(t)
	type constraint struct{ sqlType, values, definition string }
	const ranges = "[1,3)|[3,5)|[2,4)|[6,7)"
	constraints := []constraint{
		{"numeric", "1|1.0|2|", "UNIQUE (site, k)"},
		{"int", "1|2||", "UNIQUE NULLS NOT DISTINCT (site, k)"},
		{"public.pair", "(1,a)|(,)|(1,)|", "UNIQUE NULLS NOT DISTINCT (k)"},
		{"text COLLATE public.caseless", "a|A|b|c", "UNIQUE (k) INCLUDE (site)"},
		{"public.citext", "a|A|b|", "UNIQUE NULLS NOT DISTINCT (k)"},
		{"int4range", ranges + "|empty|", "EXCLUDE USING gist (site WITH =, k WITH &&)"},
		{"int4range", ranges, "EXCLUDE USING gist (k WITH -|-) WHERE (site = 1)"},
		{"varchar(5)", "a|a|a|b|", "EXCLUDE USING gist (site WITH =, k WITH <>)"},
		{"text", "a|A|b|c|", "EXCLUDE (lower(k) WITH =) WHERE (id % 3 <> 0)"},
		{"text", "a|A|b|c", "EXCLUDE (k COLLATE public.caseless WITH =)"},
		{"public.code", "2|3|4|6", "EXCLUDE USING gist (int4range(k, k + site) WITH &&)"},
	}
	if keykinds.Version(w.DB) >= 18 {
		constraints = append(constraints, constraint{"int4range", ranges, "UNIQUE (site, k WITHOUT OVERLAPS)"})
	}
	for n, c := range constraints {
		random := rand.New(rand.NewPCG(5, uint64(n)))
		w.reset(fmt.Sprintf("CREATE TABLE seat (id int PRIMARY KEY, site int, k %s, %s INITIALLY DEFERRED)", c.sqlType, c.definition), "seat")
		const rounds = 50
		refusals := 0
		for range rounds {
			if w.compare("seat", w.randomChanges(random, "seat", strings.Split(c.values, "|"), 3), pgerrcode.UniqueViolation, pgerrcode.ExclusionViolation) {
				refusals++
			}
		}
		w.requireSameRows("seat")
		if refusals == 0 || refusals == rounds {
			t.Errorf("%s: %d transactions were refused, so the test shows too little", c.definition, refusals)
		}
	}
}
