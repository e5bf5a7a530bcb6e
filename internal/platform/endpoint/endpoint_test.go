package endpoint

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// askSQL stands for a function of Satchel's that any role may call.
const askSQL = `CREATE FUNCTION public.ask(verb text, word text, timeout interval DEFAULT '60s') RETURNS text
	LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
	AS $$ BEGIN RETURN satchel_private.ask(verb, jsonb_build_object('word', word), timeout); END $$`

type word struct {
	Word string `json:"word"`
}

type fixture struct {
	*testdb.DB
	t       *testing.T
	server  *Server
	waiting atomic.Int32
}

func newFixture(t *testing.T, createOptions string) *fixture {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{})
	server.Open("postgres").Exec(`CREATE DATABASE hr TEMPLATE template0 ` + createOptions)
	f := &fixture{DB: server.Open("hr"), t: t}
	conn, err := pg.Connect(t.Context(), f.URL, "test", nil)
	testdb.Must(t, err)
	defer pg.Close(conn)
	testdb.Must(t, schema.Install(t.Context(), conn, "hr"))
	f.Exec(askSQL)
	f.listen()
	return f
}

func (f *fixture) listen() {
	pool, err := pg.NewTarget(f.URL).NewPool("test", 0, 1, nil)
	testdb.Must(f.t, err)
	f.t.Cleanup(pool.Close)
	f.server, err = Listen(map[string]pg.Querier{"hr": pool}, func(string) (string, error) { return "", nil }, slog.New(slog.DiscardHandler))
	testdb.Must(f.t, err)
	f.t.Cleanup(f.server.Close)
	Handle(f.server, "echo", func(_ context.Context, database string, w word) (string, error) { return database + " " + w.Word, nil })
	Handle(f.server, "fail", func(_ context.Context, _ string, w word) (string, error) {
		return "", fmt.Errorf("wrapped: %w", &Error{Code: "23503", Message: w.Word, Hint: "a hint"})
	})
	Handle(f.server, "wait", func(ctx context.Context, _ string, _ word) (string, error) {
		f.waiting.Add(1)
		defer f.waiting.Add(-1)
		<-ctx.Done()
		return "", errors.New("gave up")
	})
	testdb.Must(f.t, f.server.Publish(f.t.Context(), "hr"))
}

func (f *fixture) awaitWaiting(want int32) {
	f.t.Helper()
	testdb.Eventually(f.t, func() error {
		if got := f.waiting.Load(); got != want {
			return fmt.Errorf("%d handlers wait, want %d", got, want)
		}
		return nil
	})
}

func echoes(t *testing.T, conn *pgx.Conn, text string) {
	t.Helper()
	var got string
	if err := conn.QueryRow(t.Context(), `SELECT ask('echo', $1)`, text).Scan(&got); err != nil || got != "hr "+text {
		t.Fatalf("echo of %q: %q, %v", text, got, err)
	}
}

