package schema_test

import (
	"fmt"
	"testing"

	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

// Too few dependencies let a wrong value through, and too many block a stream that is right.
func TestDependenciesOfGeneratedColumns(t *testing.T) {
	t.Parallel()
	server := testdb.NewServer(t, localpg.Options{})
	for encoding, expressions := range map[string]map[string]string{
		"UTF8": {
			`length(s) + n`:                        "",
			`s = 'a' OR s LIKE 'b%' OR n < 3`:      "",
			`greatest(n, 1)`:                       "",
			`lower(int4range(n, NULL))`:            "",
			`substring(s, 1, 2) || (j ->> 'a')`:    "",
			`regexp_replace(s, '[^0-9]', '', 'g')`: "",
			`at AT TIME ZONE 'UTC'`:                "",
			`e::text`:                              "",
			`regexp_replace(s, 'a', '', 'gi')`:     "locale pattern matching",
			`s ~ s`:                                "locale pattern matching",
			`s SIMILAR TO '[[:alpha:]]'`:           "locale pattern matching",
			`substring(s FROM '\w')`:               "locale pattern matching",
			`s ILIKE ANY (ARRAY['a'])`:             "locale lower()",
			`initcap(j ->> 'a')`:                   "locale initcap()",
			`e = 'a'`:                              "locale lower()",
			`least(s, 'a')`:                        "locale comparison",
			`(n, s) < (1, 'a')`:                    "locale comparison",
			`j > '"a"'`:                            "locale comparison",
			`s COLLATE blind = 'a'`:                "locale comparison",
			`md5(s)`:                               "encoding bytes",
			`at AT TIME ZONE 'Asia/Beirut'`:        "zone Asia/Beirut",
			`length(to_tsvector('german', s))`:     "locale text search, search german",
			`length(to_tsvector(config, j))`:       "locale text search, search english",
			`shout(s)`:                             "function public.loud(text), function public.shout(text), locale upper()",
		},
		"SQL_ASCII": {`length(s)`: "encoding characters", `s || 'a'`: ""},
		"LATIN1":    {`length(s)`: "", `upper(s)`: "locale upper()"},
	} {
		name := "in_" + encoding
		server.Open("postgres").Exec(fmt.Sprintf(`CREATE DATABASE %s TEMPLATE template0 ENCODING %s`, pg.Ident(name), encoding))
		db := server.Open(name)
		conn, err := pg.Connect(t.Context(), db.URL, "test", nil)
		testdb.Must(t, err)
		testdb.Must(t, schema.Install(t.Context(), conn, "hr"))
		pg.Close(conn)
		if encoding == "UTF8" {
			db.Exec(`CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)`)
		}
		db.Exec(`CREATE EXTENSION citext;
			CREATE FUNCTION loud(s text) RETURNS text IMMUTABLE RETURN upper(s);
			CREATE FUNCTION shout(s text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.loud(s); END';
			CREATE TABLE t (n int, s text, j jsonb, e citext, at timestamptz, config regconfig, g int)`)
		for expression, want := range expressions {
			db.Exec(`ALTER TABLE t DROP g, ADD g boolean GENERATED ALWAYS AS ((` + expression + `) IS NULL) STORED`)
			got := db.Text(`
				SELECT string_agg(kind || ' ' || name, ', ' ORDER BY kind, name)
				FROM jsonb_to_recordset(satchel_private.describe('t'::regclass) #> '{columns,6,reliances}') AS r(kind text, name text, mark text)
				WHERE mark IS NOT NULL OR kind = 'encoding' OR getdatabaseencoding() <> 'UTF8'`)
			if got != want {
				t.Errorf("in %s, %s relies on %q, want %q", encoding, expression, got, want)
			}
		}
	}
}
