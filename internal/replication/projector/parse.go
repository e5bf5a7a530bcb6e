package projector

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/model/projection"
	"satchel/internal/platform/pg"
)

// Parsed is what PostgreSQL makes of a projection's SQL.
type Parsed struct {
	projection.Query
	// Types has those of the outputs that are expressions, as in SQL, by the outputs' names.
	Types map[string]string
	// Functions is as in projection.Plan.
	Functions string
}

// parser reads SQL against an empty temporary table, so that it waits for no migration, and holds up none.
type parser struct {
	tx    pgx.Tx
	rule  placement.Rule
	table *catalog.Table
	// standIn is the temporary table, and standInOID its OID.
	standIn    string
	standInOID uint32
	// searchPath is the one that the database's sessions have.
	searchPath string
	Parsed
}

// Parse reads a projection's SQL against a table's name and its columns' names, types and collations. The
// caller must roll the transaction back. It needs no satchel schema, and fails with a Mistake.
func Parse(ctx context.Context, tx pgx.Tx, rule placement.Rule, table *catalog.Table) (Parsed, error) {
	p := &parser{tx: tx, rule: rule, table: table, standIn: pg.Ident("pg_temp", table.Name)}
	p.Types = map[string]string{}
	if err := p.createStandIn(ctx); err != nil {
		return Parsed{}, fromOf(rule).refused(err)
	}
	for i, item := range rule.Projection.Columns {
		if err := p.parseItem(ctx, itemOf(rule, i), item); err != nil {
			return Parsed{}, err
		}
	}
	if where := rule.Projection.Where; where != "" {
		if err := p.parseFilter(ctx, where); err != nil {
			return Parsed{}, err
		}
	}
	return p.Parsed, nil
}

// createStandIn gives the table to a role without rights, as checking an index runs its functions as the table's owner.
func (p *parser) createStandIn(ctx context.Context) error {
	var columns []string
	for _, c := range p.table.Columns {
		column := pg.Ident(c.Name) + " " + c.Type
		if c.Collation != "" {
			column += " COLLATE " + c.Collation
		}
		columns = append(columns, column)
	}
	_, err := p.tx.Exec(ctx, fmt.Sprintf(`SET LOCAL lock_timeout = '250ms'; CREATE TABLE %s (%s); ALTER TABLE %[1]s OWNER TO pg_database_owner`,
		p.standIn, strings.Join(columns, ", ")))
	if err != nil {
		return err
	}
	return p.tx.QueryRow(ctx, `
		SELECT $1::text::regclass::oid, 'pg_catalog, ' || coalesce((
			SELECT nullif(substr(setting, length('search_path=') + 1), '""') FROM pg_db_role_setting, unnest(setconfig) AS setting
			WHERE setrole = 0 AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
			  AND starts_with(setting, 'search_path=')), 'public') || ', pg_temp'`, p.standIn).Scan(&p.standInOID, &p.searchPath)
}

// alias is the end of an item that names its column.
var alias = regexp.MustCompile(`\b(?i:as)\b\s*(?:[\w$\x{80}-\x{10FFFF}]+|(?:"[^"]*")+)\s*(?:--.*)?$`)

func (p *parser) parseItem(ctx context.Context, s setting, item string) error {
	fields, err := p.describe(ctx, s, item, "SELECT "+item+"\nFROM "+p.standIn)
	if err != nil {
		return err
	}
	if len(fields) != 1 || strings.HasSuffix(item, "*") {
		return s.mistake("is not one column", s.edit(" to give each column its own quotes"))
	}
	field := fields[0]
	isTaken := slices.ContainsFunc(p.Outputs, func(o projection.Output) bool { return o.Name == field.Name })
	if field.Name == "?column?" || isTaken {
		return s.mistake("has no name of its own", s.edit(" to end it with AS and a name"))
	}
	output := projection.Output{Name: field.Name}
	if number := int(field.TableAttributeNumber); field.TableOID == p.standInOID && number > 0 && number <= len(p.table.Columns) {
		output.Source = p.table.Columns[number-1].Name
		output.SQL = pg.Ident(output.Source)
		p.Outputs = append(p.Outputs, output)
		return nil
	}
	output.SQL, err = p.parseExpression(ctx, s, alias.ReplaceAllString(item, ""))
	if err != nil {
		return err
	}
	var typ string
	if err := p.tx.QueryRow(ctx, `SELECT format_type($1, $2)`, field.DataTypeOID, field.TypeModifier).Scan(&typ); err != nil {
		return err
	}
	p.Outputs = append(p.Outputs, output)
	p.Types[output.Name] = typ
	return nil
}

func (p *parser) parseFilter(ctx context.Context, where string) (err error) {
	s := whereOf(p.rule)
	if _, err := p.describe(ctx, s, where, "SELECT FROM "+p.standIn+" WHERE "+where); err != nil {
		return err
	}
	p.Filter, err = p.parseExpression(ctx, s, "("+where+"\n)::pg_catalog.bool")
	return err
}

