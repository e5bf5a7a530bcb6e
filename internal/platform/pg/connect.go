// Package pg owns how Satchel talks to PostgreSQL: the settings pinned on every
// connection, quoting, and the reading of errors.
package pg

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
)

// pinned makes a value's text the same on every server, and keeps a role's or
// database's own defaults from ending or redirecting Satchel's statements.
// They travel in the start-up packet, so RESET ALL returns to them.
var pinned = Settings{
	"DateStyle":                           "ISO,YMD",
	"IntervalStyle":                       "postgres",
	"TimeZone":                            "UTC",
	"extra_float_digits":                  "3",
	"bytea_output":                        "hex",
	"lc_monetary":                         "C",
	"client_encoding":                     "UTF8",
	"search_path":                         "pg_catalog,pg_temp",
	"standard_conforming_strings":         "on",
	"array_nulls":                         "on",
	"xmloption":                           "content",
	"quote_all_identifiers":               "off",
	"row_security":                        "off",
	"jit":                                 "off",
	"client_min_messages":                 "warning",
	"synchronous_commit":                  "local",
	"default_transaction_isolation":       "read committed",
	"default_transaction_read_only":       "off",
	"statement_timeout":                   "0",
	"lock_timeout":                        "0",
	"idle_in_transaction_session_timeout": "0",
	"idle_session_timeout":                "0",
}

// Settings are server settings for one kind of connection, on top of the pinned ones.
type Settings map[string]string

// ErrBadURL hides the driver's own message, which can quote a password.
var ErrBadURL = errors.New("not a valid connection string; write a libpq URL such as postgres:///hr, or keywords such as dbname=hr")

// Config parses a libpq URL or keyword string. The job shows in pg_stat_activity.
func Config(url, job string, extra Settings) (*pgxpool.Config, error) {
	pool, err := parse(url)
	if err != nil {
		return nil, err
	}
	conn := pool.ConnConfig
	// The server ignores the case of a name, and of two spellings would keep either.
	settings := Settings{}
	for _, layer := range []Settings{conn.RuntimeParams, pinned, extra} {
		for name, value := range layer {
			settings[strings.ToLower(name)] = value
		}
	}
	conn.RuntimeParams = settings
	conn.RuntimeParams["application_name"] = "satchel " + job
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = 10 * time.Second
	}
	// Closing the socket alone would leave the statement running, with its locks.
	conn.BuildContextWatcherHandler = func(c *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: c, DeadlineDelay: time.Second}
	}
	if len(hostsOf(&conn.Config)) > 1 {
		conn.ValidateConnect = refuseStandby
	}
	conn.AfterConnect = func(ctx context.Context, c *pgconn.PgConn) error {
		// Servers before 17 would refuse this setting in the start-up packet.
		return c.Exec(ctx, `SELECT set_config('transaction_timeout', '0', false)
			WHERE current_setting('transaction_timeout', true) <> '0'`).Close()
	}
	return pool, nil
}

// Connect opens one connection with the pinned settings.
func Connect(ctx context.Context, url, job string, extra Settings) (*pgx.Conn, error) {
	config, err := Config(url, job, extra)
	if err != nil {
		return nil, err
	}
	return pgx.ConnectConfig(ctx, config.ConnConfig)
}

// Close ends a connection even when the caller's context is already cancelled.
func Close(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
}

// NewPool makes a pool that gives idle connections back, down to kept.
// It reads the URL each time, so a certificate or password file can be corrected while the node runs.
func (t *Target) NewPool(job string, kept, size int32, extra Settings) (*pgxpool.Pool, error) {
	// This configuration is replaced before each connection, so nothing in the environment may make it fail.
	config, err := Config("sslmode=disable gssencmode=disable requiressl=0 hostaddr=''", job, nil)
	if err != nil {
		return nil, err
	}
	config.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		actual, err := t.Config(job, extra)
		if err == nil {
			*conn = *actual.ConnConfig
		}
		return err
	}
	config.MaxConns = size
	config.MinConns = kept
	config.MaxConnIdleTime = 15 * time.Second
	config.HealthCheckPeriod = 5 * time.Second
	config.MaxConnLifetimeJitter = config.MaxConnLifetime // or all databases would renew theirs at once
	return pgxpool.NewWithConfig(context.Background(), config)
}

// Querier is what a connection, a pool and a transaction have in common.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}
