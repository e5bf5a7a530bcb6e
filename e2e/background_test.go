package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

var backgroundSeed = flag.Uint64("background.seed", 1, "the seed of TestRandomDifferencesAreFoundUnderWritesAndRepaired")

func verificationOf(report status.Report, database, table string) status.Verification {
	for _, t := range report.Tables {
		if t.Database == database && t.Name == table && t.Verification != nil {
			return *t.Verification
		}
	}
	return status.Verification{}
}

// awaitVerdicts waits until each of the tables has been compared since a time. It fails at once if any but the differing ones is said to.
func awaitVerdicts(t *testing.T, site testbed.Site, since time.Time, tables, differing []string) {
	t.Helper()
	// Over a slow link a table may take 16 passes of several round trips each, and the tables take turns.
	testbed.Within(t, time.Duration(len(tables))*testdb.Patience, func() error {
		report := site.Node.Status()
		var waiting []error
		for _, table := range tables {
			v := verificationOf(report, site.Name, table)
			verdict := v.EqualAt
			if slices.Contains(differing, table) {
				verdict = v.DiffersAt
			} else if v.DiffersAt != nil {
				t.Fatalf("a false alarm for %s in %s", table, site.Name)
			}
			if verdict == nil || verdict.Before(since) {
				waiting = append(waiting, fmt.Errorf("%s in %s has %+v", table, site.Name, v))
			}
		}
		return errors.Join(waiting...)
	})
}

// randomTable returns the SQL for a table of 400 rows with some of many kinds of column.
func randomTable(random *rand.Rand, name, key, partitioning string) (sql string) {
	columns := []string{
		`'é' || id AS label`, `id * 1.5 AS amount`, `ARRAY[id, NULL] AS list`, `jsonb_build_object('é', id, 'z', NULL) AS doc`,
		`to_timestamp(id) AS seen`, `sha256(id::text::bytea) AS bytes`, `E'\t\n\\N' AS awkward`, `NULL::point AS nothing`,
	}
	random.Shuffle(len(columns), func(i, j int) { columns[i], columns[j] = columns[j], columns[i] })
	rows := fmt.Sprintf(`SELECT id, 0 AS n, true AS shown, %s FROM generate_series(1, 400) id`, strings.Join(columns[:1+random.IntN(4)], ", "))
	return fmt.Sprintf(`CREATE TEMP TABLE shape AS %s; CREATE TABLE %s (LIKE shape %s) %s; INSERT INTO %[2]s TABLE shape; DROP TABLE shape;`,
		rows, name, key, partitioning)
}

// The writes keep to the first 50 rows. Among them are values that change back and forth, and rows that come and go.
const backgroundWrites = `
\set id random(1, 20)
UPDATE keyed SET n = 1 - n WHERE id = :id;
UPDATE parted SET n = n + 1 WHERE id = :id;
UPDATE private.source SET shown = NOT shown WHERE id = :id;
UPDATE private.source SET n = n + 1 WHERE id = :id + 200;
DELETE FROM keyed WHERE id = :id + 20;
INSERT INTO keyed (id) VALUES (41 - :id) ON CONFLICT DO NOTHING;
INSERT INTO keyless (id) VALUES (:id % 2);
DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless WHERE id = :id % 2 AND n IS NULL);
`

