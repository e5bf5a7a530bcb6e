package plan

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"satchel/internal/testbed/testdb"
)

const benchTables = 15_000

// BenchmarkFile goes from a list's text to both outputs. Forty applications in
// twelve databases often tie, and the references form chains and cycles.
func BenchmarkFile(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func(i int) string { return fmt.Sprintf("schema%d.table%d", i/150, i) }
	var text strings.Builder
	text.WriteString(header)
	for i := range benchTables {
		references := name(i/2) + ";" + name(random.IntN(benchTables))
		for _, application := range random.Perm(40)[:1+random.IntN(7)] {
			fmt.Fprintf(&text, "%s,app%d,db%d,%d,%d,%s,%ds\n", name(i), application, application%12,
				random.IntN(100_000), random.IntN(4), references, 1+random.IntN(5))
		}
	}
	for b.Loop() {
		printBoth(b, read(b, text.String()))
	}
}

// BenchmarkLive inspects a database whose tables each have a key and a reference.
func BenchmarkLive(b *testing.B) {
	db := testdb.New(b)
	db.Exec(`CREATE TABLE t0 (id int PRIMARY KEY)`)
	var batch strings.Builder
	for i := 1; i < benchTables; i++ {
		fmt.Fprintf(&batch, "CREATE TABLE t%d (id int PRIMARY KEY, parent int REFERENCES t%d);", i, i/2)
		if i%200 == 0 || i == benchTables-1 {
			db.Exec(batch.String())
			batch.Reset()
		}
	}
	for b.Loop() {
		usage, err := Inspect(b.Context(), []Source{{"db", db.URL}})
		testdb.Must(b, err)
		printBoth(b, usage)
	}
}

func printBoth(b *testing.B, usage *Usage) {
	b.Helper()
	p := Elect(usage)
	rules, _ := p.Rules()
	if strings.Count(TOML(rules)+p.Report(), "\n") < benchTables {
		b.Fatalf("planned %d tables", len(p.Places))
	}
}
