package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func runPlan(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	code = Run(t.Context(), Build{}, append([]string{"satchel", "plan"}, args...), &out, &errs)
	return code, out.String(), errs.String()
}

func usageFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "usage.csv")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPlanPrintsWhatItsPageShows(t *testing.T) {
	page, err := os.ReadFile("../../../docs/plan.md")
	if err != nil {
		t.Fatal(err)
	}
	const example = "../plan/testdata/usage.csv"
	input, err := os.ReadFile(example)
	if err != nil {
		t.Fatal(err)
	}
	_, report, _ := runPlan(t, example)
	_, rules, _ := runPlan(t, "--toml", example)
	for _, block := range []string{string(input), report, rules} {
		if block == "" || !strings.Contains(string(page), "\n"+block+"```") {
			t.Errorf("docs/plan.md does not show\n%s", block)
		}
	}
}

func TestPlanOfAMatrix(t *testing.T) {
	path := usageFile(t, "table;Sales, web;Cobran\xe7a;remarks\ns.a;w;r;old\ns.b;w;r\ns.c;w;r\n")
	flags := []string{"--toml", "--complete", "--encoding", "windows-1252", "--app", "sales, WEB=shop", "--app=Cobrança=finance"}
	for _, args := range [][]string{append(flags, path), append(flags, "--", path)} {
		code, stdout, stderr := runPlan(t, args...)
		const want = "[[tables]]\nmatch = [\"s.*\"]\nprimary = \"shop\"\nreplicas = [\"finance\"]\n"
		if code != ExitOK || stdout != want || stderr != "note: ignored columns: \"remarks\"\n" {
			t.Errorf("%q: exit %d\n%s%s", args, code, stdout, stderr)
		}
	}
}

func TestPlanFailsWhenARuleIsMissing(t *testing.T) {
	path := usageFile(t, "table,A,B\nt*,w,r\nu,w,r\n")
	code, stdout, stderr := runPlan(t, "--toml", "--app", "A=a", "--app", "B=b", path)
	if code != ExitFailure || !strings.Contains(stdout, `match = ["public.u"]`) || !strings.Contains(stderr, `"public.t*" is missing`) {
		t.Errorf("exit %d\n%s%s", code, stdout, stderr)
	}
}

func TestPlanRefusalsShowNoPassword(t *testing.T) {
	bad := usageFile(t, "table,application,database,reads,writes\nt,A,a,1,lots\n")
	url := "postgres://u:hunter2@/hr?host=" + t.TempDir()
	for _, c := range []struct {
		args  []string
		code  int
		cause string
	}{
		{nil, ExitUsage, "takes one file"},
		{[]string{bad, bad}, ExitUsage, "takes one file"},
		{[]string{url}, ExitUsage, "takes one file"},
		{[]string{bad}, ExitFailure, "usage.csv: line 2: writes"},
		{[]string{bad + ".gone"}, ExitFailure, "no such file"},
		{[]string{"--encoding", "klingon", bad}, ExitUsage, "unknown encoding"},
		{[]string{"--app", "Payroll", bad}, ExitUsage, "APPLICATION=DATABASE"},
		{[]string{"--app", "hr=" + url, bad}, ExitUsage, "APPLICATION=DATABASE"},
		{[]string{"--from", url}, ExitUsage, "not NAME=URL"},
		{[]string{"--from", "hr="}, ExitUsage, "not NAME=URL"},
		{[]string{"--from", "password=hunter2 dbname=hr"}, ExitUsage, "not NAME=URL"},
		{[]string{"--from", "hr=" + url, "--from", "HR=" + url}, ExitUsage, "twice"},
		{[]string{"--from=hr=" + url, bad}, ExitUsage, "takes no file"},
		{[]string{"--from", "hr=dbname=hr", "password=hunter2"}, ExitUsage, "takes no file"},
		{[]string{"--from", "hr=" + url}, ExitFailure, "database hr: failed to connect"},
	} {
		code, stdout, stderr := runPlan(t, c.args...)
		if code != c.code || stdout != "" || !strings.Contains(stderr, c.cause) || strings.Contains(stderr, "hunter2") {
			t.Errorf("%q: exit %d, want %d and %q\n%s%s", c.args, code, c.code, c.cause, stdout, stderr)
		}
	}
}
