package config

import (
	"bytes"
	"cmp"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"
)

// GuessDataDir returns the data_dir of a file that Load refuses: that of the first line which sets one, or
// the default. Another node may be there, so the caller must ask it for its file.
func GuessDataDir(path string) string {
	c := Config{Path: path}
	var found struct {
		DataDir string `toml:"data_dir"`
	}
	text, _ := readText(path, maxFileBytes) // the default is all that is left to try
	for line := range bytes.Lines(text) {
		if bytes.Contains(line, []byte("data_dir")) && toml.Unmarshal(line, &found) == nil && found.DataDir != "" {
			break
		}
	}
	return filepath.Clean(c.resolve(cmp.Or(found.DataDir, DefaultDataDir)))
}
