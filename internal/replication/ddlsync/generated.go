package ddlsync

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// repairOperators rebuilds a generated column that has the origin's expression, but resolved to other
// operators. Restoring a dump has that effect, and the first release created such columns.
func (m *Migration) repairOperators(ctx context.Context, t *target) error {
	for _, now := range t.now.Generated() {
		if now.Dependencies == nil || now.HasCode {
			continue
		}
		here, err := m.describe(ctx, t)
		if err != nil {
			return err
		}
		local := t.column(now, here)
		if local == nil || !differsOnlyInOperators(now, *local) {
			continue
		}
		if err := m.regenerate(ctx, t, now, local.Name, now.Default); err != nil {
			return err
		}
	}
	return nil
}

// regenerate gives the named column here, which corresponds to now, another expression.
func (m *Migration) regenerate(ctx context.Context, t *target, now catalog.Column, column, expression string) error {
	s, err := m.alterRoot(ctx, t)
	if err != nil {
		return err
	}
	if s.sql, err = regenerationSQL(ctx, m.Conn, t.local, column, expression); err != nil {
		return err
	}
	if s.dropDependents, err = m.dropDependentsSQL(ctx, []uint32{s.table}, column, true); err != nil {
		return err
	}
	return m.execOnOldRows(ctx, t, s.using(now.Operators).evaluating(now.Type))
}

// differsOnlyInOperators reports whether local is the origin's expression, but for its operators and the casts that those bring.
func differsOnlyInOperators(theirs, local catalog.Column) bool {
	return local.Generated != "" && !slices.Equal(theirs.Operators, local.Operators) &&
		without(quotedOrCast, theirs.Default) == without(quotedOrCast, local.Default)
}

// regenerationSQL returns the SQL that replaces a generated column's expression.
func regenerationSQL(ctx context.Context, db pg.Querier, table uint32, column, expression string) (sql string, err error) {
	err = db.QueryRow(ctx, `SELECT satchel_private.regeneration($1::oid, $2, $3)`, table, column, expression).Scan(&sql)
	return sql, err
}

// Generated is a column that both ends of a stream compute for themselves.
type Generated struct {
	Origin  string
	Replica *catalog.ReplicaTable
	// Here is the table here, with its name and columns.
	Here         *catalog.Table
	Theirs, Ours catalog.Column
}

// hidesOperators finds what PostgreSQL prints without its operator's schema.
var hidesOperators = regexp.MustCompile(`IS DISTINCT FROM|NULLIF\(|CASE [^\s]|ROW\(`)

// NeedsDescription reports whether Doubt needs a fresh description from the origin. One that the first
// release stored lacks the column's operators and dependencies, so a difference could go unseen.
func (g Generated) NeedsDescription() bool {
	mayBeMisread := len(g.Replica.Table.Extensions) > 0 && hidesOperators.MatchString(g.Theirs.Default)
	return !g.Replica.Whole && (len(g.Ours.Dependencies) > 0 || mayBeMisread)
}

// Doubt returns a reason why the column may get other values here than at the origin,
// or nil if none is known. It needs an open transaction, which it leaves as it was.
func (g Generated) Doubt(ctx context.Context, conn *pgx.Conn) (*status.Fault, error) {
	expression := withLocalNames(g.Replica, g.Theirs.Default, g.Here)
	same, err := g.sameExpression(ctx, conn, expression)
	if err != nil {
		return nil, err
	}
	if !same {
		sql, err := regenerationSQL(ctx, conn, g.Replica.Local, g.Ours.Name, expression)
		return g.fault("has another expression here", "run "+forDBA(sql, g.Theirs.Operators)+";"), err
	}
	d := catalog.Disagree(g.Theirs, g.Ours)
	if d == nil {
		return nil, nil
	}
	resync := fmt.Sprintf("`satchel resync %s`", g.Here)
	switch d.There.Kind {
	case catalog.OnFunction:
		return g.fault("calls the function "+d.There.Name+", which is defined otherwise here",
			"give the function here the primary's definition; if it has that, as the primary has changed it since, or if rows were computed with another, use "+resync), nil
	case catalog.OnSearch:
		return g.fault("uses the text search configuration "+d.There.Name+", which has other dictionaries or stems here",
			"give it the primary's dictionaries, under the primary's major version of PostgreSQL, and then use "+resync), nil
	case catalog.OnEncoding:
		return g.fault(fmt.Sprintf("depends on the encoding, which is %s there and %s here", cmp.Or(d.There.Setting, "another"), cmp.Or(d.Here.Setting, "another")),
			"create this database anew with the primary's encoding"), nil
	case catalog.OnZone:
		return g.fault("uses the time zone "+d.There.Name+", which has other rules here",
			"give both servers the same time zone data, and then use "+resync), nil
	}
	return g.localeFault(ctx, conn, *d, expression)
}