// Near is compared at one position. Far is too far for that, and so is compared in passes, as a large table is.
func TestRandomDifferencesAreFoundUnderWritesAndRepaired(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*backgroundSeed, 0))
	c := testbed.New(t, testbed.Options{Faults: true})
	hr, near, far := c.Site("hr"), c.Guest("near", testbed.GuestDials), c.Site("far")
	recreate(&far, brazilian)
	hr.Exec(`CREATE SCHEMA private;` + randomTable(random, "keyed", ", PRIMARY KEY (id)", "") + randomTable(random, "keyless", "", "") +
		randomTable(random, "parted", ", PRIMARY KEY (id)", "PARTITION BY HASH (id); CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0)") +
		randomTable(random, "private.source", ", PRIMARY KEY (id)", ""))
	projection := placement.Projection{From: "private.source", Columns: []string{"id", "id % 7 AS n"}, Where: "shown"}
	c.Map(testbed.Rule(everyTable, "hr", "near", "far"), testbed.Projection("chosen.rows", projection, "hr", "near", "far"))
	c.Start()
	c.Sync()
	c.Link(hr.Node, far.Node).Delay(130 * time.Millisecond)
	load := hr.StartPgbench("--rate=15", "--file="+writeScript(t, backgroundWrites))

	tables := []string{"public.keyed", "public.keyless", "public.part", "chosen.rows"}
	edits := []string{`DELETE FROM @ WHERE id = #`, `UPDATE @ SET n = 9 WHERE id = #`, `INSERT INTO @ (id) VALUES (-#)`, `UPDATE @ SET n = NULL WHERE id >= #`}
	random.Shuffle(len(tables), func(i, j int) { tables[i], tables[j] = tables[j], tables[i] })
	damaged := map[string][]string{"near": tables[:2], "far": tables[2:]}
	for _, site := range []testbed.Site{near, far} {
		for _, table := range damaged[site.Name] {
			tamper(site.DB, strings.NewReplacer("@", table, "#", fmt.Sprint(51+random.IntN(350))).Replace(edits[random.IntN(len(edits))]))
		}
		site.Node.Config.VerifyEvery = "4s"
		site.Node.Reload()
	}
	for _, site := range []testbed.Site{near, far} {
		awaitVerdicts(t, site, time.Time{}, tables, damaged[site.Name])
	}
	hr.Node.AwaitStatus(func(report status.Report) error {
		return testbed.Mentions(strings.Join(report.Problems, "\n"),
			tables[0]+` in "near" differs`, tables[1]+` in "near" differs`, tables[2]+` in "far" differs`, tables[3]+` in "far" differs`,
			"`satchel verify --repair "+tables[2]+"`")
	})
	testbed.Must(t, testbed.Mentions(hr.Node.Exits(1, "status", "--tables"), "4 replica tables found to differ", "DIFFERS"))

	c.Link(hr.Node, far.Node).Delay(0)
	for _, site := range []testbed.Site{near, far} {
		site.Node.Exits(0, "verify", append([]string{"--repair"}, damaged[site.Name]...)...)
		awaitVerdicts(t, site, time.Now(), tables, nil)
		if alarms := strings.Count(site.Node.Log(), "a table differs from its primary"); alarms != 2 {
			t.Errorf("%s has logged %d alarms, want 2", site.Name, alarms)
		}
	}
	hr.Node.Exits(0, "status")
	load.Stop()
	c.Sync()
	for _, site := range []testbed.Site{near, far} {
		hr.Equal(site.DB, everyTable)
		site.Expect(`SELECT count(*), sum(id * n) FROM chosen.rows`, hr.Text(`SELECT count(*), sum(id * (id % 7)) FROM private.source WHERE shown`))
	}
}

func writeScript(t *testing.T, script string) string {
	path := filepath.Join(t.TempDir(), "script.sql")
	testbed.Must(t, os.WriteFile(path, []byte(script), 0o600))
	return path
}

