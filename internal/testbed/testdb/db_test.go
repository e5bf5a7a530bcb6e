package testdb_test

import (
	"strings"
	"testing"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// Every other test's verdict rests on Diff, so it must be able to fail.
func TestDiff(t *testing.T) {
	a := testdb.New(t)
	b := testdb.New(t)
	a.Exec(`CREATE TABLE t (n numeric, d date, s text); INSERT INTO t VALUES (1.0, '2021-03-04', ''), (2, NULL, NULL), (2, NULL, NULL)`)
	b.Exec(`ALTER DATABASE ` + b.Name + ` SET DateStyle = 'SQL,DMY'`)
	b.Pool().Reset()
	for name, test := range map[string]struct{ change, want string }{
		"equal":          {`SELECT`, ""},
		"scale":          {`UPDATE t SET n = 1.00 WHERE n = 1`, "1.00"},
		"null and empty": {`UPDATE t SET s = NULL`, "public.t"},
		"duplicate":      {`INSERT INTO t (n) VALUES (2)`, "-1 in the first"},
		"column":         {`ALTER TABLE t ADD extra int`, "extra"},
		"table":          {`CREATE TABLE t2 ()`, "public.t2"},
	} {
		t.Run(name, func(t *testing.T) {
			b := b.With(t)
			b.Exec(`DROP TABLE IF EXISTS t, t2; CREATE TABLE t (s text, d date, n numeric);
				INSERT INTO t VALUES (NULL, NULL, 2), ('', '2021-03-04', 1.0), (NULL, NULL, 2);` + test.change)
			err := testdb.Diff(a, b, "public.*")
			if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
				t.Fatalf("got %v, want %q", err, test.want)
			}
		})
	}
	if testdb.Diff(a, b, "nothing.*") == nil {
		t.Error("a pattern that matches no table passed")
	}
}

func TestDatabaseOutlivesCrashAndRestore(t *testing.T) {
	server := testdb.NewServer(t, localpg.Options{})
	db := server.Database("hr")
	db.Script("CREATE TABLE t (id int PRIMARY KEY, ok bool);\nINSERT INTO t VALUES (1, true);")
	backup := server.Backup()
	db.Exec(`INSERT INTO t VALUES ($1)`, 2)
	db.Fails("23505", `INSERT INTO t VALUES (2)`)
	server.Crash()
	server.Start()
	db.Expect(`SELECT * FROM t ORDER BY id`, "1|t\n2|")
	server.Restore(backup)
	db.Expect(`SELECT * FROM t`, "1|t")

	load := db.StartWrites(`INSERT INTO t SELECT max(id) + 1 FROM t`)
	db.Await(`SELECT count(*) > 5 FROM t`, "t")
	load.Stop()
}
