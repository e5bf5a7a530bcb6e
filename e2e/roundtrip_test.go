package e2e

import (
	"fmt"
	"strings"
	"testing"

	"satchel/internal/testbed"
)

// awkwardValues has an expression for each type, over a random text s, a random float f and a random integer n.
var awkwardValues = [][2]string{
	{"xml", `xmlparse(CONTENT (ARRAY['', '<?xml version="1.0"?>', '<?xml version="1.1" standalone="yes"?>'])[1 + abs(n % 3)] || s)`},
	{"text", "s"}, {"bpchar", "s"}, {"char(12)", "s"}, {"name", "s"}, {`"char"`, `(n % 128)::"char"`}, {"bytea", "int4send(n)"},
	{"json", `(E'\n {"a": 1e2, "a" : ' || to_json(s) || '} ')::json`}, {"jsonb", "jsonb_build_array(s, f)"},
	{"jsonpath", `('$.a ? (@ == ' || to_json(s) || ' || -(@ + 1) * 2 > ' || n || ')')::jsonpath`},
	{"float8", "f"}, {"float4", "n / 7.0"}, {"numeric", "f"}, {"money", "n / 100.0"},
	{"point", "point(f, -f)"}, {"box", "box(point(f, 0), point(0, n))"}, {"circle", "circle(point(n, f), abs(f))"},
	{"line", "line(point(0, n), point(3, 1))"}, {"path", "path(polygon(box(point(f, 0), point(0, n))))"},
	{"interval", "make_interval(months => n % 99, days => -n % 77, secs => n / 1000.0)"}, {"date", "date '2000-01-01' + n % 2000000"},
	{"timestamptz", "to_timestamp(n * 77.7)"}, {"timetz", "timetz '24:00+15:59'"}, {"tstzrange", "tstzrange(to_timestamp(n), 'infinity', '(]')"},
	{"nummultirange", "nummultirange(numrange(NULL, n))"}, {"varbit", "n::bit(19)"}, {"inet", "inet '::ffff:0.0.0.0/120' + abs(n)"},
	{"tsvector", "array_to_tsvector(ARRAY[s || 'a'])"}, {"tsquery", "tsquery_phrase('a | b', !! 'c:*AB'::tsquery, abs(n % 9))"},
	{"oid", "n"}, {"regclass", "(ARRAY[0, 1259, 4000000000])[1 + abs(n % 3)]::oid"}, {"regtype", "(ARRAY[0, 18, 1042, 1560])[1 + abs(n % 4)]"},
	{"regprocedure", "'abs(int)'"}, {"regconfig", "'english'"}, {"int2vector", "'1 2'"}, {"pg_lsn", "pg_lsn(abs(n))"},
	{"mood", "(enum_range(NULL::mood))[1 + abs(n % 2)]"},
}

// The cast does not do what the type's input function does.
const createMood = `CREATE TYPE mood AS ENUM ('Sad', 'sad');
	CREATE FUNCTION to_mood(text) RETURNS mood IMMUTABLE STRICT LANGUAGE sql AS $$ SELECT 'sad'::public.mood $$;
	CREATE CAST (text AS mood) WITH FUNCTION to_mood;`

// TestValuesSurviveEveryWay sends random values of each type, alone and nested, through a first copy,
// the stream, adoption, a merge and the file of saved rows.
func TestValuesSurviveEveryWay(t *testing.T) {
	t.Parallel()
	var columns, values, names []string
	for i, v := range awkwardValues {
		columns = append(columns, fmt.Sprintf("c%d %s", i, v[0]))
		values = append(values, fmt.Sprintf("(%s)::%s", v[1], v[0]))
		names = append(names, fmt.Sprintf("c%d", i))
	}
	schema := createMood + fmt.Sprintf(`CREATE TYPE bundle AS (%[1]s);
		CREATE TABLE keyed (id int PRIMARY KEY, %[1]s, nested bundle[]); CREATE TABLE keyless (LIKE keyed)`, strings.Join(columns, ", "))
	insert := func(first int) string {
		return fmt.Sprintf(`SELECT setseed(%[1]d / 1000.0);
			WITH made AS (
				INSERT INTO keyed SELECT id, v.*, ARRAY[ROW(v.*)::bundle] FROM (
					SELECT id, (random() - 0.5) * 10 ^ (random() * 60 - 30), ((random() - 0.5) * 4e9)::int,
					       (SELECT string_agg(substr(E'\n\n\n\n\r\t \\"'',(){}aé', 1 + (random() * 16)::int, 1), '') FROM generate_series(id, id + 5))
					FROM generate_series(%[1]d, %[1]d + 59) AS id OFFSET 0) AS r(id, f, n, s), LATERAL (SELECT %[2]s) AS v(%[3]s)
				RETURNING *)
			INSERT INTO keyless TABLE made;`, first, strings.Join(values, ", "), strings.Join(names, ", "))
	}

	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(schema + ";" + insert(100) + insert(200))
	s.library.Exec(schema + ";" + insert(100) + "TRUNCATE keyless") // one table is adopted, and one loaded afresh
	s.Start()
	s.converge()
	s.hr.Exec(insert(300) + `UPDATE keyed SET id = -id WHERE id % 2 = 0; UPDATE keyless SET id = -id WHERE id % 2 = 0; DELETE FROM keyless WHERE id % 7 = 0`)
	s.converge()
	s.library.Node.Exits(0, "verify")

	tamper(s.library.DB, `UPDATE keyed SET id = id + 1000`)
	saved := savedRows(t, s.library.Node, s.library.Node.Exits(0, "resync"))
	s.converge()
	scratch := s.library.Node.Server.Database("scratch")
	scratch.Exec(schema)
	scratch.Exec(saved + `UPDATE keyed SET id = id - 1000`)
	s.hr.Equal(scratch, "public.keyed")
}
