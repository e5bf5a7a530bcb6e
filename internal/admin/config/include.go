package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// sharedKeys are the settings that an included file may have. Each is a list.
var sharedKeys = []string{"join", "voters", "tables", "projections", "guests", "locks"}

const maxIncludes = 100

// include adds the settings of the included files to the document, after its own. Each keeps its file and line.
func (r *reader) include(top section) {
	names := r.list(top, "include")
	if len(names) > maxIncludes {
		r.fail(setting{"include"}, "include has more files than the limit of %d; join some", maxIncludes)
	}
	if len(r.mistakes) > 0 {
		return
	}
	var taken []fs.FileInfo
	for i, name := range names {
		at := setting{"include"}.item(i)
		if !r.path(at, name) {
			continue
		}
		path := r.config.resolve(name)
		info, err := r.findIncluded(path, taken)
		if err != nil {
			r.fail(at, "include: %v", err)
			continue
		}
		taken = append(taken, info)
		r.includeFile(top, at, path)
	}
}

// findIncluded refuses what must not be read: a pipe would hold the node up, and a message could quote a secret.
func (r *reader) findIncluded(path string, taken []fs.FileInfo) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	isSame := func(other fs.FileInfo) bool { return os.SameFile(info, other) }
	isAt := func(otherPath string) bool {
		other, err := os.Stat(otherPath)
		return err == nil && isSame(other)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && strings.Contains(path, "*"):
		return nil, fmt.Errorf("%w; wildcards do not work here, so name each file", err)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w; copy the file there from another node, or correct its name", err)
	case err != nil:
		return nil, withAccessRemedy(err)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a plain file; name each file", path)
	case isAt(r.config.Path), isAt(r.config.resolve(r.config.SecretFile)):
		return nil, fmt.Errorf("%s is this node's own file or its secret; name the file with the map", path)
	case slices.ContainsFunc(taken, isSame):
		return nil, fmt.Errorf("%s is named twice; remove one", path)
	}
	return info, nil
}

func (r *reader) includeFile(top section, named setting, path string) {
	text, err := readText(path, maxFileBytes)
	if err != nil {
		r.fail(named, "include: %v", withAccessRemedy(err))
		return
	}
	file := section{at: named.key("file")}
	if err := toml.Unmarshal(text, &file.values); err != nil {
		r.mistakes = append(r.mistakes, syntaxMistake(path, text, err))
		return
	}
	if strings.TrimSpace(string(text)) == "" {
		r.fail(named, "%s is empty, as a copy that was cut short may be; copy it again, or put a comment in it if it is meant to have nothing", path)
	}
	written := indexLines(path, text)
	r.config.lines.nest(written, file.at)
	for _, key := range slices.Sorted(maps.Keys(file.values)) {
		switch {
		case slices.Contains(sharedKeys, key):
			r.merge(top, file, key, written)
		case key == "include":
			r.fail(file.at.key(key), "an included file cannot include others; list them all in %s", r.config.Path)
		case slices.Contains(topKeys, key):
			r.fail(file.at.key(key), "%s is a setting of one node, which an included file cannot have; move it to %s", key, r.config.Path)
		default:
			r.unknownKey(file, key, sharedKeys)
		}
	}
}

// merge appends one list of an included file to the document's.
func (r *reader) merge(top, file section, key string, written lines) {
	before := len(r.mistakes)
	if key == "join" || key == "voters" {
		r.list(file, key)
	} else {
		r.sections(file, key)
	}
	added, _ := file.values[key].([]any)
	value, given := top.values[key]
	items, isList := value.([]any)
	if len(r.mistakes) > before || given && !isList { // the document's own mistake is found as it is read
		return
	}
	if key == "voters" && given {
		r.requireSameVoters(top, file)
		return
	}
	r.config.lines.appendList(written, key, len(items), len(added))
	top.values[key] = append(items, added...)
}

// requireSameVoters refuses two lists that differ. Joined, they would make a quorum that neither file asks for.
func (r *reader) requireSameVoters(top, file section) {
	earlier := slices.Sorted(slices.Values(r.list(top, "voters")))
	if !slices.Equal(earlier, slices.Sorted(slices.Values(r.list(file, "voters")))) {
		r.fail(file.at.key("voters"), "these are other voters than at %s; keep one of the two lines", r.config.Where("voters"))
	}
}

// isIncluded reports whether a setting is written in an included file, which is not this node's to adapt.
func (c *Config) isIncluded(s setting) bool {
	file := c.lines.of(s).file
	return file != "" && file != c.Path
}
