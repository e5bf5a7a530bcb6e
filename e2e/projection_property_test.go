package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/testbed"
)

var (
	projectionSeed   = flag.Uint64("projection.seed", 1, "the first seed of TestRandomProjections")
	projectionSeeds  = flag.Uint64("projection.seeds", 1, "how many seeds TestRandomProjections tries")
	projectionRounds = flag.Int("projection.rounds", 6, "how many rounds TestRandomProjections has for each seed")
)

// The sources have the same columns. One partition has them in another order.
const randomSources = `
	CREATE TYPE mood AS ENUM ('calm', 'glad', 'sad');
	CREATE FUNCTION score(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 % 3';
	CREATE SEQUENCE ids;
	CREATE TABLE keyless (id int NOT NULL, region int NOT NULL, n int, label varchar(20), mood mood, big text, doc jsonb, tags text[],
		twice int GENERATED ALWAYS AS (n * 2) STORED, amount numeric(8, 2), "Is On" bool, seen timestamptz);
	ALTER TABLE keyless ALTER big SET STORAGE EXTERNAL;
	CREATE TABLE keyed (LIKE keyless INCLUDING ALL, PRIMARY KEY (id));
	CREATE TABLE parted (LIKE keyless INCLUDING ALL, PRIMARY KEY (id, region)) PARTITION BY LIST (region);
	CREATE TABLE parted_0 PARTITION OF parted FOR VALUES IN (0, 1);
	CREATE TABLE parted_2 (seen timestamptz, "Is On" bool, amount numeric(8, 2), twice int GENERATED ALWAYS AS (n * 2) STORED,
		tags text[], doc jsonb, big text, mood mood, label varchar(20), n int, region int NOT NULL, id int NOT NULL);
	ALTER TABLE parted ATTACH PARTITION parted_2 FOR VALUES IN (2);
	CREATE TABLE parted_3 PARTITION OF parted FOR VALUES IN (3)`

var randomSourceNames = []string{"keyed", "parted", "keyless"}

// randomValues has what each column can be set to. In all of the test's SQL, # stands for a random digit and @ for a table.
var randomValues = []struct {
	column string
	values []string
}{
	{"region", []string{"# % 4", "(id + #) % 4"}},
	{"n", []string{"NULL", "#", "(id + #) % 10"}},
	{"label", []string{"NULL", "''", "'a' || id % 4", `E'b\t"#\\ é'`, "'NULL'"}},
	{"mood", []string{"NULL", "'calm'::mood", "(enum_range(NULL::mood))[1 + (id + #) % 4]"}},
	{"big", []string{"NULL", "'small'", "repeat(md5('#'), 100)", "repeat(md5((id + #)::text), 900)"}},
	{"doc", []string{"NULL", `'null'::jsonb`, `jsonb_build_object('k', (id + #) % 3, 'é', 1.50)`}},
	{"tags", []string{"NULL", "'{}'::text[]", "ARRAY['t' || id % 2, NULL, 'a,#']"}},
	{"amount", []string{"NULL", "#.5", "id % 7"}},
	{`"Is On"`, []string{"NULL", "true", "(id + #) % 2 = 0"}},
	{"seen", []string{"NULL", "'infinity'::timestamptz", "to_timestamp(id * 100000 + #)"}},
}

var randomItems = []string{
	"n", "label", "mood", "big", "doc", "tags", "twice", "amount", `"Is On"`, "seen",
	"n AS number", "big AS story", `label AS "The Label"`, "id AS id_again", "mood AS feeling", "twice AS doubled",
	"n + # AS x", "left(big, #) AS x", "upper(label) AS x", "mood = 'calm' AS x", "amount AS x",
	"big || label AS joined", "doc -> 'k' AS k", "tags[1] AS tag", "twice + score(n) AS total", "ARRAY[mood, 'calm'] AS moods",
	"CASE WHEN n > # THEN label END AS masked", "ROW(n, label) IS NULL AS blank", "# AS constant", "amount / 3 AS third",
}

var randomKeys = [][]string{{"id", "region"}, {"id", "region"}, {"id AS ref", "region AS area"}, {"id"}, {"id + 1 AS id"}, nil}

