// Package disk owns the small files in data_dir that must survive a crash whole.
package disk

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Create makes an empty private file, and its folder.
func Create(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
}

// WriteJSON replaces a private file in one step.
func WriteJSON[T any](path string, value T) error {
	encoded, err := json.Marshal(value)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, encoded, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// ReadJSON reads what WriteJSON wrote.
func ReadJSON[T any](path string, into *T) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, into)
}

// Scratch makes a private file that has no name, and so is gone with the process.
func Scratch(folder string) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(folder, "scratch-*")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

// SyncFolder makes the name of a new or renamed file last.
func SyncFolder(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
