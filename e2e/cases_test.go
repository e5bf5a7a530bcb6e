package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"satchel/internal/testbed"
)

var onlyCases = flag.String("cases", "*", "run only the files of testdata/cases that match this pattern, such as 07-*")

// fieldCase is a file of testdata/cases; the README there describes them.
type fieldCase struct {
	name, tables          string
	schema, before, after string
	// needs18 is set if older servers lack its syntax.
	needs18 bool
}

func readCases(t *testing.T, ddl bool) []fieldCase {
	files, err := filepath.Glob(filepath.Join("testdata", "cases", *onlyCases+".sql"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no case matches %q: %v", *onlyCases, err)
	}
	var cases []fieldCase
	for _, file := range files {
		text, err := os.ReadFile(file)
		testbed.Must(t, err)
		c := fieldCase{name: strings.TrimSuffix(filepath.Base(file), ".sql")}
		c.tables = "c_" + c.name[:2] + ".*"
		rest, after, hasAfter := strings.Cut(string(text), "-- @after\n")
		schema, before, hasBefore := strings.Cut(rest, "-- @before\n")
		if !hasAfter || !hasBefore {
			t.Fatalf("%s lacks a section", file)
		}
		c.schema, c.before, c.after = schema, before, after
		c.needs18 = strings.Contains(schema, "-- @needs 18\n")
		if strings.HasSuffix(c.name, "-ddl") == ddl {
			cases = append(cases, c)
		}
	}
	return cases
}

func TestCases(t *testing.T) {
	t.Parallel()
	// Schema changes cut batches short, so they get clusters of their own.
	for kind, cases := range map[string][]fieldCase{"rows": readCases(t, false), "ddl": readCases(t, true)} {
		if len(cases) == 0 {
			continue
		}
		for _, replica := range []string{"empty", "prepared"} {
			for _, pace := range []string{"live", "backlog"} {
				t.Run(kind+"-"+replica+"-"+pace, func(t *testing.T) {
					t.Parallel()
					runCases(t, cases, replica == "prepared", pace == "backlog")
				})
			}
		}
	}
}

const oddDefaults = `
	ALTER DATABASE origin SET DateStyle = 'SQL,DMY';
	ALTER DATABASE origin SET IntervalStyle = sql_standard;
	ALTER DATABASE origin SET TimeZone = 'Asia/Kolkata';
	ALTER DATABASE origin SET extra_float_digits = 0;
	ALTER DATABASE origin SET bytea_output = escape;
	ALTER DATABASE origin SET logical_decoding_work_mem = '64kB'`

// extensions finds the statements that a DBA must run at an empty replica too.
var extensions = regexp.MustCompile(`(?m)^CREATE EXTENSION IF NOT EXISTS \w+;`)

func runCases(t *testing.T, cases []fieldCase, prepared, backlog bool) {
	cluster := testbed.New(t, testbed.Options{})
	origin, replica := cluster.Site("origin"), cluster.Site("replica")
	origin.Exec(oddDefaults)
	cases = slices.DeleteFunc(slices.Clone(cases), func(c fieldCase) bool { return c.needs18 && origin.Server.Binaries.Major < 18 })
	rule := testbed.Rule("", "origin", "replica")
	for _, c := range cases {
		rule.Match = append(rule.Match, c.tables)
		origin.Exec(c.schema + c.before)
		if prepared {
			replica.Exec(c.schema)
		}
		for _, sql := range extensions.FindAllString(c.schema, -1) {
			replica.Exec(sql)
		}
	}
	cluster.Map(rule)
	cluster.Start()
	replica.Node.Wait()
	origin.Equal(replica.DB, rule.Match...)

	if backlog {
		replica.Node.Stop()
	}
	for _, c := range cases {
		origin.Script(c.after)
		if !backlog {
			replica.Node.Wait()
		}
	}
	if backlog {
		awaitSlot(origin.DB)
		replica.Node.Start()
		replica.Node.Wait()
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { origin.With(t).Equal(replica.DB, c.tables) })
	}
	replica.Node.Exits(0, "verify")
}
