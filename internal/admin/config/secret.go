package config

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"satchel/internal/platform/peer"
)

const (
	minSecretBytes = 32
	maxSecretBytes = 4 << 10
)

// NewSecret returns a fresh cluster secret as one line of text.
func NewSecret() string {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // never fails
	return base64.StdEncoding.EncodeToString(key)
}

// Secrets are the lines of the secret file. The node uses the first, and accepts them all.
type Secrets struct {
	Lines [][]byte
	// Keys has the public key of each.
	Keys []peer.Key
}

// Secrets reads the secret file. Line ends, empty lines and a byte order mark are not part of a
// secret, so a copy that went through another system's editor is the same.
func (c *Config) Secrets() (Secrets, error) {
	secrets, err := c.readSecrets()
	if err != nil {
		return Secrets{}, err
	}
	for _, key := range secrets.Keys {
		if err := c.checkOwnKey(key); err != nil {
			return Secrets{}, err
		}
	}
	return secrets, nil
}

func (c *Config) readSecrets() (Secrets, error) {
	obtain := "copy the cluster's secret there from another node, or start a new cluster with `satchel keygen`"
	if c.IsGuest() {
		obtain = "a guest needs a secret of its own, and never the cluster's: put there what `satchel keygen` prints"
	}
	text, err := readSecretFile(c.SecretFile, obtain)
	if err != nil {
		return Secrets{}, fmt.Errorf("%s: secret_file: %w", c.Where("secret_file"), err)
	}
	return parseSecrets(c.SecretFile, string(text), obtain)
}

// readSecretFile's obtain says how to come by one.
func readSecretFile(path, obtain string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, obtain)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file; name the file that holds the secret", path)
	}
	if exposed(info) {
		return nil, fmt.Errorf("others have permission to read or change %s (mode %04o); run: chmod 600 %s", path, info.Mode().Perm(), path)
	}
	text, err := readText(path, maxSecretBytes)
	return text, withAccessRemedy(err)
}

var lineEnd = regexp.MustCompile(`\r\n?|\n`)

// parseSecrets never quotes the text.
func parseSecrets(path, text, obtain string) (secrets Secrets, _ error) {
	hasSeveral := lineEnd.MatchString(strings.TrimSpace(text))
	for i, line := range lineEnd.Split(text, -1) {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		if err := checkSecret(line, hasSeveral, obtain); err != nil {
			return Secrets{}, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		key, err := peer.PublicKey([]byte(line))
		if err != nil {
			return Secrets{}, err
		}
		if !slices.Contains(secrets.Keys, key) {
			secrets.Lines = append(secrets.Lines, []byte(line))
			secrets.Keys = append(secrets.Keys, key)
		}
	}
	switch {
	case len(secrets.Keys) == 0:
		return Secrets{}, fmt.Errorf("%s is empty; %s", path, obtain)
	case len(secrets.Keys) > peer.MaxSecrets:
		return Secrets{}, fmt.Errorf("%s has more secrets than the limit of %d; take the old ones out", path, peer.MaxSecrets)
	}
	return secrets, nil
}

// runTogether is what two outputs of NewSecret give when one is appended to a file without a last line end.
var runTogether = regexp.MustCompile(`^([A-Za-z0-9+/]{43}=){2,}$`)

// checkSecret refuses a remark among several lines, which would otherwise be a secret that anyone could guess.
func checkSecret(line string, hasSeveral bool, obtain string) error {
	isBreak := func(c rune) bool { return unicode.IsSpace(c) || unicode.Is(unicode.Cf, c) }
	if _, err := peer.ParseKey(line); err == nil {
		return fmt.Errorf("this line holds a public key, which is no secret; %s", obtain)
	}
	switch {
	case hasSeveral && (strings.HasPrefix(line, "#") || strings.ContainsFunc(line, isBreak)):
		return errors.New("this line has a comment, a space or an invisible character; a file of several lines may have only secrets, one on each")
	case runTogether.MatchString(line):
		return errors.New("this line has two secrets run together; start a new line after the first =")
	case len(line) < minSecretBytes:
		return fmt.Errorf("this secret is too short (%d characters, at least %d needed); %s", len(line), minSecretBytes, obtain)
	}
	return nil
}

// exposed follows PostgreSQL's rule for key files: a group may read one that root owns.
func exposed(info fs.FileInfo) bool {
	forbidden := fs.FileMode(0o077)
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid == 0 && stat.Gid != 0 {
		forbidden = 0o037
	}
	return info.Mode().Perm()&forbidden != 0
}
