package sequence

import (
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/testbed/testdb"
)

// theirs is the sequence public.s of a column id, which began at 1000 and has handed out 1041.
var theirs = []catalog.Sequence{{Column: "id", Schema: "public", Name: "s", LastValue: 1041, IsCalled: true, Start: 1000, Increment: 1}}

const tableWithS = `CREATE SEQUENCE s; CREATE TABLE t (id int DEFAULT nextval('s'));`

func (s site) follow(table uint32, moving ...uint32) error {
	ctx := testdb.Context(s.t)
	return pgx.BeginFunc(ctx, s.conn, func(tx pgx.Tx) error { return Follow(ctx, tx, table, theirs, moving) })
}

func TestFollow(t *testing.T) {
	t.Parallel()
	const (
		used  = tableWithS + `SELECT nextval('s');`
		other = `CREATE TABLE u (id int DEFAULT nextval('s'));`
		guard = `CREATE TRIGGER satchel_guard BEFORE UPDATE ON u EXECUTE FUNCTION suppress_redundant_updates_trigger();`
		tree  = `CREATE TABLE p (id int DEFAULT nextval('s')) PARTITION BY LIST (id); CREATE TABLE u (id int); ALTER TABLE p ATTACH PARTITION u DEFAULT;`
		next  = `SELECT nextval('s')`
	)
	s := newSite(t)
	for _, c := range []struct{ name, setup, query, want string }{
		{"same series", tableWithS, next, "1042"},
		{"own series", tableWithS + `ALTER SEQUENCE s INCREMENT 10 RESTART 7`, next, "1047"},
		{"never backwards", tableWithS + `SELECT setval('s', 5000)`, next, "5001"},
		{"outside the bounds", tableWithS + `ALTER SEQUENCE s MAXVALUE 999`, next, "1"},
		{"by column", `CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY); CREATE SEQUENCE s`, `SELECT nextval('t_id_seq'), nextval('s')`, "1042|1"},
		{"name before column", `CREATE SEQUENCE other.s; CREATE TABLE t (id serial, n int DEFAULT nextval('other.s'))`,
			`SELECT nextval('other.s'), nextval('t_id_seq')`, "1042|1"},
		{"two for the column", `CREATE SEQUENCE a; CREATE SEQUENCE b; CREATE SEQUENCE s; CREATE TABLE t (id int DEFAULT nextval('a') + nextval('b'))`,
			`SELECT nextval('a'), nextval('b'), nextval('s')`, "1|1|1042"},
		{"no match", `CREATE TABLE t (n serial); CREATE TABLE s ()`, `SELECT nextval('t_n_seq')`, "1"},
		{"range of this site", used + other, next, "2"},
		{"range used by a partition", used + tree, next, "2"},
		{"range used by a late name", used + `CREATE TABLE u (id int DEFAULT nextval('s'::text))`, next, "2"},
		{"shared but not called", tableWithS + other, next, "1042"},
		{"shared and in their range", used + other + `SELECT setval('s', 1000)`, next, "1042"},
		{"shared with a replica", used + other + guard, next, "1042"},
		{"shared with a replica partition", used + tree + guard, next, "1042"},
		{"shared with a moving table", used + `ALTER TABLE moving ADD id int DEFAULT nextval('s')`, next, "1042"},
	} {
		s.each(c.name, func(s site) {
			s.Exec(`CREATE TABLE moving ();` + c.setup)
			for range 2 {
				testdb.Must(s.t, s.follow(s.oid("t"), s.oid("moving")))
			}
			s.Expect(c.query, c.want)
		})
	}
}

func TestFollowBesideTheApplication(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.each("a value taken after the read is not handed out again", func(s site) {
		s.Exec(tableWithS)
		ctx := testdb.Context(s.t)
		stale, err := ofTables(ctx, s.conn, s.oid("t"))
		testdb.Must(s.t, err)
		s.Exec(`INSERT INTO t SELECT FROM generate_series(1, 2000)`)
		s.run(s.conn, `BEGIN`)
		testdb.Must(s.t, advance(ctx, s.conn, []move{{stale[0], 1042}}))
		s.run(s.conn, `COMMIT`)
		s.Expect(`SELECT nextval('s')`, "2001")
	})
	s.each("nextval waits for the transaction, whose rollback undoes it", func(s site) {
		s.Exec(tableWithS)
		s.run(s.conn, `BEGIN; SET LOCAL lock_timeout = '7s'`)
		ctx := testdb.Context(s.t)
		testdb.Must(s.t, Follow(ctx, s.conn, s.oid("t"), theirs, nil))
		var timeout string
		testdb.Must(s.t, s.conn.QueryRow(ctx, `SHOW lock_timeout`).Scan(&timeout))
		if timeout != "7s" {
			s.t.Errorf("lock_timeout was left at %s", timeout)
		}
		s.Fails(pgerrcode.LockNotAvailable, `SET LOCAL lock_timeout = 1; SELECT nextval('s')`)
		s.run(s.conn, `ROLLBACK`)
		s.Expect(`SELECT nextval('s')`, "1")
	})
	s.each("an open transaction is in the way only if there is work", func(s site) {
		s.Exec(tableWithS)
		app := s.Connect()
		s.run(app, `BEGIN; INSERT INTO t DEFAULT VALUES`)
		if err := s.follow(s.oid("t")); testdb.SQLState(err) != pgerrcode.LockNotAvailable {
			s.t.Errorf("got %v", err)
		}
		s.run(app, `SELECT setval('s', 1041)`)
		testdb.Must(s.t, s.follow(s.oid("t")))
		s.run(app, `COMMIT`)
	})
	s.each("sessions drop their cached values", func(s site) {
		s.Exec(tableWithS + `ALTER SEQUENCE s CACHE 2000`)
		app := s.Connect()
		s.run(app, `INSERT INTO t DEFAULT VALUES`)
		testdb.Must(s.t, s.follow(s.oid("t")))
		s.run(app, `INSERT INTO t DEFAULT VALUES`)
		s.Expect(`SELECT id FROM t ORDER BY id`, "1\n2001")
	})
}
