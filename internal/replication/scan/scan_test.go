package scan

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/ranges"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/schema"
	"satchel/internal/replication/spool"
	"satchel/internal/testbed/testdb"
)

const rowCount = 2000

// fixture is a table of many pages.
type fixture struct {
	*testing.T
	db    *testdb.DB
	oid   uint32
	files spool.Files
	// sleep is how long reading the row with id 1000 takes. The first slice takes a whole step besides.
	sleep time.Duration
}

func newFixture(t *testing.T) *fixture {
	db := testdb.New(t)
	db.Exec(fmt.Sprintf(`CREATE TABLE t (id int, body char(1000)); INSERT INTO t SELECT n, n FROM generate_series(1, %d) n`, rowCount))
	testdb.Must(t, schema.Install(testdb.Context(t), db.Connect(), "hr"))
	return &fixture{T: t, db: db, oid: uint32(db.Int(`SELECT 't'::regclass::oid::bigint`)), files: spool.Files{Dir: t.TempDir(), Name: "hr"}}
}

func (f *fixture) find(context.Context, *pgx.Conn) (Table, error) {
	table := Whole(f.oid, digest.Source{SQL: "public.t", Columns: []string{"id", "body"}, Key: []int{0}}, true)
	plain := table.Parts[0].Select
	table.Parts[0].Select = func(condition string) string {
		if strings.Contains(condition, "'(0,0)'") {
			condition += fmt.Sprintf(" AND (SELECT pg_sleep(%f)::text) = ''", stepTime.Seconds())
		}
		return plain(fmt.Sprintf("%s AND (id <> 1000 OR pg_sleep(%f)::text = '')", condition, f.sleep.Seconds()))
	}
	return table, nil
}

func (f *fixture) step(id string) (*ranges.Total, error) {
	return Scan{Files: f.files, ID: id}.Step(testdb.Context(f), pg.NewTarget(f.db.URL), "salt", f.find)
}

// begin reads the first slice. On a busy machine that may time out at first.
func (f *fixture) begin(id string) {
	for (Scan{Files: f.files, ID: id}).load().Page == 0 {
		if total, err := f.step(id); total != nil || err != nil {
			f.Fatalf("the first step gave %v, %v", total, err)
		}
	}
}

func (f *fixture) finish(id string) (ranges.Total, ranges.Sums) {
	for {
		total, err := f.step(id)
		testdb.Must(f, err)
		if total == nil {
			continue
		}
		everything := ranges.Question{Ranges: ranges.Set{Numbers: []uint32{0}}, Versions: true}
		sums, err := Scan{Files: f.files, ID: id}.Read(func(hashes io.Reader) (ranges.Sums, error) { return everything.Answer(f.Context(), hashes) })
		if err != nil || sums.Hashes[0] != uint32(total.Sum) {
			f.Fatalf("the file has %v for %v: %v", sums, total, err)
		}
		return *total, sums
	}
}

func TestAScanHasEachRowOnceWhateverComesBetweenItsSteps(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	want, first := f.finish("first")
	if want.Rows != rowCount {
		t.Fatal(want)
	}
	for name, between := range map[string]func(){
		"a slow row":   func() { f.sleep = sliceTimeout },
		"a power cut":  func() { testdb.Must(t, os.Truncate(f.files.Hashes(), 5)) },
		"a lock":       func() { f.db.Exec(`BEGIN; LOCK TABLE t NOWAIT; COMMIT`) },
		"another scan": func() { f.begin("other") },
	} {
		f.sleep = 0
		f.begin(name)
		between()
		if got, sums := f.finish(name); got != want || sums.Versions[0] != first.Versions[0] {
			t.Errorf("after %s: %v, want %v", name, got, want)
		}
	}

	f.sleep = 0
	f.begin("rewrite")
	f.db.Exec(`VACUUM FULL t`)
	if _, err := f.step("rewrite"); !errors.Is(err, ErrRewritten) {
		t.Errorf("a rewrite gave %v", err)
	}
	f.begin("rewrite")
	f.db.Exec(`UPDATE t SET id = id WHERE id > 1500`) // these move beyond the table's end
	if got, sums := f.finish("rewrite"); got != want || sums.Versions[0] == first.Versions[0] {
		t.Errorf("after an update that changes no value: %v, want %v and other versions", got, want)
	}
}

func TestAScanDoesNotWaitForAMigration(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := f.db.Connect().Exec(testdb.Context(t), `BEGIN; LOCK TABLE public.t`)
	testdb.Must(t, err)
	describing := func(ctx context.Context, conn *pgx.Conn) (Table, error) {
		_, err := conn.Exec(ctx, `SELECT pg_relation_size('public.t')`)
		return Table{}, err
	}
	for _, find := range []Find{f.find, describing} {
		if _, err := (Scan{Files: f.files, ID: "a"}).Step(testdb.Context(t), pg.NewTarget(f.db.URL), "salt", find); !errors.Is(err, pg.ErrTableChanged) {
			t.Errorf("got %v", err)
		}
	}
}

func TestSlicesAreSizedByTheirTime(t *testing.T) {
	for took, want := range map[time.Duration]int64{0: 4 * firstSlice, stepTime / 2: 2 * firstSlice, 4 * stepTime: firstSlice / 4, time.Hour: 1} {
		c := newCursor("a")
		c.advance(1000, took)
		if c.Page != firstSlice || c.Slice != want {
			t.Errorf("after %v: %+v, want a slice of %d", took, c, want)
		}
	}
}
