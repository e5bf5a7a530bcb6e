package ddlsync

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// statement is one piece of DDL.
type statement struct {
	sql string
	// about names what the statement is for, in errors.
	about string
	// table is the table here that the statement changes, if any.
	table uint32
	// types are those that the statement may bring to the table.
	types []string
	// operators are those that the statement's expressions need help to find.
	operators []catalog.Operator
	// evaluates is set if the statement computes expressions over table, with types' checks.
	evaluates bool
	// spares is set for a change that may reach another site's partitions, as it alters none of their values.
	spares bool
	// manual is the statement as the DBA should run it, if that differs.
	manual string
	// obstacles is SQL that drops what depends on the statement's object here.
	obstacles string
	// remedy replaces the general advice when the statement fails.
	remedy string
	// quiet hides the statement from the event triggers, which would take a
	// table that is still being set up for a primary.
	quiet bool
}

// on makes a statement, from its words, that changes t.
func (t *target) on(words ...string) statement {
	return statement{sql: strings.Join(words, " "), about: t.name(), table: t.local, types: t.typeNames(), quiet: t.created && !t.now.Partitioned()}
}

func (t *target) name() string {
	if t.entry.Fate != "" {
		return t.was.String()
	}
	return t.now.String()
}

func (t *target) typeNames() (names []string) {
	for _, typ := range t.now.Types {
		names = append(names, typ.SQL())
	}
	return names
}

func (s statement) evaluating(types ...string) statement {
	s.evaluates = true
	s.types = append(types, s.types...)
	return s
}

func (s statement) harmless() statement {
	s.spares = true
	return s
}

func (c *Change) exec(ctx context.Context, statements ...statement) error {
	for _, s := range statements {
		if !s.spares && !s.quiet && s.table != 0 {
			if other, err := c.foreignPartition(ctx, s.table); err != nil {
				return err
			} else if other != "" {
				return c.leaveToDBA(s, other+", which has another primary")
			}
		}
		c.statements++
		if err := c.run(ctx, s); err != nil {
			return s.fault(err)
		}
	}
	return nil
}

func (c *Change) leaveToDBA(s statement, altered string) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("%s changed at %q, and the same change here would alter %s", s.about, c.Origin, altered),
		Remedy: "run the migration in this database too; as far as Satchel can tell, that is to run " + forDBA(cmp.Or(s.manual, s.sql), s.operators) + ";", Err: ErrShared,
	}
}

func (c *Change) run(ctx context.Context, s statement) error {
	sql := moved(s.sql, s.operators)
	if s.evaluates {
		runner, err := c.runner(ctx, s)
		if err != nil {
			return err
		}
		if runner != nil {
			sql = fmt.Sprintf(`SELECT satchel_private.run(%s, %s, NULL, false)`, pg.Literal(*runner), pg.Literal(sql))
		}
	}
	if s.quiet || len(s.operators) > 0 {
		sql = `INSERT INTO satchel_private.nested DEFAULT VALUES; ` + withOperators(sql, s.operators) + `; DELETE FROM satchel_private.nested`
		sql += `; SELECT satchel_private.align_clones()` // as the event triggers would have
	}
	if !s.quiet && len(s.operators) > 0 {
		sql += fmt.Sprintf(`; SELECT satchel_private.refresh_family(%d)`, s.table)
	}
	_, err := c.Conn.Exec(ctx, sql)
	return err
}

// runner names the function that runs a statement as its table's owner, if the table has code.
func (c *Change) runner(ctx context.Context, s statement) (name *string, err error) {
	err = c.Conn.QueryRow(ctx, `SELECT satchel_private.ddl_runner($1::oid, ARRAY(SELECT to_regtype(t)::oid FROM unnest($2::text[]) AS t))`,
		s.table, s.types).Scan(&name)
	return name, err
}

func (c *Change) runPostponed(ctx context.Context) error { return c.exec(ctx, c.postponed...) }

// obstacles returns SQL that drops what would keep the tables, or one column of theirs, from being dropped or retyped.
func (c *Change) obstacles(ctx context.Context, tables []uint32, column string, dropping bool) (sql string, err error) {
	err = c.Conn.QueryRow(ctx, `SELECT coalesce(satchel_private.obstacles($1, nullif($2, ''), $3), '')`, tables, column, dropping).Scan(&sql)
	return sql, err
}

func (s statement) fault(err error) error {
	const dependentObjects, notSupported = "2BP01", "0A000"
	code := pg.Code(err)
	if pg.Unreachable(err) || code == "" {
		return err
	}
	f := &status.Fault{
		Cause: "cannot follow a schema change of " + s.about, Detail: pg.Explain(err), Err: err,
		Remedy: cmp.Or(s.remedy, "clear what stands in the way of this statement, and the stream resumes by itself: "+forDBA(s.sql, s.operators)+";"),
	}
	switch {
	case code == pgerrcode.LockNotAvailable || code == pgerrcode.DeadlockDetected:
		f.Remedy = "let the transactions that use the table end (see pg_locks); readers are not held up meanwhile"
	case isUntrustedOperator(err):
		f.Remedy = pg.Hint(err)
	case s.obstacles != "" && (code == dependentObjects || code == notSupported):
		f.Remedy = "save the definitions of what depends on it here, to make them again once the stream has resumed, and run " + s.obstacles
	}
	return f
}

// byHand is the fault for what Satchel will not create, as it would bring code over.
func byHand(t *catalog.Table, what string, s statement) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("%s of %s calls a function that Satchel does not carry", what, t),
		Remedy: "create the function in this database, and run " + forDBA(s.sql, s.operators) + ";",
	}
}
