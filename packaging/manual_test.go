// Package packaging holds what goes into the packages beside the binary.
package packaging

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/placement"
)

var (
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	codeBlock  = regexp.MustCompile("(?s)```.*?```")
	notInSlugs = regexp.MustCompile(`[^\pL\pN _-]`)
)

func anchorsOf(page []byte) (anchors []string) {
	for _, found := range heading.FindAllSubmatch(codeBlock.ReplaceAll(page, nil), -1) {
		words := notInSlugs.ReplaceAllString(strings.ToLower(string(found[1])), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestEveryLinkOfTheInstalledManualLeadsSomewhere(t *testing.T) {
	prefix := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "make", "-C", "..", "install-manual", "PREFIX="+prefix).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	manual := os.DirFS(filepath.Join(prefix, "share", "doc", "satchel"))
	pages, err := fs.Glob(manual, "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("got the pages %q, %v", pages, err)
	}
	for _, name := range append(pages, "README.md", "CHANGELOG.md", "CONTRIBUTING.md") {
		page, err := fs.ReadFile(manual, name)
		if err != nil {
			t.Fatal(err)
		}
		for _, found := range link.FindAllSubmatch(codeBlock.ReplaceAll(page, nil), -1) {
			checkLink(t, manual, name, string(found[1]))
		}
	}
}

func checkLink(t *testing.T, manual fs.FS, from, target string) {
	t.Helper()
	if strings.Contains(target, "://") {
		return
	}
	file, anchor, hasAnchor := strings.Cut(target, "#")
	name := from
	if file != "" {
		name = path.Join(path.Dir(from), file)
	}
	page, err := fs.ReadFile(manual, name)
	if err != nil {
		t.Errorf("%s links to %s: %v", from, target, err)
	} else if hasAnchor && !slices.Contains(anchorsOf(page), anchor) {
		t.Errorf("%s links to %s, which has no such heading", from, target)
	}
}

func readPage(t *testing.T, name string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join("..", "docs", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestManualNamesTheTablesThatWildcardsSkip(t *testing.T) {
	page := strings.ToLower(readPage(t, "applications.md"))
	for _, name := range placement.HistoryTables {
		if !strings.Contains(page, "`"+name+"`") {
			t.Errorf("the manual does not name %s", name)
		}
	}
}

// The filter in backups.md is the one that a test runs on real dumps.
func TestManualHasOneFilterForDumps(t *testing.T) {
	filter := regexp.MustCompile(`(?m)^pg_restore --list .*$`)
	tested := filter.FindString(readPage(t, "backups.md"))
	if other := filter.FindString(readPage(t, "applications.md")); tested == "" || other != tested {
		t.Errorf("the pages have %q and %q", tested, other)
	}
}
