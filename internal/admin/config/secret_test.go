package config

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"satchel/internal/platform/peer"
)

// withSecretFile gives a node a secret file, and reads that.
func withSecretFile(t *testing.T, c *Config, text string, mode os.FileMode) (Secrets, error) {
	t.Helper()
	if err := os.WriteFile(c.SecretFile, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(c.SecretFile, mode); err != nil {
		t.Fatal(err)
	}
	return c.Secrets()
}

func TestSecretFilesAsTheyAreSaved(t *testing.T) {
	c := load(t, write(t, "name = 'a'"))
	first, second := NewSecret(), NewSecret()
	const phrase = "# one line may be any long text, with spaces"
	for text, want := range map[string][]string{
		first + "\n":                 {first},
		phrase + "\n":                {phrase},
		first + "\n" + second + "\n": {first, second},
		"\n " + first + " \n\n" + second + "\n" + first + "\n": {first, second},
	} {
		for name, variant := range encodings(text) {
			got, err := withSecretFile(t, c, variant, 0o600)
			if err != nil || fmt.Sprintf("%q", got.Lines) != fmt.Sprintf("%q", want) || len(got.Keys) != len(want) {
				t.Errorf("%s: got %q, %v, want %q", name, got.Lines, err, want)
			}
		}
	}
}

func TestSecretFilesThatAreRefused(t *testing.T) {
	c := load(t, write(t, "name = 'a'\nsecret_file = 'key'"))
	_, err := c.Secrets()
	requireError(t, err, ":2: secret_file", "satchel keygen")
	secret := "hunter2" + NewSecret()[7:]
	for _, mode := range []os.FileMode{0o644, 0o604, 0o620} {
		_, err = withSecretFile(t, c, secret, mode)
		requireError(t, err, "chmod 600 "+c.SecretFile)
	}
	var many []string
	for range peer.MaxSecrets + 1 {
		many = append(many, NewSecret())
	}
	for text, words := range map[string]string{
		"\n":                   "key is empty",
		"hunter2\n":            "key:1: this secret is too short",
		secret + "\n\nhunter2": "key:3: this secret is too short",
		"#" + strings.Repeat("-", 40) + "\n" + secret:       "key:1: this line has a comment",
		"The secret of the university's cluster\n" + secret: "key:1: this line has a comment",
		NewSecret() + "\n" + secret + " # old":              "key:2: this line has a comment",
		NewSecret() + "\n\ufeff" + secret:                   "key:2: this line has a comment",
		secret + NewSecret():                                "key:1: this line has two secrets run together",
		secret + "\n" + peer.Key{}.String():                 "key:2: this line holds a public key",
		strings.Join(many, "\n"):                            "limit of 16",
	} {
		_, err = withSecretFile(t, c, text, 0o600)
		requireError(t, err, words)
	}
}

func TestNoAcceptedSecretMayBeAGuests(t *testing.T) {
	guests := NewSecret()
	key, _ := peer.PublicKey([]byte(guests))
	c := load(t, write(t, fmt.Sprintf("name = 'a'\n[[guests]]\nname = 'dmz'\nkey = '%s'\ndatabases = ['web']", key)))
	_, err := withSecretFile(t, c, NewSecret()+"\n"+guests, 0o600)
	requireError(t, err, ":4: that is the cluster's own key")
}
