// Package localpg runs private PostgreSQL servers for the demo, the tests and the
// benchmarks: it finds the binaries, and owns the temporary folder, the ports and
// the processes, none of which outlive the program.
package localpg

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// oldestMajor is the oldest PostgreSQL that Satchel runs beside.
const oldestMajor = 15

// packageFolders is where Debian, Red Hat, SUSE, Alpine, Homebrew, MacPorts and
// Postgres.app keep the server, which they leave out of PATH.
var packageFolders = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/usr/lib/postgresql*/bin",
	"/usr/libexec/postgresql*",
	"/usr/local/pgsql/bin",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/opt/local/lib/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
}

var errNotInstalled = errors.New("found no PostgreSQL server of version 15 or later; install one, or set PGBIN to the folder that holds initdb")

// Binaries is one installation of PostgreSQL.
type Binaries struct {
	Dir   string
	Major int
}

// Path returns the file of a program such as "pgbench".
func (b Binaries) Path(program string) string { return filepath.Join(b.Dir, program) }

// Find looks at PGBIN, then PATH, then pg_config, then for the newest version in
// the usual package folders. A PGBIN that is set but unusable is an error.
func Find() (Binaries, error) {
	if dir := os.Getenv("PGBIN"); dir != "" {
		found, err := At(dir)
		if err != nil {
			return Binaries{}, fmt.Errorf("PGBIN: %w", err)
		}
		return found, nil
	}
	for _, dir := range preferredFolders() {
		if found, err := At(dir); err == nil {
			return found, nil
		}
	}
	var newest Binaries
	for _, pattern := range packageFolders {
		dirs, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, dir := range dirs {
			if found, err := At(dir); err == nil && found.Major > newest.Major {
				newest = found
			}
		}
	}
	if newest.Major == 0 {
		return Binaries{}, errNotInstalled
	}
	return newest, nil
}

func preferredFolders() []string {
	var dirs []string
	if initdb, err := exec.LookPath("initdb"); err == nil {
		if initdb, err = filepath.EvalSymlinks(initdb); err == nil {
			dirs = append(dirs, filepath.Dir(initdb))
		}
	}
	if out, err := exec.Command("pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(out)))
	}
	return dirs
}

var majorPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// At returns the installation in a folder.
func At(dir string) (Binaries, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Binaries{}, err
	}
	b := Binaries{Dir: dir}
	if _, err := exec.LookPath(b.Path("initdb")); err != nil {
		return Binaries{}, fmt.Errorf("%s holds no initdb; name the folder of PostgreSQL's server binaries", dir)
	}
	out, err := exec.Command(b.Path("postgres"), "--version").Output()
	if err != nil {
		return Binaries{}, fmt.Errorf("run %s: %w", b.Path("postgres"), err)
	}
	if match := majorPattern.FindSubmatch(out); match != nil {
		b.Major, _ = strconv.Atoi(string(match[1])) // digits only
	}
	if b.Major < oldestMajor {
		return Binaries{}, fmt.Errorf("%s holds %s; Satchel needs version %d or later", dir, strings.TrimSpace(string(out)), oldestMajor)
	}
	return b, nil
}