var randomConditions = []string{
	`"Is On"`, "n > #", "n IS NULL", "id % 3 > 0", "region <> # % 4", "mood > 'calm'", "label LIKE 'a%'", "length(big) > 100",
	"doc @> '{\"k\": 1}'", "'t1' = ANY (tags)", "twice < 1#", "score(n) = 1", "amount BETWEEN 1 AND #", "seen > '1970-03-01 00:00+00'",
}

// randomMigrations can run in any order. None takes away what a projection may use.
var randomMigrations = []string{
	`ALTER TABLE @ ADD IF NOT EXISTS extra text DEFAULT 'new #'`,
	`ALTER TABLE @ ADD IF NOT EXISTS luck float8 DEFAULT random()`,
	`ALTER TABLE @ ADD IF NOT EXISTS spare int; UPDATE @ SET spare = # WHERE id % 2 = 0`,
	`ALTER TABLE @ ADD IF NOT EXISTS thrice int GENERATED ALWAYS AS (n * 3) STORED`,
	`ALTER TABLE @ DROP IF EXISTS extra, DROP IF EXISTS luck, DROP IF EXISTS thrice`,
	`ALTER TABLE @ DROP IF EXISTS spare, ADD spare int DEFAULT #`,
	`ALTER TABLE @ ADD IF NOT EXISTS spare int, DROP IF EXISTS moved; ALTER TABLE @ RENAME spare TO moved`,
	`BEGIN; ALTER TABLE @ RENAME label TO other; UPDATE @ SET other = 'a#' WHERE id % 3 = 0; ALTER TABLE @ RENAME other TO label; COMMIT`,
	`ALTER TABLE @ ALTER label TYPE varchar(2#)`,
	`ALTER TABLE @ ALTER label TYPE text`,
	`ALTER TABLE @ ALTER amount TYPE numeric(9, 3) USING amount + 1`,
	`ALTER TABLE @ ALTER amount TYPE int`,
	`ALTER TABLE @ ALTER n SET DEFAULT #`,
	`CREATE INDEX IF NOT EXISTS @_some ON @ (n, lower(label)) WHERE "Is On"`,
	`DROP INDEX IF EXISTS @_some`,
	`ALTER TABLE @ DROP CONSTRAINT IF EXISTS sane, ADD CONSTRAINT sane CHECK (n < 10# AND id > 0)`,
	`ALTER TABLE keyed DROP CONSTRAINT IF EXISTS keyed_pkey`,
	`ALTER TABLE keyed DROP CONSTRAINT IF EXISTS keyed_pkey, ADD CONSTRAINT keyed_pkey PRIMARY KEY (region, id)`,
	`ALTER TABLE @ REPLICA IDENTITY DEFAULT`,
	`BEGIN; ALTER TABLE @ RENAME TO away; UPDATE away SET n = #; ALTER TABLE away RENAME TO @; COMMIT`,
	`VACUUM FULL @`,
	`ALTER TYPE mood ADD VALUE IF NOT EXISTS 'odd #' AFTER 'calm'`,
	`DO $$ BEGIN EXECUTE format('ALTER TYPE mood RENAME VALUE %L TO %L', enum_last(NULL::mood), 'sad ' || nextval('ids')); END $$`,
	`CREATE OR REPLACE FUNCTION score(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT ($1 + #) % 3'`,
	`TRUNCATE parted`,
	`TRUNCATE parted_0`,
	`DROP TABLE parted_3; CREATE TABLE parted_3 PARTITION OF parted FOR VALUES IN (3)`,
	`CREATE TABLE IF NOT EXISTS parted_rest PARTITION OF parted DEFAULT; INSERT INTO parted (id, region, n) VALUES (nextval('ids'), 9, #)`,
	`ALTER TABLE parted DETACH PARTITION parted_2; UPDATE parted_2 SET n = #; ALTER TABLE parted ATTACH PARTITION parted_2 FOR VALUES IN (2)`,
}

// projectionDice makes up projections and statements.
type projectionDice struct{ *rand.Rand }

func (d projectionDice) pick(choices ...string) string {
	text := choices[d.IntN(len(choices))]
	for strings.Contains(text, "#") {
		text = strings.Replace(text, "#", fmt.Sprint(d.IntN(10)), 1)
	}
	return text
}

