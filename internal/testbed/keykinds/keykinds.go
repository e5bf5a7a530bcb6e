// Package keykinds has the kinds of foreign key, and random rows for them, for the tests
// that compare Satchel's checks with PostgreSQL's own.
package keykinds

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"satchel/internal/testbed/testdb"
)

// Prerequisites must be run in each database first.
const Prerequisites = `CREATE EXTENSION citext; CREATE EXTENSION btree_gist;
	CREATE COLLATION public.caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
	CREATE DOMAIN public.code AS int CHECK (VALUE > 0); CREATE TYPE public.mood AS ENUM ('sad', 'calm', 'glad');
	CREATE TYPE public.pair AS (a int, b text)`

// Kind is a pair of column types that a key can join, with values that tell their comparisons apart.
type Kind struct {
	Name          string
	Parent, Child Column
	// Period is set for a PERIOD key.
	Period bool
	// lossy is set if a parent's value may not fit the child, so that PostgreSQL's ON UPDATE CASCADE is no
	// model: it leaves an orphan if the child's value stays the same, and may fail although there is no child.
	lossy bool
	// since and before bound the versions of PostgreSQL that allow the key; 0 is no bound.
	since, before int64
}

// Column is a type and some of its values.
type Column struct {
	Type   string
	Values []string
}

func column(sqlType, values string) Column { return Column{sqlType, strings.Split(values, "|")} }

func kinds() []Kind {
	const (
		letters  = "a|A|b|B|c"
		padded   = "a|a |b|b  |c"
		caseless = "text COLLATE public.caseless"
		ranges   = "[1,3)|[3,5)|[5,9)|[1,5)|[2,4)|[4,8)|[1,2)|empty"
		gapped   = "{[1,3)}|{[3,5),[7,9)}|{[5,7)}|{[1,2),[4,6)}|{[1,9)}|{}"
	)
	same := func(name, sqlType, values string) Kind {
		return Kind{Name: name, Parent: column(sqlType, values), Child: column(sqlType, values)}
	}
	return []Kind{
		same("scales", "numeric", "1|1.0|1.00|2|2.5"),
		same("citext", "public.citext", letters),
		same("caseless", caseless, letters),
		same("enums", "public.mood", "sad|calm|glad"),
		same("arrays", "int[]", "{1}|{1,2}|{}|{NULL}"),
		same("composites", "public.pair", "(1,a)|(1,b)|(2,a)"),
		{Name: "wider", Parent: column("int", "1|2|3"), Child: column("bigint", "1|2|3|4294967297")},
		{Name: "narrower", Parent: column("bigint", "1|2|4294967297"), Child: column("smallint", "1|2|3"), lossy: true},
		{Name: "rounded", Parent: column("numeric", "1.0|1.4|2|3"), Child: column("int", "1|2|3"), lossy: true},
		{Name: "floats", Parent: column("float8", "0.1|0.5|0|-0"), Child: column("float4", "0.1|0.5|0")},
		{Name: "inexact", Parent: column("float4", "1|2|16777216"), Child: column("int", "1|2|16777216|16777217")},
		{Name: "days", Parent: column("date", "2030-01-01|2030-01-02"), Child: column("timestamp", "2030-01-01|2030-01-01 10:00|2030-01-02")},
		{Name: "padded", Parent: column("char(3)", padded), Child: column("text", padded)},
		{Name: "trimmed", Parent: column("text", padded), Child: column("char(3)", padded), lossy: true},
		{Name: "varying", Parent: column("varchar(3)", padded), Child: column("char(3)", padded), lossy: true},
		{Name: "citext_child", Parent: column("text", letters), Child: column("public.citext", letters)},
		{Name: "domains", Parent: column("public.code", "1|2|3"), Child: column("bigint", "-1|1|2|3")},
		{Name: "collations", Parent: column(`text COLLATE "C"`, letters), Child: column(`text COLLATE "und-x-icu"`, letters)},
		{Name: "caseless_parent", Parent: column(caseless, letters), Child: column(`text COLLATE "C"`, letters), before: 18},
		{Name: "caseless_child", Parent: column("text", letters), Child: column(caseless, letters), before: 18},
		{Name: "periods", Parent: column("int4range", ranges), Child: column("int4range", ranges), Period: true, since: 18},
		{Name: "multiranges", Parent: column("int4multirange", gapped), Child: column("int4multirange", gapped), Period: true, since: 18},
	}
}

// Version is the major version of a database's server.
func Version(db *testdb.DB) int64 {
	return db.Int(`SELECT current_setting('server_version_num')::int / 10000`)
}

// For returns the kinds that a major version of PostgreSQL allows.
func For(version int64) []Kind {
	return slices.DeleteFunc(kinds(), func(k Kind) bool { return version < k.since || k.before != 0 && version >= k.before })
}

// Both tables have the columns id, site and k, of which the last two are the key.

// ParentTable creates the table parent. If it is partitioned, its rows are in parent_rows.
func (k Kind) ParentTable(partitioned bool) string {
	overlaps := ""
	if k.Period {
		overlaps = " WITHOUT OVERLAPS"
	}
	return table("parent", fmt.Sprintf("site int, k %s, UNIQUE (site, k%s)", k.Parent.Type, overlaps), partitioned)
}

// ChildTable is ParentTable for the table child.
func (k Kind) ChildTable(partitioned bool) string {
	return table("child", fmt.Sprintf("site int DEFAULT 1, k %s DEFAULT '%s'", k.Child.Type, k.Child.Values[0]), partitioned)
}

func table(name, columns string, partitioned bool) string {
	if !partitioned {
		return fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, %s);", name, columns)
	}
	return fmt.Sprintf(`CREATE TABLE %[1]s (id int NOT NULL, %[2]s) PARTITION BY LIST (site);
		CREATE TABLE %[1]s_rows PARTITION OF %[1]s (PRIMARY KEY (id)) DEFAULT;`, name, columns)
}

// Key adds the foreign key, with the given options.
func (k Kind) Key(options string) string {
	columns := "(site, k)"
	if k.Period {
		columns = "(site, PERIOD k)"
	}
	return fmt.Sprintf("ALTER TABLE child ADD CONSTRAINT held FOREIGN KEY %s REFERENCES parent %[1]s %s;", columns, options)
}

// Actions returns random ON DELETE and ON UPDATE clauses that the key may have.
func (k Kind) Actions(random *rand.Rand) string {
	if k.Period {
		return ""
	}
	actions := []string{"CASCADE", "NO ACTION", "RESTRICT", "SET NULL", "SET DEFAULT"}
	onDelete := Pick(random, actions...)
	if k.lossy {
		actions = actions[1:]
	}
	return "ON DELETE " + onDelete + " ON UPDATE " + Pick(random, actions...)
}

// Pick returns one of the choices.
func Pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
