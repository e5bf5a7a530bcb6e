package config

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"syscall"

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

// Secret reads the cluster secret. Line ends and a byte order mark are not part
// of it, so a copy that went through another system's editor is the same secret.
func (c *Config) Secret() ([]byte, error) {
	obtain := "copy the cluster's secret there from another node, or start a new cluster with `satchel keygen`"
	if c.IsGuest() {
		obtain = "a guest needs a secret of its own, and never the cluster's: put there what `satchel keygen` prints"
	}
	secret, err := readSecret(c.SecretFile, obtain)
	if err != nil {
		return nil, fmt.Errorf("%s: secret_file: %w", c.Where("secret_file"), err)
	}
	return secret, nil
}

// Key returns the public key of the node's secret.
func (c *Config) Key() (peer.Key, error) {
	secret, err := c.Secret()
	if err != nil {
		return peer.Key{}, err
	}
	return peer.PublicKey(secret)
}

// readSecret's obtain says how to come by one.
func readSecret(path, obtain string) ([]byte, error) {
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
	if os.IsPermission(err) {
		return nil, fmt.Errorf("%w; run as the node's user, or give that user the file with chown", err)
	}
	if err != nil {
		return nil, err
	}
	secret := bytes.TrimSpace(text)
	if bytes.ContainsAny(secret, "\r\n") {
		return nil, fmt.Errorf("%s has more than one line; leave only the secret in it", path)
	}
	if _, err := peer.ParseKey(string(secret)); err == nil {
		return nil, fmt.Errorf("%s holds a public key, which is no secret; %s", path, obtain)
	}
	if len(secret) < minSecretBytes {
		return nil, fmt.Errorf("the secret in %s is too short (%d characters, at least %d needed); %s", path, len(secret), minSecretBytes, obtain)
	}
	return secret, nil
}

// exposed follows PostgreSQL's rule for key files: a group may read one that root owns.
func exposed(info fs.FileInfo) bool {
	forbidden := fs.FileMode(0o077)
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid == 0 && stat.Gid != 0 {
		forbidden = 0o037
	}
	return info.Mode().Perm()&forbidden != 0
}