func (d projectionDice) projection(table string) placement.Projection {
	p := placement.Projection{From: "public." + table}
	if d.IntN(4) > 0 {
		p.Columns = slices.Clone(randomKeys[d.IntN(len(randomKeys))])
		for _, i := range d.Perm(len(randomItems))[:1+d.IntN(6)] {
			isX := func(item string) bool { return strings.HasSuffix(item, " AS x") }
			if !isX(randomItems[i]) || !slices.ContainsFunc(p.Columns, isX) {
				p.Columns = slices.Insert(p.Columns, d.IntN(len(p.Columns)+1), d.pick(randomItems[i]))
			}
		}
	}
	if d.IntN(5) > 0 {
		p.Where = strings.NewReplacer("$1", d.pick(randomConditions...), "$2", d.pick(randomConditions...)).
			Replace(d.pick("$1", "$1 OR $2", "$1 OR $2", "NOT ($1 AND $2)", "($1) IS NOT TRUE"))
	}
	return p
}

// insert adds a row for each id that a query gives.
func (d projectionDice) insert(ids string) string {
	var columns, values []string
	for _, c := range randomValues {
		columns = append(columns, c.column)
		values = append(values, d.pick(c.values...))
	}
	return fmt.Sprintf("INSERT INTO @ (id, %s) SELECT id, %s FROM (%s) AS ids(id)", strings.Join(columns, ", "), strings.Join(values, ", "), ids)
}

func (d projectionDice) insertNew(rows int) string {
	return d.insert(fmt.Sprintf("SELECT nextval('ids')::int FROM generate_series(1, %d)", rows))
}

func (d projectionDice) assignments() string {
	var list []string
	for _, i := range d.Perm(len(randomValues))[:1+d.IntN(3)] {
		list = append(list, randomValues[i].column+" = "+d.pick(randomValues[i].values...))
	}
	return strings.Join(list, ", ")
}

// write returns a statement or two that the log can give to any projection.
func (d projectionDice) write(table string) string {
	some := " WHERE " + d.pick("id % 10 = #", "id % 3 = # % 3", "n = #", "true")
	few := " WHERE " + d.pick("id % 10 = #", "n = #")
	choices := []string{
		d.insertNew(1 + d.IntN(15)),
		"UPDATE @ SET " + d.assignments() + some,
		"UPDATE @ SET " + d.assignments() + some,
		"UPDATE @ SET " + d.assignments() + few,
		"UPDATE @ SET region = (region + 1) % 4" + some,
		"UPDATE @ SET id = nextval('ids')" + some,
		"UPDATE @ SET id = nextval('ids'), " + d.assignments() + few,
		"DELETE FROM @" + few,
		"WITH gone AS (DELETE FROM @" + few + " RETURNING id) " + d.insert("TABLE gone"),
	}
	if table != "parted" && d.IntN(4) == 0 {
		choices = append(choices, "TRUNCATE @; "+d.insertNew(20))
	}
	return strings.ReplaceAll(d.pick(choices...), "@", table) + ";\n"
}

func (d projectionDice) transactions(count int) (script string) {
	for range count {
		script += "BEGIN;\n"
		for range 1 + d.IntN(4) {
			script += d.write(d.pick(randomSourceNames...))
		}
		if d.IntN(6) == 0 {
			script += "SAVEPOINT undone; " + d.write(d.pick(randomSourceNames...)) + "ROLLBACK TO undone;\n"
		}
		script += "COMMIT;\n"
	}
	return script
}

func (d projectionDice) migration() string {
	return strings.ReplaceAll(d.pick(randomMigrations...), "@", d.pick(randomSourceNames...)) + ";\n"
}

// projectionTrial has hr give two projections of each source to web and shop, which share a node. Web gets the sources too.
type projectionTrial struct {
	projectionSites
	dice        projectionDice
	shop        *testbed.DB
	projections []placement.Projection
	// story is what has happened since the last round that was judged.
	story []string
}

func (p *projectionTrial) note(format string, args ...any) {
	p.story = append(p.story, fmt.Sprintf(format, args...))
}

// downloads counts the copies that web's node has begun to receive.
func (p *projectionTrial) downloads() int { return strings.Count(p.web.Node.Log(), "receiving a copy") }

func (p *projectionTrial) remap() {
	rules := []placement.Rule{testbed.Rule("public.*", "hr", "web")}
	for i, projection := range p.projections {
		rules = append(rules, testbed.Projection(fmt.Sprint("given.p", i), projection, "hr", "web", "shop"))
	}
	p.Map(rules...)
}

