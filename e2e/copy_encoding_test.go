package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// edgeValues has every built-in type that a column can have, and hstore, with values that all encodings here can hold.
var edgeValues = map[string][]string{
	"jsonb":     {`{"é": 1, "ab": {"ü": [{"€": 1, "ÿ": 2, "xyz": "\\\"\t"}], "zz": 1.50}}`, `"é"`, `null`},
	"hstore":    {`é=>1, ab=>NULL, €=>"\", ", ÿ=>"\\"`, ``},
	"tsvector":  {`€:1A é:2 'a''b' z '\\ÿ'`, ``},
	"tsquery":   {`€ & (é:*A | !z) <2> a`},
	"json":      {`{"é":1,  "ab":2, "é":"\u4e00"}`},
	"jsonpath":  {`strict $."é"[1 to last] ? (@.a like_regex "é" flag "i" && @.b > -1.5e3).size()`, `(1.2).type()`, `$.a[(-1) * 2]`},
	"xml":       {"\n\n<é a='1'> €</é>", `<?xml version="1.0" standalone="yes"?><a/>`, `<?xml version="1.1" encoding="UTF-8"?><é/>`},
	"text":      {"é\u00a0€ÿ", "\\N\t\n\"{,}", ``, `NULL`},
	"char(4)":   {`é`},
	"varchar":   {`é `},
	"name":      {`é€`},
	`"char"`:    {`\351`, `\`, ``},
	"bytea":     {`\x00e9ff`},
	"bool":      {`t`},
	"int2":      {`-32768`},
	"int4":      {`-2147483648`},
	"int8":      {`-9223372036854775808`},
	"numeric":   {`NaN`, `-Infinity`, `1.500`, `1e-30`},
	"float4":    {`-0`, `NaN`, `1.4e-45`, `3.4028235e38`},
	"float8":    {`-0`, `Infinity`, `5e-324`, `0.30000000000000004`},
	"money":     {`-92233720368547758.08`, `0.01`},
	"date":      {`infinity`, `4713-01-01 BC`, `5874897-12-31`},
	"time":      {`24:00`},
	"timetz":    {`00:00:00.000001+15:59:59`},
	"timestamp": {`-infinity`, `294276-12-31 23:59:59.999999`}, "timestamptz": {`1880-01-01 00:00+00:19:32`, `0001-01-01 00:00+14`},
	"interval": {`-178000000 years 1 day -00:00:00.000001`, `2562047788:00:54.775807`, `-1 mon +30 days`},
	"uuid":     {`A0EEBC999C0B4EF8BB6D6BB9BD380A11`},
	"bit(3)":   {`010`}, "varbit": {``},
	"inet": {`::ffff:1.2.3.4/100`}, "cidr": {`10/8`}, "macaddr": {`08002b010203`}, "macaddr8": {`08002b010203`},
	"point": {`(NaN,-0)`}, "line": {`{1,-1,1e-300}`}, "lseg": {`(0,0),(1,0.1)`}, "box": {`(0,0),(1,1)`},
	"path": {`[(0,0),(1,1)]`}, "polygon": {`(0,0),(1,1),(1,0)`}, "circle": {`<(0,0),0>`},
	"int4range": {`empty`, `[1,2]`}, "int8range": {`(,)`}, "numrange": {`(1.0,NaN]`}, "daterange": {`[-infinity,infinity]`},
	"tsrange": {`[2000-01-01,)`}, "tstzrange": {`(,2000-01-01 00:00+01)`},
	"int4multirange": {`{}`}, "int8multirange": {`{[1,2],[5,)}`}, "nummultirange": {`{(1,2)}`}, "datemultirange": {`{[2000-01-01,)}`},
	"tsmultirange": {`{[2000-01-01,)}`}, "tstzmultirange": {`{[2000-01-01 00:00Z,)}`},
	"oid": {`4294967295`}, "xid": {`4294967295`}, "xid8": {`18446744073709551615`}, "cid": {`1`}, "tid": {`(4294967295,65535)`},
	"pg_lsn": {`FFFFFFFF/0`}, "pg_snapshot": {`10:20:10,14`}, "txid_snapshot": {`10:20:`}, "int2vector": {`1 2`}, "oidvector": {`1 2`},
	"aclitem": {`=r*w/pg_monitor`}, "refcursor": {`é`},
	"regclass": {`pg_class`}, "regtype": {`int4[]`}, "regproc": {`now`}, "regprocedure": {`abs(int4)`}, "regoper": {`||/`}, "regoperator": {`+(int4,int4)`},
	"regconfig": {`english`}, "regdictionary": {`simple`}, "regnamespace": {`public`}, "regrole": {`pg_monitor`}, "regcollation": {`"C"`},
}

// createEdgeValues makes the table plain, with a column of each type, and nested, which has its rows inside other types.
// The table sorted has the values whose text depends on the encoding. None of them has a key.
func createEdgeValues(db *testbed.DB) {
	var columns []string
	rows := make([][]string, 4)
	for _, typ := range slices.Sorted(maps.Keys(edgeValues)) {
		values := edgeValues[typ]
		columns = append(columns, fmt.Sprintf("c%d %s", len(columns), typ))
		for i := range rows {
			rows[i] = append(rows[i], "$v$"+values[i%len(values)]+"$v$")
		}
	}
	db.Exec(`CREATE EXTENSION hstore; CREATE TYPE everything AS (` + strings.Join(columns, ", ") + `);
		CREATE DOMAIN many AS everything[]; CREATE DOMAIN document AS jsonb CHECK (VALUE IS NOT NULL);
		CREATE TYPE span AS RANGE (subtype = jsonb); CREATE TYPE pair AS (note text, documents document[]);
		CREATE TABLE plain (n int, ` + strings.Join(columns, ", ") + `);
		CREATE TABLE nested (n int, one everything, several many);
		CREATE TABLE sorted (n int, j jsonb, h hstore[], v tsvector, d document, s span, m span_multirange, p pair[]);
		CREATE TABLE computed (j jsonb PRIMARY KEY, n int, inner_part jsonb GENERATED ALWAYS AS (j -> 'ab') STORED)`)
	for n, row := range rows {
		values := strings.Join(row, ", ")
		db.Exec(fmt.Sprintf(`INSERT INTO plain VALUES (%d, %s); INSERT INTO nested SELECT %[1]d, r, ARRAY[r, NULL] FROM (SELECT ROW(%[2]s)::everything) AS v(r)`, n, values))
	}
	db.Exec(`INSERT INTO sorted SELECT n, j, ARRAY[[h], [h]], v, j, span(j, NULL), span_multirange(span(NULL, j)), ARRAY[('{"é": 1, "ab": 2}', ARRAY[j])::pair]
		FROM generate_series(0, 3) n, (VALUES ($1::text::jsonb, $2::text::hstore, $3::text::tsvector)) AS given(j, h, v)`,
		edgeValues["jsonb"][0], edgeValues["hstore"][0], edgeValues["tsvector"][0])
	db.Exec(`INSERT INTO computed SELECT j, n FROM sorted WHERE n = 1`)
}

// encodedSite adds a site whose database has the given encoding. It is on a server of PGBIN_UPGRADE if that is set and it is to be newer.
func encodedSite(t *testing.T, c *testbed.Cluster, name, encoding string, newer bool) testbed.Site {
	t.Helper()
	node := c.Node(name)
	if dir := os.Getenv("PGBIN_UPGRADE"); dir != "" && newer {
		binaries, err := localpg.At(dir)
		testbed.Must(t, err)
		node.Server = testdb.NewServer(t, localpg.Options{Binaries: binaries, OwnIdentity: true})
	}
	node.Server.Open("postgres").Exec(fmt.Sprintf(`CREATE DATABASE %s TEMPLATE template0 ENCODING %s LOCALE 'C'`, name, encoding))
	node.Server.Open("postgres").Exec(`ALTER DATABASE ` + name + ` SET client_encoding = UTF8`)
	db := node.Server.Open(name)
	node.Config.Databases[name] = db.URL
	return testbed.Site{DB: db, Node: node}
}

func TestRowsCompareAlikeInAnyEncoding(t *testing.T) {
	t.Parallel()
	for origin, replica := range map[string]string{"UTF8": "WIN1252", "WIN1252": "UTF8"} {
		t.Run(origin, func(t *testing.T) {
			t.Parallel()
			c := testbed.New(t, testbed.Options{})
			hr, library := encodedSite(t, c, "hr", origin, origin == "UTF8"), encodedSite(t, c, "library", replica, replica == "UTF8")
			tables := []string{"plain", "sorted", "nested", "computed"}
			createEdgeValues(hr.DB)
			createEdgeValues(library.DB)
			for _, name := range tables {
				library.Exec(`DELETE FROM ` + name + ` WHERE n = 2`)
			}
			c.Map(testbed.Rule(everyTable, "hr", "library"))
			c.Start()
			library.Node.Wait()
			library.Node.Exits(0, "verify")

			for _, name := range tables {
				hr.Exec(fmt.Sprintf(`UPDATE %s SET n = n + 10; DELETE FROM %[1]s WHERE n = 13`, name))
			}
			library.Node.Wait()
			library.Node.Exits(0, "verify")

			// The same keys and values in another pairing are another row.
			tamper(library.DB, `UPDATE sorted SET j = replace(replace(j::text, '"€": 1', '"€": 2'), '"ÿ": 2', '"ÿ": 1')::jsonb WHERE n = 10`)
			library.Node.Exits(1, "verify")
			saved := savedRows(t, library.Node, library.Node.Exits(0, "resync"))
			if count := strings.Count(saved, "INSERT INTO"); count != 1 {
				t.Errorf("resync has replaced %d rows, want the one that differs", count)
			}
			library.Node.Exits(0, "verify")
		})
	}
}

func TestCharacterThatTheReplicaLacksBlocksUntilItIsChanged(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := encodedSite(t, c, "hr", "UTF8", false), encodedSite(t, c, "library", "LATIN1", false)
	const remedy = "change the value at \"hr\", and then use `satchel resync public.person`"
	hr.Exec(createPeople + `; UPDATE person SET name = 'Łukasz' WHERE id = 1`)
	c.Map(testbed.Rule(everyTable, "hr", "library"))
	c.Start()
	library.Node.AwaitStream("hr", "library", status.Blocked, "copy of public.person", "encoding lacks", remedy)
	hr.Exec(`UPDATE person SET name = 'Lukasz' WHERE id = 1`)
	library.Node.Exits(0, "resync", "public.person")
	library.Node.Wait()

	hr.Exec(`UPDATE person SET name = 'Paweł' WHERE id = 2`)
	library.Node.AwaitStream("hr", "library", status.Blocked, "update of public.person", "encoding lacks", remedy)
	hr.Exec(`UPDATE person SET name = 'Pawel' WHERE id = 2`)
	library.Node.Exits(0, "resync", "public.person")
	library.Node.Wait()
	hr.Equal(library.DB, everyTable)
}
