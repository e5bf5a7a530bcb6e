// Package config owns the configuration file and the cluster secret: reading
// them, their defaults, and messages that give the line and the remedy.
package config

import (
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
}

// Load reads and validates a file. The error has a line for each mistake.
func Load(path string) (*Config, error) { return loadWith(path, parse) }

// LoadKey returns the public key of the secret that a file names. The file may be unfinished, as
// a guest's and a member's each need the other's key.
func LoadKey(path string) (peer.Key, error) {
	c, err := loadWith(path, parseDraft)
	if err != nil {
		return peer.Key{}, err
	}
	return c.Key()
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
		return nil, fmt.Errorf("%w; run as the node's user (the service's is postgres), or give that user the file with chown", err)
	}
	if err != nil {
		return nil, fmt.Errorf("read the configuration file: %w", err)
	}
	return parse(path, text)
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
		r.path("secret_file", r.config.SecretFile)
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

func (c *Config) at(line int) string {
	if line == 0 {
		return c.Path
	}
	return fmt.Sprintf("%s:%d", c.Path, line)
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
