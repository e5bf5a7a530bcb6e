package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"satchel/internal/testbed"
)

var rowSeeds = flag.Uint64("row-seeds", 2, "how many seeds TestRandomWritesInRandomBatches tries")

// Every table has the same columns, so that any statement fits any of them.
var randomTables = []struct{ name, keys, identity string }{
	{"keyed", `PRIMARY KEY (id)`, "DEFAULT"},
	{"entangled", `PRIMARY KEY (id), UNIQUE (code)`, "DEFAULT"},
	{"composite", `PRIMARY KEY (code, id)`, "DEFAULT"},
	{"deferred", `PRIMARY KEY (id) DEFERRABLE`, "DEFAULT"},
	{"keyless", `CHECK (true)`, "DEFAULT"},
	{"loose", `UNIQUE (code)`, "DEFAULT"},
	{"whole", `PRIMARY KEY (id)`, "FULL"},
	{"numbered", `PRIMARY KEY (id), serial bigint GENERATED ALWAYS AS IDENTITY`, "DEFAULT"},
}

func randomWrite(random *rand.Rand) string {
	table := randomTables[random.IntN(len(randomTables))].name
	small := func() int { return random.IntN(12) }
	body := func() string {
		return []string{`NULL`, `''`, `E'tab\t "\\N" \n'`, fmt.Sprintf(`repeat('%d', 3000)`, small())}[random.IntN(4)]
	}
	where := fmt.Sprintf("WHERE id BETWEEN %d AND %[1]d + %d", small(), random.IntN(3))
	switch n := random.IntN(100); {
	case n < 30:
		return fmt.Sprintf(`INSERT INTO %s (id, code, n, body) VALUES (%d, %d, 0, %s)`, table, small(), small(), body())
	case n < 31:
		return fmt.Sprintf(`INSERT INTO %s (id, code, body) SELECT g, g, %s FROM generate_series(100, 350) g`, table, body())
	case n < 33:
		return fmt.Sprintf(`DELETE FROM %s WHERE id >= 100`, table)
	case n < 47:
		return fmt.Sprintf(`UPDATE %s SET n = n + 1 %s`, table, where)
	case n < 57:
		return fmt.Sprintf(`UPDATE %s SET body = %s %s`, table, body(), where)
	case n < 69:
		return fmt.Sprintf(`UPDATE %s SET id = (id + %d) %% 12 %s`, table, small(), where)
	case n < 79:
		return fmt.Sprintf(`UPDATE %s SET code = (code + %d) %% 12 %s`, table, small(), where)
	case n < 84: // two rows trade a unique value
		return fmt.Sprintf(`UPDATE %s SET code = -1 WHERE code = %d; UPDATE %[1]s SET code = %[2]d WHERE code = %[3]d; UPDATE %[1]s SET code = %[3]d WHERE code = -1`, table, small(), small())
	case n < 86:
		return `UPDATE numbered SET serial = DEFAULT ` + where
	case n < 99:
		return fmt.Sprintf(`DELETE FROM %s %s`, table, where)
	}
	return `TRUNCATE ` + table
}

// One replica's tables are Satchel's own; the other's belong to a role and have
// its code, so every write there goes through that role.
func TestRandomWritesInRandomBatches(t *testing.T) {
	t.Parallel()
	for seed := range *rowSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			c := testbed.New(t, testbed.Options{})
			origin, plain, owned := c.Site("origin"), c.Site("plain"), c.Site("owned")
			owned.Exec(`CREATE ROLE app; CREATE FUNCTION fine(int) RETURNS boolean LANGUAGE sql RETURN true; ALTER FUNCTION fine OWNER TO app`)
			for _, table := range randomTables {
				create := fmt.Sprintf(`CREATE TABLE %s (id int, code int, n int, body text, %s);
					ALTER TABLE %[1]s ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY %[3]s`, table.name, table.keys, table.identity)
				origin.Exec(create)
				owned.Exec(create + `, OWNER TO app, ADD CHECK (fine(id))`)
			}
			c.Map(testbed.Rule("public.*", "origin", "plain", "owned"))
			c.Start()
			c.Sync()

			random := rand.New(rand.NewPCG(seed, 0))
			for range 12 {
				// What is committed while a node stands still reaches it as one batch.
				frozen := []*testbed.Node{origin.Node, plain.Node, owned.Node}[random.IntN(3)]
				frozen.Freeze()
				for range 1 + random.IntN(60) {
					var writes []string
					for range 1 + random.IntN(5) {
						writes = append(writes, "BEGIN "+randomWrite(random)+"; EXCEPTION WHEN unique_violation THEN NULL; END;")
					}
					origin.Exec(`DO $$ BEGIN ` + strings.Join(writes, "\n") + ` END $$`)
				}
				frozen.Thaw()
				c.Sync()
				origin.Equal(plain.DB, "public.*")
				origin.Equal(owned.DB, "public.*")
			}
			for _, replica := range []testbed.Site{plain, owned} {
				if log := replica.Node.Log(); strings.Count(log, "the copy is in place") != 1 || strings.Contains(log, "blocked") {
					t.Errorf("the stream alone should have done it:\n%s", log)
				}
			}
		})
	}
}
