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

// lines knows where each setting is written.
type lines map[string]int

// of returns the line of a setting or of the nearest thing around it, or 0.
func (l lines) of(s setting) int {
	for ; len(s) > 0; s = s[:len(s)-1] {
		if line, ok := l[s.id()]; ok {
			return line
		}
	}
	return 0
}

// indexer walks a document that is known to parse.
type indexer struct {
	starts []int // offset of each line
	lines  lines
}

func indexLines(text []byte) lines {
	x := indexer{starts: []int{0}, lines: lines{}}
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
		var line int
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

func (x indexer) line(node *unstable.Node) int {
	line, _ := slices.BinarySearch(x.starts, int(node.Raw.Offset)+1)
	return line
}

// keys follows a dotted key as deep as any real setting lies.
func (x indexer) keys(s setting, node *unstable.Node) (setting, int) {
	line := 0
	for keys := node.Key(); keys.Next() && len(s) < maxDepth; {
		s = s.key(string(keys.Node().Data))
		line = x.line(keys.Node())
		if x.lines[s.id()] == 0 {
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
