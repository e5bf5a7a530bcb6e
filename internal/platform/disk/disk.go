// Package disk owns the ways of using files that several packages share: private
// and scratch files, small ones that survive a crash whole, and damaged ones.
package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/google/renameio/v2"

	"satchel/internal/model/status"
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

// Replace writes a private file in one step, and makes its folder.
func Replace(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// WriteJSON replaces a file with a value and the format's version.
func WriteJSON[T any](path string, value T) error {
	encoded, err := json.Marshal(versioned[T]{version, value})
	if err != nil {
		return err
	}
	return Replace(path, encoded)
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
	}
	if file.Version != version {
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

// SyncFolder syncs the folder that contains path, which makes the name of a new or renamed file durable.
func SyncFolder(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Survive turns the panics and faults that bbolt raises on a damaged page into errors.
func Survive(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrBroken, cause)
		}
	}()
	return f()
}

// ErrBroken is in the errors that Survive makes.
var ErrBroken = errors.New("the file's structure is damaged")
