package sequence

import (
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"

	"satchel/internal/testbed/testdb"
)

func (s site) pass(table string, margin int64) string {
	s.t.Helper()
	unset, err := PassRows(testdb.Context(s.t), s.conn, s.oid(table), margin)
	testdb.Must(s.t, err)
	return strings.Join(unset, "; ")
}

func TestPassRows(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, c := range []struct {
		name, options, column, values string
		margin                        int64
		next, unset                   string
	}{
		{name: "integer", column: "int", values: "5, 41, NULL", next: "42"},
		{name: "empty", options: "START 9", column: "int", next: "9"},
		{name: "empty with a margin", column: "int", margin: 100, next: "101"},
		{name: "own series", options: "START 3 INCREMENT 10", column: "bigint", values: "45", margin: 2, next: "73"},
		{name: "never backwards", options: "START 500", column: "int", values: "41", margin: 10, next: "500"},
		{name: "descending", options: "INCREMENT -1", column: "int", values: "-41, -5, 7", next: "-42"},
		{name: "another site's keys", options: "MAXVALUE 999", column: "int", values: "41, 1000", next: "42"},
		{name: "margin of a small column", column: "smallint", values: "766", margin: 1000, next: "1087"},
		{name: "numeric", column: "numeric", values: "41.7, 'NaN', 1e30", next: "42"},
		{name: "domain", column: "key", values: "998", margin: 1000, next: "1089"},
		{name: "negative scale", column: "numeric(2, -2)", values: "900", margin: 1000, next: "991"},
		{name: "text", column: "varchar(20)", values: `'INV-9', E'7\nINV-041é', 'none'`, next: "42"},
		{name: "full", options: "MAXVALUE 41", column: "int", values: "41", next: "1", unset: "public.s: no value is left after 41"},
		{name: "other type", column: "uuid", values: "gen_random_uuid()", next: "1", unset: `public.s: column "I%d" is of type uuid`},
		{name: "generated", column: "int GENERATED ALWAYS AS (1) STORED", next: "1", unset: `public.s: column "I%d" is generated`},
	} {
		// An index with a predicate leads to COPY.
		for way, index := range map[string]string{"select": "", "copy": `WHERE "I%d" IS NULL`} {
			s.each(c.name+" by "+way, func(s site) {
				s.Exec(`CREATE DOMAIN digits AS numeric(6, 2); CREATE DOMAIN key AS digits; CREATE TABLE "T%s" ("I%d" ` + c.column + `);
					CREATE INDEX ON "T%s" ("I%d") ` + index + `; CREATE SEQUENCE s ` + c.options + ` OWNED BY "T%s"."I%d"`)
				if c.values != "" {
					s.Exec(`INSERT INTO "T%s" SELECT unnest(ARRAY[` + c.values + `])`)
				}
				for range 2 {
					if unset := s.pass(`"T%s"`, c.margin); unset != c.unset {
						s.t.Errorf("unset is %q, want %q", unset, c.unset)
					}
				}
				s.Expect(`SELECT nextval('s')`, c.next)
			})
		}
	}
}

func TestPassRowsOfTextKeys(t *testing.T) {
	t.Parallel()
	const unreadable = `public.s: column "id" is filled by a default whose keys do not end with the sequence's value in decimal digits`
	s := newSite(t)
	for _, c := range []struct {
		expression string
		margin     int64
		next       string
	}{
		{expression: `nextval('s')`, next: "31"},
		{expression: `'E-' || nextval('s') || '/x'`, margin: 100_000, next: "E-100031/x"},
		{expression: `concat('E', nextval('s'))`, next: "E31"},
		{expression: `'E-' || lpad(nextval('s')::text, 5, '0')`, margin: 100_000, next: "E-01030"},
		{expression: `'2027' || lpad(nextval('s')::text, 4, '0')`, next: "20270031"},
		{expression: `'7' || to_char(nextval('s'), 'FM000')`, margin: 100_000, next: "7040"},
		{expression: `to_hex(nextval('s'))`},
		{expression: `md5(nextval('s')::text)`},
		{expression: `nextval('s') || '/2027'`},
		{expression: `nextval('s') || to_char(now(), '/YY')`},
	} {
		for place, create := range map[string]string{
			"column": `CREATE TABLE t (id varchar(40) PRIMARY KEY DEFAULT %s)`,
			"domain": `CREATE DOMAIN code AS text DEFAULT %s; CREATE TABLE t (id code PRIMARY KEY)`,
		} {
			s.each(place+" "+c.expression, func(s site) {
				s.Exec(`CREATE SEQUENCE s;` + strings.Replace(create, "%s", c.expression, 1))
				s.Exec(`INSERT INTO t SELECT FROM generate_series(1, 30); ALTER SEQUENCE s RESTART`)
				want := ""
				if c.next == "" {
					want = unreadable
				}
				if unset := s.pass("t", c.margin); unset != want {
					s.t.Errorf("unset is %q, want %q", unset, want)
				}
				if c.next != "" {
					s.Expect(`INSERT INTO t DEFAULT VALUES RETURNING id`, c.next)
				}
			})
		}
	}
}