func (p *projectionTrial) run(script string) {
	p.note("%s", script)
	p.hr.Script(script)
}

func (p *projectionTrial) edit() {
	i := p.dice.IntN(len(p.projections))
	was := p.projections[i]
	now := p.dice.projection(p.dice.pick(randomSourceNames...))
	switch p.dice.IntN(3) {
	case 0:
		p.projections[i].Where = now.Where
	case 1:
		p.projections[i].Columns = now.Columns
	default:
		p.projections[i] = now
	}
	p.note("p%d was %s", i, was.Definition())
	p.remap()
}

// round writes, perhaps around migrations or an edit, and perhaps while a node is down. Six rounds have each pairing.
func (p *projectionTrial) round(number int) {
	p.story = nil
	p.note("round %d", number)
	copies := p.downloads()
	down := []*testbed.Node{nil, p.web.Node, p.hr.Node}[number%3]
	if down != nil {
		p.note("%s is down", down.Name)
		down.Stop()
	}
	p.run(p.dice.transactions(6))
	isPlain := number%2 == 0
	switch {
	case isPlain:
		p.run(p.dice.transactions(10))
	case p.dice.IntN(3) == 0:
		p.edit()
	default:
		p.run(p.dice.migration() + p.dice.transactions(2) + p.dice.migration())
	}
	p.run(p.dice.transactions(3))
	p.Start()
	p.judge()
	if isPlain && p.downloads() != copies {
		p.t.Fatal("it took a copy to follow plain writes")
	}
}

func (p *projectionTrial) judge() {
	p.web.Node.Wait()
	p.hr.Equal(p.web.DB, "public.*")
	for _, rule := range p.hr.Node.Config.Tables.Projections("hr", "web") {
		for _, replica := range []*testbed.DB{p.web.DB, p.shop} {
			testbed.Must(p.t, equalsQuery(p.hr.DB, replica, rule))
			got := p.columnNames(replica, "*", rule.Target())
			want := p.columnNames(p.hr.DB, strings.Join(rule.Projection.Columns, ", "), rule.Projection.From)
			if !slices.Equal(got, want) {
				p.t.Fatalf("%s has the columns %q, want %q", rule.Target(), got, want)
			}
		}
	}
}

// columnNames returns those of a select list, sorted. An empty list stands for all.
func (p *projectionTrial) columnNames(db *testbed.DB, list, table string) (names []string) {
	if list == "" {
		list = "*"
	}
	conn, err := db.Pool().Acquire(p.t.Context())
	testbed.Must(p.t, err)
	defer conn.Release()
	description, err := conn.Conn().PgConn().Prepare(p.t.Context(), "", "SELECT "+list+" FROM "+table, nil)
	testbed.Must(p.t, err)
	for _, field := range description.Fields {
		names = append(names, field.Name)
	}
	slices.Sort(names)
	return names
}

func (p *projectionTrial) report() {
	if !p.t.Failed() {
		return
	}
	for i, projection := range p.projections {
		p.note("p%d is %s", i, projection.Definition())
	}
	p.t.Log(strings.Join(p.story, "\n"))
}

// The seed fixes the projections and the statements, but not how the nodes' work falls between them.
func TestRandomProjections(t *testing.T) {
	t.Parallel()
	for seed := *projectionSeed; seed < *projectionSeed+*projectionSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			c := testbed.New(t, testbed.Options{})
			p := &projectionTrial{dice: projectionDice{rand.New(rand.NewPCG(seed, 0))}}
			p.projectionSites = projectionSites{Cluster: c, t: t, hr: c.Site("hr"), web: c.Site("web")}
			p.shop = p.web.Node.Database("shop")
			defer p.report()
			p.hr.Exec(randomSources)
			for _, table := range slices.Concat(randomSourceNames, randomSourceNames) {
				p.hr.Exec(strings.ReplaceAll(p.dice.insertNew(15), "@", table))
				p.projections = append(p.projections, p.dice.projection(table))
			}
			p.remap()
			p.Start()
			p.judge()
			for number := range *projectionRounds {
				p.round(number)
			}
			p.web.Node.Exits(0, "verify")
		})
	}
}
