// Package config owns the configuration file and the cluster secret: reading
// them, their defaults, and messages that give the line and the remedy.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"satchel/internal/model/homes"
	"satchel/internal/model/placement"
	"satchel/internal/platform/peer"
)

// The values of settings that a file leaves out.
const (
	DefaultDataDir    = "/var/lib/satchel"
	DefaultListen     = "0.0.0.0:7400"
	DefaultSecretFile = "cluster.secret"
	DefaultDashboard  = "127.0.0.1:7401"
)

const maxFileBytes = 4 << 20

// Config is a validated file, with defaults filled in and paths made absolute.
type Config struct {
	Path       string
	Name       string
	DataDir    string
	Listen     string
	Advertise  string
	Join       []string
	Voters     []string
	SecretFile string
	// Dashboard is empty if the dashboard is off.
	Dashboard string
	// QueueLimit is in bytes; 0 leaves the choice to the node.
	QueueLimit int64
	// SendLimit is in bytes a second; 0 means none.
	SendLimit int64
	// VerifyEvery is 0 for "off".
	VerifyEvery time.Duration
	// A member's file may have Guests, and a guest's has GuestOf.
	Guests  []peer.Guest
	GuestOf []peer.Key
	// Databases maps names to connection strings, which may hold passwords.
	Databases map[string]string
	Tables    placement.Map
	Locks     []homes.Rule
	// Warnings are about what is legal but probably not meant.
	Warnings []string

	lines lines
	// entries says where each rule of Tables is written.
	entries []setting
}

// Load reads and validates a file, with those that it includes. The error has a line for each mistake.
func Load(path string) (*Config, error) { return loadWith(path, parse) }

// LoadKeys returns the public keys of the secrets that a file names. The file may be unfinished, as
// a guest's and a member's each need the other's key.
func LoadKeys(path string) ([]peer.Key, error) {
	c, err := loadWith(path, parseDraft)
	if err != nil {
		return nil, err
	}
	secrets, err := c.readSecrets()
	return secrets.Keys, err
}

func loadWith(path string, parse func(string, []byte) (*Config, error)) (*Config, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("find the configuration file: %w", err)
	}
	text, err := readText(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; name the configuration file with -c, or write one with `satchel init`", err)
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, withAccessRemedy(err)
	}
	if err != nil {
		return nil, fmt.Errorf("read the configuration file: %w", err)
	}
	return parse(path, text)
}

func withAccessRemedy(err error) error {
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return fmt.Errorf("%w; run as the node's user (the service's is postgres), or give that user the file with chown", err)
}

func parse(path string, text []byte) (*Config, error) {
	r := &reader{config: &Config{Path: path}}
	r.decode(text)
	if len(r.mistakes) == 0 { // or else a misspelt key would be reported as missing, too
		r.validate()
	}
	return r.finish()
}

// parseDraft still refuses unknown keys, as one may be a misspelt or misplaced secret_file.
func parseDraft(path string, text []byte) (*Config, error) {
	r := &reader{config: &Config{Path: path}, isDraft: true}
	r.decode(text)
	if len(r.mistakes) == 0 {
		r.path(setting{"secret_file"}, r.config.SecretFile)
	}
	return r.finish()
}

func (r *reader) finish() (*Config, error) {
	if err := r.err(); err != nil {
		return nil, err
	}
	c := r.config
	c.DataDir = c.resolve(c.DataDir)
	c.SecretFile = c.resolve(c.SecretFile)
	return c, nil
}

// DatabaseNames lists the databases beside this node, sorted.
func (c *Config) DatabaseNames() []string { return slices.Sorted(maps.Keys(c.Databases)) }

// Where gives the file and, if it is written there, the line of a setting, such
// as Where("listen") or Where("databases", "hr").
func (c *Config) Where(setting ...string) string { return c.at(c.lines.of(setting)) }

// WhereRule is Where for one of Tables. It gives the file alone for an index of -1.
func (c *Config) WhereRule(i int) string {
	if i < 0 {
		return c.Path
	}
	return c.Where(c.entries[i]...)
}

// WhereTable is Where for the rule that names a table, or else for the first that matches it.
func (c *Config) WhereTable(t placement.Table) string {
	find := func(fits func(pattern, name string) bool) int {
		return slices.IndexFunc(c.Tables, func(rule placement.Rule) bool {
			return slices.ContainsFunc(rule.Match, func(pattern string) bool {
				return slices.ContainsFunc(t.Path, func(name string) bool { return fits(pattern, name) })
			})
		})
	}
	if i := find(func(pattern, name string) bool { return pattern == name }); i >= 0 {
		return c.WhereRule(i)
	}
	return c.WhereRule(find(placement.Matches))
}

func (c *Config) at(p place) string {
	file := cmp.Or(p.file, c.Path)
	if p.line == 0 {
		return file
	}
	return fmt.Sprintf("%s:%d", file, p.line)
}

func (c *Config) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(filepath.Dir(c.Path), path)
}

// readText returns a file as UTF-8, heeding a byte order mark.
func readText(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, int64(limit)+1))
	if len(text) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB; is it the right file?", path, limit>>10)
	}
	return text, err
}