func failsWith(t *testing.T, err error, code, text string) {
	t.Helper()
	if err == nil || testdb.SQLState(err) != code || !strings.Contains(pg.Explain(err), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}

func TestTextAndErrorsArriveIntact(t *testing.T) {
	for _, encoding := range []string{"UTF8", "LATIN1", "SQL_ASCII"} {
		t.Run(encoding, func(t *testing.T) {
			f := newFixture(t, `LOCALE 'C' ENCODING '`+encoding+`'`)
			conn := f.Connect()
			_, err := conn.Exec(t.Context(), `SET client_encoding = UTF8; SET bytea_output = escape; SET DateStyle = German;
				SET IntervalStyle = iso_8601; SET standard_conforming_strings = off`)
			testdb.Must(t, err)
			for _, text := range []string{"", `São "Paulo" <'\> %s`, "two\nlines", strings.Repeat("x", 900_000)} {
				echoes(t, conn, text)
			}
			_, err = conn.Exec(t.Context(), `SELECT ask('fail', $1)`, "100% São")
			if e, _ := errors.AsType[*pgconn.PgError](err); e == nil || e.Code != "23503" || e.Message != "100% São" || e.Hint != "a hint" {
				t.Errorf("got %#v", err)
			}
		})
	}
}

func TestLimitsAndBadArguments(t *testing.T) {
	f := newFixture(t, "")
	f.Expect(`SELECT ask('echo', 'early')`, "hr early")
	testdb.Eventually(t, func() error { // on a busy machine, SQL may give up before the node has said why
		if e := f.Fails(CodeTimeout, `SELECT ask('wait', '', '50ms')`); !strings.Contains(e.Message, "gave up") {
			return &e
		}
		return nil
	})
	failsWith(t, f.Try(`SELECT ask('other', '')`), CodeUnavailable, `does not answer "other"`)
	failsWith(t, f.Try(`SELECT ask('echo', '', NULL)`), CodeBadArgument, "timeout")
	failsWith(t, f.Try(`SELECT ask('echo', '', '-1s')`), CodeBadArgument, "timeout")
	failsWith(t, f.Try(`SELECT ask('echo', repeat('x', 1 << 20))`), "54000", "1 MiB")
	f.Expect(`SELECT ask('echo', 'late', '1000000 years')`, "hr late")
}

func TestHandlerEndsWithItsStatement(t *testing.T) {
	f := newFixture(t, "")
	conn := f.Connect()
	for _, end := range []string{"pg_cancel_backend", "pg_terminate_backend"} {
		echoes(t, conn, "before")
		done := make(chan error)
		go func() {
			_, err := conn.Exec(t.Context(), `SELECT ask('wait', '', '1 hour')`)
			done <- err
		}()
		f.awaitWaiting(1)
		f.Exec(`SELECT `+end+`($1)`, conn.PgConn().PID())
		if err := <-done; !strings.HasPrefix(testdb.SQLState(err), "57") {
			t.Fatalf("after %s: %v", end, err)
		}
		f.awaitWaiting(0)
	}
}

func TestSessionOutlivesTheNode(t *testing.T) {
	f := newFixture(t, "")
	conn := f.Connect()
	echoes(t, conn, "first run")
	f.server.Close()
	f.listen()
	echoes(t, conn, "second run")
	f.server.Close()
	_, err := conn.Exec(t.Context(), `SELECT ask('echo', '', '100ms')`)
	failsWith(t, err, CodeTimeout, "node beside this database does not answer")
}

func TestCopyOfTheDatabaseIsTurnedAway(t *testing.T) {
	f := newFixture(t, "")
	restored := f.Server.Database("restored")
	restored.Script(f.Tool("pg_dump"))
	failsWith(t, restored.Try(`SELECT ask('echo', '')`), CodeUnavailable, "is a copy of hr")
	elsewhere := testdb.NewServer(t, localpg.Options{}).Database("hr")
	elsewhere.Script(f.Tool("pg_dump"))
	failsWith(t, elsewhere.Try(`SELECT ask('echo', '')`), CodeUnavailable, "is a copy of hr")
	f.Expect(`SELECT ask('echo', 'original')`, "hr original")
}

func TestApplicationsOwnDblinkNeitherDisturbsNorBypasses(t *testing.T) {
	f := newFixture(t, "")
	f.Exec(`CREATE EXTENSION dblink; CREATE ROLE app LOGIN`)
	app := f.As("app")
	app.Fails("42501", `SELECT password FROM satchel_private.secrets()`)
	conn := app.Connect()
	echoes(t, conn, "connected")
	_, err := conn.Exec(t.Context(), `SELECT * FROM dblink('satchel node', 'SELECT 1') AS r (a text)`)
	if err == nil || !strings.Contains(err.Error(), errUnsigned.Error()) {
		t.Fatalf("got %v", err)
	}
	echoes(t, conn, "reconnected")
	_, err = conn.Exec(t.Context(), `SELECT dblink_disconnect('satchel node')`)
	testdb.Must(t, err)
	f.Exec(`DROP EXTENSION dblink`)
	echoes(t, conn, "without the extension")
}

func TestReplyThatIsNotSignedWithThePublishedKeyIsRefused(t *testing.T) {
	f := newFixture(t, "")
	Handle(f.server, "rekey", func(context.Context, string, word) (string, error) {
		return "granted", f.Try(`SELECT satchel_private.renew_secrets()`)
	})
	failsWith(t, f.Try(`SELECT ask('rekey', '', '30s')`), CodeTimeout, "does not answer")
}

func TestSecretsStayOutOfWhatASessionCanHaveLogged(t *testing.T) {
	f := newFixture(t, "")
	config, err := pgx.ParseConfig(f.URL)
	testdb.Must(t, err)
	var heard strings.Builder
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { fmt.Fprintln(&heard, n.Message, n.Detail, n.Where) }
	conn, err := pgx.ConnectConfig(t.Context(), config)
	testdb.Must(t, err)
	defer pg.Close(conn)
	_, err = conn.Exec(t.Context(), `SET client_min_messages = debug5; SET debug_print_plan = on; SELECT ask('echo', '')`)
	testdb.Must(t, err)
	// Plans print a constant as its bytes, in signed decimal.
	for _, column := range []string{"convert_to(password, 'UTF8')", "inner_key", "outer_key"} {
		bytes := f.Text(`SELECT string_agg(((get_byte(` + column + `, i) + 128) % 256 - 128)::text, ' ' ORDER BY i)
			FROM satchel_private.secrets(), generate_series(0, 11) i`)
		if text := strings.Join(strings.Fields(heard.String()), " "); !strings.Contains(text, "PLANNEDSTMT") || strings.Contains(text, bytes) {
			t.Errorf("the session was sent %s, or no plans at all", column)
		}
	}
}

func TestWrongPasswordIsRefused(t *testing.T) {
	f := newFixture(t, "")
	_, err := pgconn.Connect(t.Context(), fmt.Sprintf("host=127.0.0.1 port=%d user=satchel password=guess sslmode=disable", f.server.port))
	failsWith(t, err, "28P01", "wrong password")
	if ip := f.server.listener.Addr().(*net.TCPAddr).IP; !ip.IsLoopback() {
		t.Errorf("the endpoint listens on %v", ip)
	}
}

func TestMissingDblinkNamesTheRemedy(t *testing.T) {
	f := newFixture(t, "")
	f.Exec(`DO $$ DECLARE f regprocedure; BEGIN
		FOR f IN SELECT oid FROM pg_proc WHERE proname LIKE 'dblink%' LOOP EXECUTE 'DROP FUNCTION ' || f; END LOOP; END $$`)
	if e := f.Fails(CodeUnavailable, `SELECT ask('echo', '')`); !strings.Contains(e.Hint, "contrib") {
		t.Errorf("got %v", e)
	}
}
