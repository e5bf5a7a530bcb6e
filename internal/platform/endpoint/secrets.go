package endpoint

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
)

// secrets is what satchel_private.secrets() reads from the database's file.
type secrets struct {
	innerKey, outerKey, password string
}

// sign is HMAC-SHA-256 with two independent keys of one block each in place of the
// padded ones. SQL, which has sha256 but no hmac, computes the same.
func (s *secrets) sign(message []byte) []byte {
	inner := sha256.Sum256(slices.Concat([]byte(s.innerKey), message))
	outer := sha256.Sum256(slices.Concat([]byte(s.outerKey), inner[:]))
	return outer[:]
}

// agreeOnSecrets has the server generate new secrets, unless its file has those of this run.
func (c *client) agreeOnSecrets(ctx context.Context) error {
	stored, err := readSecrets(ctx, c.db)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return err
	}
	if known := c.secrets.Load(); known != nil && *known == stored {
		return nil
	}
	if _, err := c.db.Exec(ctx, `SELECT satchel_private.renew_secrets()`); err != nil {
		return fmt.Errorf("writing the secrets to the server's data directory: %w", err)
	}
	renewed, err := readSecrets(ctx, c.db)
	if err != nil {
		return err
	}
	c.secrets.Store(&renewed)
	return nil
}

func readSecrets(ctx context.Context, db pg.Querier) (secrets, error) {
	var s secrets
	row := db.QueryRow(ctx, `SELECT encode(inner_key, 'escape'), encode(outer_key, 'escape'), password FROM satchel_private.secrets()`)
	err := row.Scan(&s.innerKey, &s.outerKey, &s.password)
	return s, err
}

// clientWith returns the database that has a password, or nil.
func (s *Server) clientWith(password string) *client {
	for _, c := range s.clients {
		known := c.secrets.Load()
		if known != nil && subtle.ConstantTimeCompare([]byte(known.password), []byte(password)) == 1 {
			return c
		}
	}
	return nil
}

// RemoveSecrets deletes a database's file of secrets, and needs no schema. SQL cannot
// delete a file, so this works only for a user who may write to the server's data directory.
func RemoveSecrets(ctx context.Context, db pg.Querier) error {
	var path string
	var content []byte
	err := db.QueryRow(ctx, `
		SELECT path, pg_read_binary_file(path, 0, 1024, true)
		FROM pg_database, format('%s/satchel_%s.key', current_setting('data_directory'), oid) AS path
		WHERE datname = current_database()`).Scan(&path, &content)
	if err != nil || content == nil {
		return err
	}
	// The server may be on another machine, where the same path is another file.
	local, err := os.ReadFile(path)
	if err != nil || !bytes.Equal(local, content) || os.Remove(path) != nil {
		return fmt.Errorf("the server's file %s is no longer used, and this user cannot delete it; delete it as the server's user", path)
	}
	return nil
}
