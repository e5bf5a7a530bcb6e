package testdb

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/sandbox/localpg"
)

// DB is one database, as one role sees it. Its connections are an ordinary
// client's, with the database's own defaults, and it outlives server restarts.
// Each call may use another connection; for a session of several, see Connect.
type DB struct {
	Name   string
	URL    string
	Server *Server

	t    testing.TB
	pool *pgxpool.Pool
}

// Open returns an existing database, as the superuser.
func (s *Server) Open(name string) *DB {
	s.t.Helper()
	return (&DB{Name: name, Server: s, t: s.t}).As(localpg.Superuser)
}

// As returns the database as another role, which must have LOGIN.
func (db *DB) As(role string) *DB {
	db.t.Helper()
	other := &DB{Name: db.Name, URL: db.Server.URLAs(role, db.Name), Server: db.Server, t: db.t}
	config, err := pgxpool.ParseConfig(other.URL)
	Must(db.t, err)
	config.MaxConns = 16
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec // cached plans do not survive DDL
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	other.pool, err = pgxpool.NewWithConfig(context.Background(), config)
	Must(db.t, err)
	db.t.Cleanup(other.pool.Close)
	return other
}

// With returns the same database, reporting to a subtest.
func (db *DB) With(t testing.TB) *DB {
	other := *db
	other.t = t
	return &other
}

// Pool gives direct access to the connections.
func (db *DB) Pool() *pgxpool.Pool { return db.pool }

// Connect opens a session of its own, which is closed after the test.
func (db *DB) Connect() *pgx.Conn {
	db.t.Helper()
	conn, err := pgx.Connect(Context(db.t), db.URL)
	Must(db.t, err)
	db.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Try runs SQL and returns its error. Without arguments it may be several
// statements, which PostgreSQL runs as one transaction.
func (db *DB) Try(sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if _, err := db.pool.Exec(ctx, sql, args...); err != nil {
		return db.explain(sql, err)
	}
	return nil
}

// Exec is Try, and must succeed.
func (db *DB) Exec(sql string, args ...any) {
	db.t.Helper()
	Must(db.t, db.Try(sql, args...))
}

// Fails runs SQL that must fail with a SQLSTATE, and returns the server's error.
func (db *DB) Fails(sqlstate, sql string, args ...any) pgconn.PgError {
	db.t.Helper()
	err := db.Try(sql, args...)
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || server.Code != sqlstate {
		db.t.Fatalf("%s: %s: want SQLSTATE %s, got %v", db.Name, sql, sqlstate, err)
	}
	return *server
}

// SQLState returns the code in err, or "" if no server sent it.
func SQLState(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// TryText returns a query's result as psql -At prints it: a line for each row, |
// between columns, and nothing for NULL.
func (db *DB) TryText(sql string, args ...any) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	rows, _ := db.pool.Query(ctx, sql, append([]any{pgx.QueryResultFormats{pgx.TextFormatCode}}, args...)...)
	lines, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (string, error) {
		var columns []string
		for _, value := range row.RawValues() {
			columns = append(columns, string(value))
		}
		return strings.Join(columns, "|"), nil
	})
	if err != nil {
		return "", db.explain(sql, err)
	}
	return strings.Join(lines, "\n"), nil
}

// Text is TryText, and must succeed.
func (db *DB) Text(sql string, args ...any) string {
	db.t.Helper()
	text, err := db.TryText(sql, args...)
	Must(db.t, err)
	return text
}

// Int returns a query's one number.
func (db *DB) Int(sql string, args ...any) int64 {
	db.t.Helper()
	var n int64
	if err := db.pool.QueryRow(Context(db.t), sql, args...).Scan(&n); err != nil {
		db.t.Fatal(db.explain(sql, err))
	}
	return n
}

// Expect requires a query's Text to be want, now.
func (db *DB) Expect(sql, want string) {
	db.t.Helper()
	Must(db.t, db.gives(sql, want))
}

// Await waits until a query's Text is want. Errors, such as a table that is not
// there yet, count as not yet.
func (db *DB) Await(sql, want string) {
	db.t.Helper()
	Eventually(db.t, func() error { return db.gives(sql, want) })
}

func (db *DB) gives(sql, want string) error {
	got, err := db.TryText(sql)
	if err == nil && got != want {
		return db.explain(sql, fmt.Errorf("got %q, want %q", got, want))
	}
	return err
}

func (db *DB) explain(sql string, err error) error {
	return fmt.Errorf("%s: %.200s: %w", db.Name, strings.Join(strings.Fields(sql), " "), err)
}

// dropSlots frees the shared server's slots. One that is still in use is left.
func (db *DB) dropSlots() {
	_ = db.Try(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
		WHERE database = current_database() AND NOT active`)
}

// Eventually polls until check returns nil, and fails with its last error after Patience.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Within(t, Patience, check)
}

// Within is Eventually with another deadline.
func Within(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 400*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still after %v: %v", limit, err)
		}
		time.Sleep(pause)
	}
}
