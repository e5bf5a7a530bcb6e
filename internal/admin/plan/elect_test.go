package plan

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const header = "table,application,database,reads,writes,references,max_latency\n"

func read(t rapid.TB, text string, applications ...Application) *Usage {
	t.Helper()
	usage, err := Read(strings.NewReader(text), unicode.UTF8, applications)
	if err != nil {
		t.Fatal(err)
	}
	return usage
}

// roles spells a plan as "person: a=P b=R", a line for each table.
func roles(p *Plan) string {
	var lines []string
	for _, place := range p.Places {
		line := strings.TrimPrefix(place.Table, "public.") + ":"
		for _, database := range p.Usage.Databases {
			if role := place.Role(database); role != "-" {
				line += " " + database + "=" + role
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

// Each case is about table t. Where it can, the winner is not the first by name,
// and the later steps would choose another.
func TestEachStepOfTheRule(t *testing.T) {
	for _, c := range []struct{ name, rows, roles, reason string }{
		{"one database makes it unique", "t,A,a,1,1 t,A2,a,1,5 u,B,b,1,0", "t: a=U\nu: b=U", "used from one database"},
		{"a row of zeros is no use", "t,A,a,0,0 t,B,b,1,1", "t: b=U", "used from one database"},
		{"unused", "t,A,a,0,0", "t:", "nobody uses it"},
		{"readers get replicas", "t,A,a,999,0 t,B,b,0,1 t,C,c,1,0 u,D,d,1,0", "t: a=R b=P c=R\nu: d=U", "written only from b"},
		{"most writes", "t,A,a,9,10,p,1s t,B,b,0,1100 p,A,a,0,1", "p: a=P b=R\nt: a=R b=P", "B writes it most (1,100 against 10 by A)"},
		{"applications compete, not databases", "t,A,a,0,6 t,A2,a,0,6 t,B,b,0,7", "t: a=R b=P", "B writes it most (7 against 6 by A)"},
		{"a tie within one database is none", "t,A,a,0,1 t,B,b,0,7 t,B2,b,0,7", "t: a=R b=P", "B writes it most (7 against 1 by A)"},
		{
			"holds more referenced tables", "t,A,a,0,5,p;q;r,1s t,B,b,0,5 p,A,a,0,1 q,B,b,1,0 r,B,b,1,0",
			"p: a=P b=R\nq: a=R b=P\nr: a=R b=P\nt: a=R b=P", "writes tie (a, b); b holds more of the tables it references",
		},
		{
			"is primary for more referenced tables", "t,A,a,0,5,p,1s t,B,b,0,5 p,A,a,1,0 p,B,b,0,1",
			"p: a=R b=P\nt: a=R b=P", "writes tie (a, b); b is primary for more of the tables it references",
		},
		{
			"follows a parent that was tied itself", "t,A,a,0,5,z t,B,b,0,5 z,A,a,0,1 z,B,b,0,1,,1s",
			"t: a=R b=P\nz: a=R b=P", "writes tie (a, b); b is primary for more of the tables it references",
		},
		{
			"an arbitrary parent decides nothing", "t,A,a,0,5,p t,B,b,0,5,,1h p,A,a,1,0 p,B,b,1,0",
			"p: a=P b=R\nt: a=R b=P", "writes tie (a, b); B needs its updates soonest (max_latency 1h)",
		},
		{"soonest", "t,A,a,0,x,,2min t,B,b,0,x,,90s", "t: a=R b=P", "writes tie (a, b); B needs its updates soonest (max_latency 1m30s)"},
		{"a reader's need counts for its database", "t,A,a,0,x,,1m t,B,b,0,x t,B2,b,x,,,0", "t: a=R b=P", "writes tie (a, b); B2 needs its updates soonest (max_latency 0s)"},
		{"only the tied stay in the race", "t,A,a,0,1,p,1ms t,B,b,0,2 t,C,c,0,2,,9d p,A,a,0,1", "p: a=P b=R c=R\nt: a=R b=R c=P", "writes tie (b, c); C needs its updates soonest (max_latency 216h)"},
		{"a tie that is left", "t,B,b,0,5,,700ms t,A,c,0,5,,0.7s t,C,a,1,0", "t: a=R b=P c=R", "arbitrary: writes tie (b, c)"},
		{"nobody writes it", "t,B,b,9,0 t,A,a,1,0", "t: a=P b=R", "arbitrary: nobody writes it"},
		{"unwritten goes to a database that uses it", "t,B,b,1,0 c,A,a,0,1,t", "c: a=U\nt: a=R b=P", "arbitrary: nobody writes it; a needs it for public.c"},
		{
			"references are needed transitively", "c,A,a,1,1,p p,B,b,1,1,t t,C,c,1,1",
			"c: a=U\np: a=R b=P\nt: a=R b=R c=P", "written only from c; a needs it for public.p; b needs it for public.p",
		},
		{"a reference without a row", "c,A,a,1,1,t", "c: a=U\nt: a=U", "only referenced; a needs it for public.c"},
		{"an unused table needs nothing", "c,A,a,0,0,t t,B,b,1,1", "c:\nt: b=U", "used from one database"},
		{"a reference to itself", "t,A,a,0,1,t t,B,b,0,1", "t: a=P b=R", "arbitrary: writes tie (a, b)"},
		{"a cycle", "t,A,a,1,1,u u,B,b,1,1,t", "t: a=P b=R\nu: a=R b=P", "written only from a; b needs it for public.u"},
		{
			"a tied cycle stays together", "t,A,a,0,1,u t,B,b,0,1 u,A,a,0,1,t u,B,b,0,1,,1s",
			"t: a=R b=P\nu: a=R b=P", "writes tie (a, b); b is primary for more of the tables it references",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := Elect(read(t, header+strings.ReplaceAll(c.rows, " ", "\n")))
			expect(t, roles(p), c.roles)
			i := slices.IndexFunc(p.Places, func(place Place) bool { return place.Table == "public.t" })
			expect(t, p.reason(p.Places[i]), c.reason)
		})
	}
}

func TestRedirectsListEveryWriterAwayFromThePrimary(t *testing.T) {
	p := Elect(read(t, header+"t,A,a,0,9\nt,A2,a,0,1\nt,B,b,0,2\nt,C,c,5,0\nu,B,b,0,1\nu,A,a,0,2\nv,A,a,0,1\nv,C,c,0,2\n"))
	want := []Redirect{{"A", "a", "c", []string{"public.v"}}, {"B", "b", "a", []string{"public.t", "public.u"}}}
	if got := p.Redirects(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// randomRows draws a small list with many ties and cycles.
func randomRows(t *rapid.T) []string {
	table := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"public", "s", "s", "s2"}).Draw(t, "schema") + ".t" + fmt.Sprint(rapid.IntRange(0, 5).Draw(t, "table"))
	})
	rows := map[string]string{}
	for range rapid.IntRange(1, 60).Draw(t, "rows") {
		application := rapid.IntRange(0, 4).Draw(t, "application")
		key := fmt.Sprintf("%s,app%d,db%d", table.Draw(t, "table"), application, application%3)
		rows[key] = fmt.Sprintf("%s,%d,%d,%s,%s", key, rapid.IntRange(0, 1).Draw(t, "reads"), rapid.IntRange(0, 2).Draw(t, "writes"),
			strings.Join(rapid.SliceOfN(table, 0, 2).Draw(t, "references"), ";"), rapid.SampledFrom([]string{"", "60s", "1m", "1h"}).Draw(t, "latency"))
	}
	return slices.Sorted(maps.Values(rows))
}

func TestRowOrderChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows := randomRows(t)
		output := func(rows []string) string {
			p := Elect(read(t, header+strings.Join(rows, "\n")))
			rules, _ := p.Rules()
			return fmt.Sprint(p.Report(), rules, p.Usage.Notes)
		}
		a := output(rows)
		b := output(rapid.Permutation(rows).Draw(t, "order"))
		if a != b {
			t.Fatalf("%s\nbecame\n%s", a, b)
		}
	})
}

func TestDatabasesHoldWhatTheyUseAndReferenceAndNoMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		usage := read(t, header+strings.Join(randomRows(t), "\n"))
		needs := map[[2]string]bool{}
		var need func(database, table string)
		need = func(database, table string) {
			if !needs[[2]string{database, table}] {
				needs[[2]string{database, table}] = true
				for _, parent := range usage.Tables[table].References {
					need(database, parent)
				}
			}
		}
		for name, table := range usage.Tables {
			for _, use := range table.Uses {
				need(use.Database, name)
			}
		}
		for _, place := range Elect(usage).Places {
			for _, database := range usage.Databases {
				if holds := place.Role(database) != "-"; holds != needs[[2]string{database, place.Table}] {
					t.Fatalf("%s in %s is %s", place.Table, database, place.Role(database))
				}
			}
			table := usage.Tables[place.Table]
			for _, use := range table.Uses {
				if use.Writes.N > table.busiest(place.Primary).Writes.N {
					t.Fatalf("%s went to %s, though %s writes it more", place.Table, place.Primary, use.Application)
				}
			}
		}
	})
}