func TestPassRowsInContext(t *testing.T) {
	t.Parallel()
	const filled = `CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t VALUES (41);`
	const next = `SELECT nextval('t_id_seq')`
	s := newSite(t)
	s.each("only the table's own rows count", func(s site) {
		s.Exec(filled + `CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (99);
			CREATE TABLE p (id serial) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (7);
			CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p VALUES (7), (99)`)
		s.pass("t", 0)
		s.pass("p", 1000)
		s.pass("p1", 0)
		s.Expect(next+`, nextval('p_id_seq')`, "42|8")
	})
	s.each("in a transaction, by index", func(s site) {
		s.Exec(filled + `INSERT INTO t SELECT generate_series(100, 5000)`)
		s.run(s.conn, `BEGIN`)
		s.pass("t", 0)
		var state string
		testdb.Must(s.t, s.conn.QueryRow(testdb.Context(s.t), `
			SELECT concat_ws(' ', pg_stat_get_xact_numscans('public.t'::regclass), current_setting('lock_timeout'))`).Scan(&state))
		s.run(s.conn, `COMMIT`)
		if state != "0 0" {
			s.t.Errorf("the full scans and lock_timeout are %s", state)
		}
		s.Expect(next, "5001")
	})
	s.each("maintenance is not in the way", func(s site) {
		s.Exec(filled)
		s.run(s.Connect(), `BEGIN; LOCK t IN SHARE UPDATE EXCLUSIVE MODE`)
		s.pass("t", 0)
		s.Expect(next, "42")
	})
	for _, holder := range []string{`LOCK t`, `INSERT INTO t DEFAULT VALUES`} {
		s.each("gives way to "+holder, func(s site) {
			s.Exec(filled)
			app := s.Connect()
			s.run(app, `BEGIN; `+holder)
			_, err := PassRows(testdb.Context(s.t), s.conn, s.oid("t"), 0)
			if testdb.SQLState(err) != pgerrcode.LockNotAvailable {
				s.t.Errorf("got %v", err)
			}
			s.run(app, `COMMIT`)
			s.pass("t", 0)
			s.Expect(next, "42")
		})
	}
}

func TestPassRowsRunsNoCodeOfTheTable(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run(s.conn, `SET constraint_exclusion = on`)
	for _, sql := range []string{
		`CREATE INDEX ON t ((n + f()))`,
		`CREATE INDEX ON t (n) WHERE n > f()`,
		`CREATE STATISTICS st ON (n + f()) FROM t`,
		`ALTER TABLE t ADD CHECK (id > f())`,
		`CREATE DOMAIN key AS int CHECK (VALUE > f()); ALTER TABLE t ALTER id TYPE key`,
		`CREATE TABLE p (LIKE t) PARTITION BY LIST ((id + f())); ALTER TABLE p ATTACH PARTITION t FOR VALUES IN (41)`,
		`ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY hide ON t USING (id < f())`,
	} {
		s.each(sql, func(s site) {
			s.Exec(`CREATE TABLE t (id serial PRIMARY KEY, n int); INSERT INTO t VALUES (41, 1);
				CREATE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 0; END';` + sql + `;
				CREATE OR REPLACE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE ''the function ran''; END'`)
			s.pass("t", 0)
			s.Expect(`SELECT nextval('t_id_seq')`, "42")
		})
	}
}