func TestVerdictsOutliveRestartsButNotRestores(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE large (id int, body char(500)); INSERT INTO large SELECT n, n FROM generate_series(1, 40000) n`)
	s.Start()
	s.converge()
	node := s.library.Node
	testbed.Must(t, testbed.Mentions(node.Exits(0, "status", "--tables"), "not yet"))

	// A comparison goes on after both nodes have restarted.
	s.library.Exec(`UPDATE satchel_private.replica SET copied_at = now() - interval '20 days' WHERE rel = 'large'::regclass`)
	testbed.Must(t, testbed.Mentions(node.Exits(0, "status", "--tables"), "not yet; overdue"))
	node.Config.VerifyEvery = "1m"
	node.Reload()
	hashes := filepath.Join(s.hr.Node.Config.DataDir, "verify", "hr", "served", "library.json")
	testbed.Eventually(t, func() error {
		_, err := os.Stat(hashes)
		return err
	})
	node.Kill()
	s.hr.Node.Restart()
	restarted := time.Now()
	node.Start()
	awaitVerdicts(t, s.library, time.Time{}, []string{"public.large"}, nil)
	if began := verificationOf(node.Status(), "library", "public.large").EqualAt; began.After(restarted) {
		t.Errorf("the comparison began anew at %v", began)
	}

	// A difference stays on show until it is repaired.
	tamper(s.library.DB, `DELETE FROM large WHERE id = 39000`)
	node.Config.VerifyEvery = "2s"
	node.Reload()
	awaitVerdicts(t, s.library, time.Time{}, []string{"public.large"}, []string{"public.large"})
	node.Config.VerifyEvery = "off"
	node.Restart()
	node.AwaitStream("hr", "library", status.Streaming)
	testbed.Must(t, testbed.Mentions(node.Exits(1, "status"), `public.large in "library" differs`, "satchel verify --repair public.large"))
	node.Exits(0, "verify", "--repair", "public.large")
	node.Exits(0, "status")

	// What `verify` finds counts as well.
	tamper(s.library.DB, `UPDATE person SET name = 'edited' WHERE id = 1`)
	node.Exits(1, "verify")
	node.Exits(1, "status")
	tamper(s.library.DB, `UPDATE person SET name = 'person 1' WHERE id = 1`)
	node.Exits(0, "verify")
	if output := node.Exits(0, "status", "--tables"); strings.Contains(output, "not yet") {
		t.Errorf("no time is shown:\n%s", output)
	}

	node.Stop()
	dump := s.library.Tool("pg_dump")
	recreate(&s.library, "")
	s.library.Script(dump)
	node.Start()
	s.converge()
	if v := verificationOf(node.Status(), "library", "public.person"); v.EqualAt != nil {
		t.Errorf("a restored table was found equal at %v", v.EqualAt)
	}
}

func TestACopyDoesNotRepairAKnownDifferenceUnasked(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	for _, migration := range []string{`ALTER TABLE person ALTER id TYPE bigint USING id + 0`, `ALTER TABLE person ALTER name TYPE int USING id`} {
		tamper(s.library.DB, `INSERT INTO person VALUES (9999, 'only here')`)
		s.library.Node.Exits(1, "verify")
		s.hr.Exec(migration)
		s.blocked("found to differ", "satchel resync public.person")
		s.library.Expect(`SELECT name FROM person WHERE id = 9999`, "only here")
		testbed.Must(t, testbed.Mentions(savedRows(t, s.library.Node, s.library.Node.Exits(0, "resync", "public.person")), "only here"))
		s.converge()
		s.library.Node.Exits(0, "status")
	}
}

// The updates leave the large value alone, and so do not mend it.
func TestADifferenceInARowThatKeepsChangingIsFound(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	// The table is too large to be compared under one snapshot.
	s.hr.Exec(`CREATE TABLE account (id int PRIMARY KEY, seen int, doc text, filler char(900)); ALTER TABLE account ALTER doc SET STORAGE EXTERNAL;
		INSERT INTO account SELECT n, 0, NULL, n FROM generate_series(1, 100000) n; UPDATE account SET doc = repeat('x', 9000) WHERE id = 3`)
	s.Start()
	s.converge()
	load := s.hr.StartWrites(`UPDATE account SET seen = seen + 1 WHERE id = 3;`)
	tamper(s.library.DB, `UPDATE account SET doc = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n) WHERE id = 3`)
	s.library.Node.Config.VerifyEvery = "1s"
	s.library.Node.Reload()
	awaitVerdicts(t, s.library, time.Time{}, []string{"public.account"}, []string{"public.account"})
	load.Stop()
}
