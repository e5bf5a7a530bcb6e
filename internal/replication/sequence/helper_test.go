package sequence

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
	"satchel/internal/testbed/testdb"
)

// site is a database, and a connection to it with the node's settings.
type site struct {
	*testdb.DB
	t    *testing.T
	conn *pgx.Conn
}

func newSite(t *testing.T) site {
	t.Helper()
	db := testdb.New(t)
	conn, err := pg.Connect(testdb.Context(t), db.URL, "test", nil)
	testdb.Must(t, err)
	t.Cleanup(func() { pg.Close(conn) })
	return site{db, t, conn}
}

// each runs a subtest, with an empty public schema. That is much quicker than a new database.
func (s site) each(name string, test func(s site)) {
	s.t.Run(name, func(t *testing.T) {
		sub := site{s.With(t), t, s.conn}
		sub.Exec(`DROP SCHEMA IF EXISTS public, other CASCADE; CREATE SCHEMA public; CREATE SCHEMA other`)
		test(sub)
	})
}

func (s site) oid(table string) uint32 {
	s.t.Helper()
	return uint32(s.Int(`SELECT $1::text::regclass::oid::bigint`, table))
}

func (s site) run(conn *pgx.Conn, sql string) {
	s.t.Helper()
	_, err := conn.Exec(testdb.Context(s.t), sql)
	testdb.Must(s.t, err)
}
