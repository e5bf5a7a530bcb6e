package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/platform/wake"
)

// query runs SQL in a new session, and returns the rows of its last statement:
// a line for each, with " | " between columns.
func query(ctx context.Context, url, sql string) (string, error) {
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 {
		return "", err
	}
	var lines []string
	for _, row := range results[len(results)-1].Rows {
		lines = append(lines, string(bytes.Join(row, []byte(" | "))))
	}
	return strings.Join(lines, "\n"), nil
}

// query runs SQL without showing it.
func (c *campus) query(ctx context.Context, sql string) (string, error) {
	return query(ctx, c.url(), sql)
}

// satchel runs a command without showing it, and requires an exit code.
func (c *campus) satchel(ctx context.Context, code int, command string, args ...string) (string, error) {
	result, err := c.node.Run(ctx, command, args...)
	if err == nil && result.Code != code {
		err = fmt.Errorf("satchel %s ended with code %d, not %d: %s", command, result.Code, code, result.Output())
	}
	return strings.TrimSpace(result.Output()), err
}

// say narrates.
func (s *stage) say(format string, args ...any) {
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		fmt.Fprintln(s.out, strings.TrimRight("   "+line, " "))
	}
}

// answer shows output under the statement or command that gave it.
func (s *stage) answer(text string) {
	if text != "" {
		s.say("    %s", strings.ReplaceAll(text, "\n", "\n    "))
	}
}

// sql shows a statement, runs it, and shows and returns its rows.
func (s *stage) sql(ctx context.Context, c *campus, sql string) (string, error) {
	s.say("%s=# %s;", c.database, sql)
	rows, err := c.query(ctx, sql)
	s.answer(rows)
	return rows, err
}

// run shows and runs a statement that must succeed.
func (s *stage) run(ctx context.Context, c *campus, sql string) error {
	_, err := s.sql(ctx, c, sql)
	return err
}

// expect shows and runs a query that must give want.
func (s *stage) expect(ctx context.Context, c *campus, sql, want string) error {
	got, err := s.sql(ctx, c, sql)
	if err == nil && got != want {
		return fmt.Errorf("%s gave %q, not %q", c.database, got, want)
	}
	return err
}

// refused shows and runs a statement that must fail with a SQLSTATE and a message that holds a word.
func (s *stage) refused(ctx context.Context, c *campus, sql, sqlstate, word string) error {
	_, err := s.sql(ctx, c, sql)
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || server.Code != sqlstate || !strings.Contains(server.Message, word) {
		return errors.Join(fmt.Errorf("%s did not refuse with error %s, naming %s", c.database, sqlstate, word), err)
	}
	s.answer(fmt.Sprintf("ERROR %s: %s", server.Code, server.Message))
	return nil
}

// command shows and runs a satchel command that must succeed.
func (s *stage) command(ctx context.Context, c *campus, command string, args ...string) error {
	s.say("%s$ satchel %s", c.name, strings.Join(append([]string{command}, args...), " "))
	output, err := c.satchel(ctx, 0, command, args...)
	s.answer(output)
	return err
}

// until polls until check succeeds or ctx ends.
func until(ctx context.Context, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		if !wake.After(ctx, 100*time.Millisecond) {
			return err
		}
	}
}
