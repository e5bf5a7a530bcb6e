package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"satchel/internal/testbed/testdb"
)

var built struct {
	once sync.Once
	path string
	err  error
}

// Binary returns the satchel program: the one in the folder that SATCHEL_BINDIR
// names, or else one built from this tree, with the race detector if the tests have it.
func Binary(t testing.TB) string {
	t.Helper()
	dir := testdb.Workspace(t).Dir
	built.once.Do(func() { built.path, built.err = build(dir) })
	Must(t, built.err)
	return built.path
}

func build(dir string) (string, error) {
	if given := os.Getenv("SATCHEL_BINDIR"); given != "" {
		return filepath.Abs(filepath.Join(given, "satchel"))
	}
	path := filepath.Join(dir, "satchel")
	cmd := exec.Command("go", "build", "-buildvcs=false", fmt.Sprintf("-race=%t", raceEnabled), "-o", path, "satchel")
	// The caller may be in another module, which lacks the product's dependencies.
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "satchel").Output()
	if err != nil {
		return "", fmt.Errorf("find the source of satchel: %w", err)
	}
	cmd.Dir = strings.TrimSpace(string(root))
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build satchel: %w\n%s", err, out)
	}
	return path, nil
}
