package config

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// setting is the way to a value: keys, and indexes written as numbers.
type setting []string

func (s setting) key(name string) setting { return append(slices.Clip(s), name) }
func (s setting) item(i int) setting      { return s.key(strconv.Itoa(i)) }
func (s setting) id() string              { return strings.Join(s, "\x00") }

// place is a line of a file. Either is zero if it is not known.
type place struct {
	file string
	line int
}

// lines knows where each setting is written.
type lines map[string]place

// of returns the place of a setting or of the nearest thing around it.
func (l lines) of(s setting) place {
	for ; len(s) > 0; s = s[:len(s)-1] {
		if at, ok := l[s.id()]; ok {
			return at
		}
	}
	return place{}
}

// nest takes over the places of another file's settings, under a prefix.
func (l lines) nest(other lines, prefix setting) {
	for id, at := range other {
		l[prefix.key(id).id()] = at
	}
}

// appendList takes over the places of some items of another file's list, which follow those that the list has here.
func (l lines) appendList(other lines, key string, had, added int) {
	list := setting{key}
	if had == 0 {
		l[key] = other[key]
	}
	for i := range added {
		l[list.item(had+i).id()] = other.of(list.item(i))
	}
	for id, at := range other {
		s := setting(strings.Split(id, "\x00"))
		if len(s) < 3 || s[0] != key {
			continue
		}
		if i, err := strconv.Atoi(s[1]); err == nil {
			l[append(list.item(had+i), s[2:]...).id()] = at
		}
	}
}

// indexer walks a document that is known to parse.
type indexer struct {
	file   string
	starts []int // offset of each line
	lines  lines
}

func indexLines(file string, text []byte) lines {
	x := indexer{file: file, starts: []int{0}, lines: lines{}}
	for offset, b := range text {
		if b == '\n' {
			x.starts = append(x.starts, offset+1)
		}
	}
	var (
		parser  unstable.Parser
		section setting
		entries = map[string]int{}
	)
	parser.Reset(text)
	for parser.NextExpression() {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			x.value(section, node)
			continue
		}
		var line place
		section, line = x.keys(nil, node)
		if node.Kind == unstable.ArrayTable {
			id := section.id()
			section = section.item(entries[id])
			entries[id]++
			x.lines[section.id()] = line
		}
	}
	return x.lines
}

func (x indexer) line(node *unstable.Node) place {
	line, _ := slices.BinarySearch(x.starts, int(node.Raw.Offset)+1)
	return place{x.file, line}
}

// keys follows a dotted key as deep as any real setting lies.
func (x indexer) keys(s setting, node *unstable.Node) (setting, place) {
	var line place
	for keys := node.Key(); keys.Next() && len(s) < maxDepth; {
		s = s.key(string(keys.Node().Data))
		line = x.line(keys.Node())
		if _, isKnown := x.lines[s.id()]; !isKnown {
			x.lines[s.id()] = line
		}
	}
	return s, line
}

// maxDepth is that of tables.0.match.0.
const maxDepth = 4

func (x indexer) value(s setting, node *unstable.Node) {
	if len(s) > maxDepth {
		return
	}
	switch node.Kind {
	case unstable.KeyValue:
		s, _ = x.keys(s, node)
		x.value(s, node.Value())
	case unstable.InlineTable:
		for pairs := node.Children(); pairs.Next(); {
			x.value(s, pairs.Node())
		}
	case unstable.Array:
		items := node.Children()
		for i := 0; items.Next(); i++ {
			x.value(s.item(i), items.Node())
		}
	case unstable.String:
		x.lines[s.id()] = x.line(node)
	}
}
