package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"satchel/internal/admin/config"
	"satchel/internal/model/placement"
)

// loadRules returns a plan's TOML as a node would read it.
func loadRules(t *testing.T, p *Plan) placement.Map {
	t.Helper()
	rules, _ := p.Rules()
	text := TOML(rules)
	path := filepath.Join(t.TempDir(), "satchel.toml")
	node := fmt.Sprintf("name = 'n'\n[databases]\n%q = 'postgres:///x'\n", append(p.Usage.Databases, "x")[0])
	if err := os.WriteFile(path, []byte(node+text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := config.Load(path)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return c.Tables
}

// agrees requires the rules to give every table exactly its planned role.
func agrees(t rapid.TB, p *Plan, rules placement.Map) {
	t.Helper()
	for _, place := range p.Places {
		for _, database := range p.Usage.Databases {
			var want placement.Role
			switch place.Role(database) {
			case "P":
				want = placement.Role{Primary: true, Replicas: place.Replicas}
			case "R":
				want = placement.Role{Origins: []string{place.Primary}}
			}
			got := rules.Role(database, placement.Named(place.Table))
			if got.Primary != want.Primary || !slices.Equal(got.Replicas, want.Replicas) || !slices.Equal(got.Origins, want.Origins) {
				t.Fatalf("%s in %s is %+v, want %+v under %v", place.Table, database, got, want, rules)
			}
		}
	}
}

// shared returns rows for tables that a writes and b reads.
func shared(tables ...string) (rows string) {
	for _, table := range tables {
		rows += table + ",A,a,1,1\n" + table + ",B,b,1,0\n"
	}
	return rows
}

func TestRulesMeanThePlan(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		// The extra tables make a wildcard worth its exceptions.
		rows := strings.Join(randomRows(r), "\n") + "\n"
		for i := range rapid.IntRange(0, 20).Draw(r, "extra") {
			rows += shared(fmt.Sprintf("s.x%d", i))
		}
		usage := read(r, header+rows)
		usage.Complete = rapid.Bool().Draw(r, "complete")
		p := Elect(usage)
		agrees(r, p, loadRules(t, p))
	})
}

func TestWildcardsOnlyWhereEveryTableIsKnown(t *testing.T) {
	usage := read(t, header+shared("s.a", "s.b", "s.c", "a", "b", "c", "few.a", "few.b")+"s.own,B,b,1,1\n")
	const named = "few.a few.b public.a public.b public.c "
	show := func() string {
		rules := loadRules(t, Elect(usage))
		if len(rules) != 1 {
			t.Fatalf("want one rule, got %v", rules)
		}
		return strings.Join(rules[0].Match, " ") + fmt.Sprint(rules[0].Exclude)
	}
	expect(t, show(), named+"s.a s.b s.c[]")
	usage.Complete = true
	expect(t, show(), named+"s.*[s.own]")
	usage.Tangled = map[string]bool{"s": true}
	expect(t, show(), named+"s.a s.b s.c[]")
}

func TestOddNamesSurviveTOML(t *testing.T) {
	usage := read(t, header+shared(`o'brien`, `we"ird`, `back\slash`, `ação`, `a#b]`, `x = 'y'`, "t"))
	usage.Tables["public.only\na\x7fcatalog\x1b[0m\tcan"] = usage.Tables["public.t"]
	p := Elect(usage)
	agrees(t, p, loadRules(t, p))
	if report := p.Report(); !strings.Contains(report, `"public.only\na\x7fcatalog\x1b[0m\tcan"`) {
		t.Errorf("control characters are not spelled out:\n%s", report)
	}
}

func TestAStarInANameNeverBecomesAWildcard(t *testing.T) {
	usage := read(t, header+shared("s.a*", "s.b", "s.c", "s.d", "s.e")+"s.*,A,a,1,1\n")
	usage.Complete = true
	rules, unnameable := Elect(usage).Rules()
	want := placement.Map{{Match: []string{"s.b", "s.c", "s.d", "s.e"}, Primary: "a", Replicas: []string{"b"}}}
	expect(t, fmt.Sprint(rules, unnameable), fmt.Sprint(want, []string{"s.a*"}))
}
