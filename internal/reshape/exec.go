package reshape

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"satchel/internal/catalog"
	"satchel/internal/pg"
	"satchel/internal/status"
)

// statement is one piece of DDL.
type statement struct {
	sql string
	// about names what the statement is for, in errors.
	about string
	// table is the table here that the statement changes, if any.
	table uint32
	// evaluates is set if the statement computes expressions over table, with types' checks.
	evaluates bool
	types     []string
	// merges is set for the one change that may touch another site's partitions.
	merges bool
	// quiet hides the statement from the event triggers, which would take a
	// table that is still being set up for a primary.
	quiet bool
}

// on makes a statement, from its words, that changes t.
func (t *target) on(words ...string) statement {
	return statement{sql: strings.Join(words, " "), about: t.name(), table: t.local, quiet: t.created && !t.now.Partitioned()}
}

func (t *target) name() string {
	if t.entry.Fate != "" {
		return t.was.String()
	}
	return t.now.String()
}

func (s statement) evaluating(types ...string) statement {
	s.evaluates, s.types = true, types
	return s
}

func (c *Change) exec(ctx context.Context, statements ...statement) error {
	for _, s := range statements {
		if !s.merges && !s.quiet && s.table != 0 {
			if other, err := c.foreignPartition(ctx, s.table); err != nil {
				return err
			} else if other != "" {
				return &status.Fault{
					Cause:  fmt.Sprintf("%s changed at %q, and the same change here would alter %s, which has another primary", s.about, c.Origin, other),
					Remedy: "run the migration in this database too: " + s.sql + ";",
				}
			}
		}
		c.statements++
		if err := c.run(ctx, s); err != nil {
			return s.fault(err)
		}
	}
	return nil
}

func (c *Change) run(ctx context.Context, s statement) error {
	sql := s.sql
	if s.evaluates {
		var runner *string
		err := c.Conn.QueryRow(ctx, `SELECT satchel_private.runner($1::oid, ARRAY(SELECT to_regtype(t)::oid FROM unnest($2::text[]) AS t))`,
			s.table, s.types).Scan(&runner)
		if err != nil {
			return err
		} else if runner != nil {
			sql = fmt.Sprintf(`SELECT satchel_private.run(%s, %s, NULL, false)`, pg.Literal(*runner), pg.Literal(sql))
		}
	}
	if s.quiet {
		sql = `INSERT INTO satchel_private.nested DEFAULT VALUES; ` + sql + `; DELETE FROM satchel_private.nested`
	}
	_, err := c.Conn.Exec(ctx, sql)
	return err
}

// foreignPartition names a partition under a table here that this origin is not the primary of.
func (c *Change) foreignPartition(ctx context.Context, table uint32) (name string, err error) {
	err = c.Conn.QueryRow(ctx, `
		SELECT coalesce(min(relid::text), '') FROM pg_partition_tree($1::oid) t
		WHERE isleaf AND level > 0 AND NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = relid AND origin = $2)`,
		table, c.Origin).Scan(&name)
	return name, err
}

func (c *Change) runPostponed(ctx context.Context) error { return c.exec(ctx, c.postponed...) }

// dependents finds the objects in PostgreSQL's list of what stands in a statement's way.
var dependents = regexp.MustCompile(`(?:constraint (\S+|".*?") on table|((?:materialized )?view)) (.+?) depends on`)

func (s statement) fault(err error) error {
	if pg.Unreachable(err) || pg.Code(err) == "" {
		return err
	}
	f := &status.Fault{
		Cause: "cannot follow a schema change of " + s.about, Detail: pg.Explain(err), Err: err,
		Remedy: "clear what stands in the way of this statement, and the stream resumes by itself: " + s.sql + ";",
	}
	var drops []string
	for _, m := range dependents.FindAllStringSubmatch(f.Detail, -1) {
		drop := fmt.Sprintf("DROP %s %s;", strings.ToUpper(m[2]), m[3])
		if m[1] != "" {
			drop = fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT %s;", m[3], pg.Ident(m[1]))
		}
		if !slices.Contains(drops, drop) {
			drops = append(drops, drop)
		}
	}
	slices.Reverse(drops)
	if len(drops) > 0 {
		f.Remedy = fmt.Sprintf("save the definition of what depends on it, and run %s The stream then resumes by itself, with %s;", strings.Join(drops, " "), s.sql)
	} else if pg.Code(err) == pg.LockNotAvailable {
		f.Remedy = "let the transactions that use the table end (see pg_locks); readers are not held up meanwhile"
	}
	return f
}

// byHand is the fault for what Satchel will not create, as it would bring code over.
func byHand(t *catalog.Table, what, sql string) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("%s of %s calls a function that Satchel does not carry", what, t),
		Remedy: "create the function in this database, and run " + sql + ";",
	}
}

func (c *Change) requireExtensions(ctx context.Context) error {
	checked := map[string]bool{}
	for _, t := range c.targets {
		for _, e := range t.now.Extensions {
			if checked[e.Name] || t.was != nil && slices.Contains(t.was.Extensions, e) {
				continue
			}
			var installed, adopted bool
			err := c.Conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_extension WHERE extname = $1), to_regclass($2) IS NOT NULL AND $3`,
				e.Name, t.now.SQL(), t.was == nil).Scan(&installed, &adopted)
			if err != nil {
				return err
			} else if checked[e.Name] = installed; !installed && !adopted { // the DBA's own table may do without
				return &status.Fault{
					Cause:  fmt.Sprintf("%s needs the extension %s, which this database lacks", t.now, e.Name),
					Remedy: fmt.Sprintf("run CREATE SCHEMA IF NOT EXISTS %[2]s; CREATE EXTENSION %[1]s SCHEMA %[2]s;", pg.Ident(e.Name), e.Schema),
				}
			}
		}
	}
	return nil
}

func (c *Change) ensureSchema(ctx context.Context, name string) error {
	var present bool
	if err := c.Conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, name).Scan(&present); err != nil || present {
		return err
	}
	return c.exec(ctx, statement{sql: "CREATE SCHEMA " + pg.Ident(name), about: "schema " + name, quiet: true})
}

// freeName returns name, or a name like it if a relation in the schema has that one.
func (c *Change) freeName(ctx context.Context, schema, name string) (free string, err error) {
	err = c.Conn.QueryRow(ctx, `
		SELECT candidate FROM generate_series(1, 1000) AS n,
		     LATERAL (SELECT CASE n WHEN 1 THEN $2 ELSE left($2, 58 - (octet_length($2) - length($2))) || '_' || n END) AS c(candidate)
		WHERE to_regclass(format('%I.%I', $1::text, candidate)) IS NULL LIMIT 1`, schema, name).Scan(&free)
	return free, err
}