// describe returns the columns of a query that has a setting's text in it. It neither plans nor runs the query.
func (p *parser) describe(ctx context.Context, s setting, text, query string) ([]pgconn.FieldDescription, error) {
	if err := p.refuseCheckedConstants(ctx, s, text); err != nil {
		return nil, err
	}
	var description *pgconn.StatementDescription
	err := p.withSearchPath(ctx, func(conn *pgconn.PgConn) (err error) {
		description, err = conn.Prepare(ctx, "", query, nil)
		return err
	})
	if err != nil {
		return nil, s.refused(err)
	}
	return description.Fields, nil
}

// withSearchPath has names in f's statements mean what they do in the DBA's own queries.
func (p *parser) withSearchPath(ctx context.Context, f func(*pgconn.PgConn) error) error {
	if _, err := p.tx.Exec(ctx, `SELECT set_config('search_path', $1, true)`, p.searchPath); err != nil {
		return err
	}
	if err := f(p.tx.Conn().PgConn()); err != nil {
		return err
	}
	_, err := p.tx.Exec(ctx, `RESET search_path`)
	return err
}

// clockWord is a constant that PostgreSQL replaces with the time at which it reads it.
var clockWord = regexp.MustCompile(`(?i)'[^']*\b(now|today|tomorrow|yesterday)\b[^']*'`)

// predicateQuery prints an index's predicate, and sums up the functions that it calls. PostgreSQL does not record what
// a body in quotes calls. So one in SQL or a procedural language counts as calling every function that it or its
// arguments' defaults name, and those of all operators and casts that are not PostgreSQL's own.
const predicateQuery = `
	SELECT pg_get_expr(indpred, indrelid), (
		WITH RECURSIVE called(oid) AS (
			SELECT m[1]::oid FROM regexp_matches(indpred::text, ':(?:funcid|opfuncid) (\d+)', 'g') AS m WHERE m[1]::oid >= 16384
			UNION
			SELECT next.oid FROM called JOIN pg_proc f USING (oid),
				lower(concat_ws(' ', pg_get_function_sqlbody(f.oid), f.prosrc, pg_get_expr(f.proargdefaults, 0))) AS body,
				regexp_split_to_array(body, '\W+') AS words, pg_proc next
			WHERE f.probin IS NULL AND next.oid >= 16384 AND next.probin IS NULL AND next.pronamespace::regnamespace::text !~ '^satchel(_private|_sealed)?$' AND (
				lower(next.proname) = ANY (words) OR next.proname ~ '\W' AND strpos(body, lower(next.proname)) > 0
				OR next.oid IN (SELECT oprcode::oid FROM pg_operator WHERE oid >= 16384 UNION ALL SELECT castfunc FROM pg_cast WHERE oid >= 16384)))
		SELECT coalesce(string_agg(concat(oid, ' ', f.xmin, ' ', md5(concat(prosrc, prosqlbody, proconfig, proisstrict)), ' '), '' ORDER BY oid), '')
		FROM called JOIN pg_proc f USING (oid))
	FROM pg_index WHERE indrelid = $1`

// parseExpression returns an expression as PostgreSQL prints it. An index's predicate takes
// just those that are safe here: immutable ones, of one row's columns.
func (p *parser) parseExpression(ctx context.Context, s setting, text string) (string, error) {
	if _, err := p.tx.Exec(ctx, `SAVEPOINT expression`); err != nil {
		return "", err
	}
	err := p.withSearchPath(ctx, func(conn *pgconn.PgConn) error {
		// Unlike a simple query, this takes one statement only.
		return conn.ExecParams(ctx, "CREATE INDEX ON "+p.standIn+" ((1)) WHERE ("+text+"\n) IS NULL", nil, nil, nil, nil).Read().Err
	})
	if err != nil {
		return "", s.refused(err)
	}
	var predicate, functions string
	err = p.tx.QueryRow(ctx, predicateQuery, p.standInOID).Scan(&predicate, &functions)
	if err != nil {
		return "", err
	}
	if _, err := p.tx.Exec(ctx, `ROLLBACK TO expression; RELEASE expression`); err != nil {
		return "", err
	}
	p.Functions += functions
	printed, isWhole := strings.CutSuffix(strings.TrimPrefix(predicate, "("), " IS NULL)")
	switch {
	case !isWhole:
		return "", errors.New("PostgreSQL has printed an expression in a form that Satchel does not know")
	case catalog.UsesWholeRow(printed):
		return "", s.mistake("uses the whole row, which a new column would join unasked", s.edit(" to name the columns"))
	case len(clockWord.FindAllString(printed, -1)) < len(clockWord.FindAllString(text, -1)):
		return "", s.mistake("depends on the clock", s.edit(" to use a fixed date, or a column that a job keeps up to date"))
	}
	return printed, nil
}
