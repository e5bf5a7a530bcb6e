package ddlsync

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	// types names the user-defined types that the statement may use, whose checks may call functions.
	types []string
	// operators has those that the statement's expressions use without a schema. See withOperators.
	operators []catalog.Operator
	// evaluates is set if the statement evaluates expressions on the table's rows, and so may run another
	// role's code. It then runs as the table's owner.
	evaluates bool
	// sharedAllowed is set for a change that may reach another site's partitions, as it alters none of their values.
	sharedAllowed bool
	// manual is the statement as the DBA should run it, if that differs.
	manual string
	// dropDependents is SQL that drops what depends on the statement's object here.
	dropDependents string
	// remedy replaces the general advice when the statement fails.
	remedy string
	// misfit is the fault to report if a partition's rows are outside its bounds.
	misfit *status.Fault
	// skipEventTriggers hides the statement from the event triggers, which would mistake a table that is still
	// being set up for a primary.
	skipEventTriggers bool
}

// ddl makes a statement, from its words, that changes t.
func (t *target) ddl(words ...string) statement {
	return statement{
		sql:               strings.Join(words, " "),
		about:             t.name(),
		table:             t.local,
		types:             t.typeNames(),
		skipEventTriggers: t.created && !t.now.Partitioned(),
	}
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

// evaluating sets evaluates, and adds to the types.
func (s statement) evaluating(types ...string) statement {
	s.evaluates = true
	s.types = append(types, s.types...)
	return s
}

func (s statement) allowShared() statement {
	s.sharedAllowed = true
	return s
}

// exec runs statements in order. It refuses one that would alter a partition with another primary.
func (m *Migration) exec(ctx context.Context, statements ...statement) error {
	for _, s := range statements {
		if !s.sharedAllowed && !s.skipEventTriggers && s.table != 0 {
			other, err := m.foreignPartition(ctx, s.table)
			if err != nil {
				return err
			}
			if other != "" {
				return m.leaveToDBA(s, other+", which has another primary")
			}
		}
		m.statementCount++
		if err := m.run(ctx, s); err != nil {
			return s.fault(err)
		}
	}
	return nil
}

// leaveToDBA returns the fault that asks the DBA to run s by hand, as it would alter rows that are not this
// origin's.
func (m *Migration) leaveToDBA(s statement, altered string) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("%s changed at %q, and the same change here would alter %s", s.about, m.Origin, altered),
		Remedy: "run the migration in this database too; as far as Satchel can tell, that is to run " + forDBA(cmp.Or(s.manual, s.sql), s.operators) + ";",
		Err:    ErrShared,
	}
}

// run sends one statement, wrapped as its fields ask. The event triggers do nothing while
// satchel_private.nested has a row.
func (m *Migration) run(ctx context.Context, s statement) error {
	sql := qualifyMovedOperators(s.sql, s.operators)
	if s.evaluates {
		runner, err := m.runner(ctx, s)
		if err != nil {
			return err
		}
		if runner != nil {
			sql = fmt.Sprintf(`SELECT satchel_private.run(%s, %s, NULL, false)`, pg.Literal(*runner), pg.Literal(sql))
		}
	}
	if s.skipEventTriggers || len(s.operators) > 0 {
		sql = `INSERT INTO satchel_private.nested DEFAULT VALUES; ` + withOperators(sql, s.operators) + `; SELECT satchel_private.end_nested()`
		sql += `; SELECT satchel_private.align_clones()` // as the event triggers would have
	}
	if !s.skipEventTriggers && len(s.operators) > 0 {
		sql += fmt.Sprintf(`; SELECT satchel_private.refresh_family(%d)`, s.table)
	}
	_, err := m.Conn.Exec(ctx, sql)
	return err
}

// runner names the function that runs a statement as its table's owner, if the table has code.
func (m *Migration) runner(ctx context.Context, s statement) (name *string, err error) {
	err = m.Conn.QueryRow(ctx, `SELECT satchel_private.ddl_runner($1::oid, ARRAY(SELECT to_regtype(t)::oid FROM unnest($2::text[]) AS t))`,
		s.table, s.types).Scan(&name)
	return name, err
}

func (m *Migration) runPostponed(ctx context.Context) error { return m.exec(ctx, m.postponed...) }

// dropDependentsSQL returns SQL that drops what would keep the tables, or one column of theirs, from being dropped or retyped.
func (m *Migration) dropDependentsSQL(ctx context.Context, tables []uint32, column string, dropping bool) (sql string, err error) {
	err = m.Conn.QueryRow(ctx, `SELECT coalesce(satchel_private.obstacles($1, nullif($2, ''), $3), '')`, tables, column, dropping).Scan(&sql)
	return sql, err
}

// fault adds a cause and a remedy to the error with which the server refused s.
func (s statement) fault(err error) error {
	code := pg.Code(err)
	if pg.Unreachable(err) || code == "" {
		return err
	}
	f := &status.Fault{
		Cause:  "cannot follow a schema change of " + s.about,
		Detail: pg.Explain(err),
		Err:    err,
		Remedy: cmp.Or(s.remedy, generalRemedy(code)),
	}
	if s.sql != "" {
		f.Detail += "; the statement was " + s.sql
	}
	switch {
	case code == pgerrcode.LockNotAvailable || code == pgerrcode.DeadlockDetected:
		f.Remedy = "let the transactions that use the table end (see pg_locks); the stream retries by itself"
	case s.misfit != nil && code == pgerrcode.CheckViolation:
		f.Cause = s.misfit.Cause
		f.Remedy = s.misfit.Remedy
	case isUntrustedOperator(err):
		f.Remedy = pg.Hint(err)
	case s.dropDependents != "" && (code == pgerrcode.DependentObjectsStillExist || code == pgerrcode.FeatureNotSupported):
		f.Remedy = "save the definitions of what depends on it here, to make them again once the stream has resumed, and run " + s.dropDependents
	}
	return f
}

// generalRemedy goes by the kind of a refusal alone.
func generalRemedy(code string) string {
	const resumes = "; the stream then resumes by itself"
	switch {
	case slices.Contains(undefinedCodes, code):
		return "create here the type, function or other object that PostgreSQL finds missing, as pg_dump --schema-only shows it at the primary; " +
			"for a table's row type, a composite type with its name and columns will do" + resumes
	case code == pgerrcode.WrongObjectType:
		return "if that is a view here, whose row type a column has, make the primary's change to the view here too" + resumes
	case pgerrcode.IsIntegrityConstraintViolation(code) || pgerrcode.IsDataException(code):
		return "drop any constraint, index or column of this database's own that PostgreSQL names; if there is none, the rows here are not the primary's, so use `satchel resync`"
	}
	return "drop or rename the object here that PostgreSQL names, or take the table out of the map" + resumes
}

var undefinedCodes = []string{pgerrcode.UndefinedObject, pgerrcode.UndefinedFunction, pgerrcode.UndefinedTable, pgerrcode.InvalidSchemaName}

// missingFunctionFault asks the DBA to create an object that calls a user's function, as Satchel never
// copies code.
func missingFunctionFault(t *catalog.Table, what string, s statement) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("%s of %s calls a function that Satchel does not carry", what, t),
		Remedy: "create the function in this database, and run " + forDBA(s.sql, s.operators) + ";",
	}
}
