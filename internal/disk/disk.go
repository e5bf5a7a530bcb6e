// Package disk owns the small files in data_dir that must survive a crash whole.
package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"satchel/internal/status"
)

// version is the format of the JSON files, and of the spooled rows that they describe.
const version = 1

type versioned[T any] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

// Create makes an empty private file, and its folder.
func Create(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
}

// WriteJSON replaces a private file in one step.
func WriteJSON[T any](path string, value T) error {
	encoded, err := json.Marshal(versioned[T]{version, value})
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, encoded, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// ReadJSON reads what WriteJSON wrote. Only another version's file gives a *status.Fault.
func ReadJSON[T any](path string, into *T) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var file versioned[json.RawMessage]
	if err := json.Unmarshal(encoded, &file); err != nil {
		return err
	} else if file.Version != version {
		return &status.Fault{
			Cause:  fmt.Sprintf("%s has version %d, and this Satchel knows version %d", path, file.Version, version),
			Remedy: "run the release that wrote it, or a later one",
		}
	}
	return json.Unmarshal(file.Content, into)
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