// Unexplained returns the fault for a column whose values differ although Doubt finds no reason.
func (g Generated) Unexplained() *status.Fault {
	renew := "drop the column there and add it again"
	if input := InputOf(g.Theirs, &g.Replica.Table); input != "" {
		renew = fmt.Sprintf("renew them there with UPDATE %s SET %s = %[2]s", g.Replica.Table.SQL(), pg.Ident(input))
	}
	return g.fault("gets other values here, although no difference shows in its expression, locale or functions", fmt.Sprintf(
		"see that both servers have the same versions of PostgreSQL, its collation libraries and extensions; "+
			"if the primary's values stem from an older function or library, or from a session's own settings, %s; then use `satchel resync %s`", renew, g.Here))
}

func (g Generated) fault(how, remedy string) *status.Fault {
	return &status.Fault{Cause: fmt.Sprintf("the generated column %s of %s from %q %s", g.Theirs.Name, g.Here, g.Origin, how), Remedy: remedy}
}

// localeFault returns the fault for a column whose locale differs. If a stand-in collation would cure that,
// the remedy has the SQL for it.
func (g Generated) localeFault(ctx context.Context, conn *pgx.Conn, d catalog.Disagreement, expression string) (*status.Fault, error) {
	there := cmp.Or(d.There.Setting, "deterministic")
	here := cmp.Or(d.Here.Setting, "deterministic")
	f := g.fault(fmt.Sprintf("depends on the locale for %s, and the collation there (%s) acts otherwise than the one here (%s)", d.There.Name, there, here),
		"create this database anew with the primary's locale and collations, on a server that has the same version of their library; "+
			fmt.Sprintf("if the primary's library has changed since, use `satchel resync %s`", g.Here))
	// No SQL is offered for a column that this transaction made: the rollback removes it,
	// and matchLocales has already tried a stand-in.
	var committed bool
	err := conn.QueryRow(ctx, `SELECT age(xmin) > 0 FROM pg_attrdef WHERE adrelid = $1 AND adnum = $2`, g.Replica.Local, g.Ours.Num).Scan(&committed)
	collation, possible := standInFor(g.Theirs, g.Here.Schema)
	expression, hasText := collated(expression, g.Here, collation.name)
	standInHelps := possible && hasText && there != here
	if err != nil || !committed || !standInHelps {
		return f, err
	}
	sql, err := regenerationSQL(ctx, conn, g.Replica.Local, g.Ours.Name, expression)
	f.Remedy = fmt.Sprintf("create this database anew with the primary's locale, or run %s; %s;", collation.create(), forDBA(sql, g.Theirs.Operators))
	return f, err
}

// sameExpression reports whether the column here has the given expression. It ignores COLLATE clauses, as
// the column's dependencies cover their effect. Equal expressions may be printed differently by another
// version, over wider columns, or after being parsed a second time. So where the texts differ, this server
// parses and prints both.
func (g Generated) sameExpression(ctx context.Context, conn *pgx.Conn, expression string) (bool, error) {
	if g.Theirs.Dependencies != nil && !slices.Equal(g.Theirs.Operators, g.Ours.Operators) {
		return false, nil
	}
	theirs := without(quotedOrCollation, expression)
	ours := without(quotedOrCollation, g.Ours.Default)
	if theirs == ours {
		return true, nil
	}
	view := func(name, expression string) string {
		return fmt.Sprintf("CREATE TEMP VIEW %s AS SELECT (%s)::%s AS value FROM ONLY %s", name, qualifyMovedOperators(castLiteralsFromText(expression), g.Ours.Operators), g.Ours.Type, g.Here.SQL())
	}
	// A view is not planned until it is used, so none of the expressions' functions runs.
	_, err := conn.Exec(ctx, "SAVEPOINT expressions; INSERT INTO satchel_private.nested DEFAULT VALUES; "+
		withOperators(view("satchel_theirs", theirs)+"; "+view("satchel_ours", ours), g.Ours.Operators))
	var same bool
	if err == nil {
		err = conn.QueryRow(ctx, `SELECT pg_get_viewdef(to_regclass('pg_temp.satchel_theirs')) = pg_get_viewdef(to_regclass('pg_temp.satchel_ours'))`).Scan(&same)
	}
	if isUntrustedOperator(err) {
		cause := fmt.Sprintf("cannot compare the generated column %s of %s with its primary's", g.Ours.Name, g.Here)
		return false, &status.Fault{Cause: cause, Detail: pg.Explain(err), Remedy: pg.Hint(err), Err: err}
	}
	if err != nil && !isUnreadable(err) {
		return false, err
	}
	_, err = conn.Exec(ctx, "ROLLBACK TO expressions; RELEASE expressions")
	return same, err
}

// isUnreadable reports whether err says that an expression makes no sense here.
func isUnreadable(err error) bool {
	const syntaxOrNameClass = "42"
	const dataExceptionClass = "22"
	code := pg.Code(err)
	return strings.HasPrefix(code, syntaxOrNameClass) || strings.HasPrefix(code, dataExceptionClass) || code == pgerrcode.InvalidSchemaName
}
