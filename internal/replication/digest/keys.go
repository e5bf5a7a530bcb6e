package digest

import (
	"bytes"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// MostKeys bounds those of Only.
const MostKeys = 500

// Only returns the source for the rows with some keys. It returns false if those do not fit the table, or if its key has
// other types than plain built-in ones: reading such a constant could run another role's code.
func (s Source) Only(t *catalog.Table, keys [][]string) (Source, bool) {
	var names, tuples []string
	for _, place := range s.Key {
		if !t.ColumnNamed(s.Columns[place]).Portable() {
			return s, false
		}
		names = append(names, s.Columns[place])
	}
	for _, key := range keys {
		if len(key) != len(names) || strings.ContainsRune(strings.Join(key, ""), 0) {
			return s, false
		}
		var literals []string
		for _, value := range key {
			literals = append(literals, pg.Literal(value))
		}
		tuples = append(tuples, "("+strings.Join(literals, ", ")+")")
	}
	query := "SELECT " + pg.Idents(s.Columns) + " FROM ONLY " + s.SQL + " WHERE (" + pg.Idents(names) + ") IN (" + strings.Join(tuples, ", ") + ")"
	s.EachQuery = func(read func(string) error) error { return read(query) }
	return s, len(names) > 0 && len(keys) > 0 && len(keys) <= MostKeys
}

// KeyOf returns the values of a row's key, which has the given places. The row is in COPY's text format.
func KeyOf(row []byte, places []int) (key []string) {
	for place, field := range bytes.Split(bytes.TrimSuffix(row, []byte("\n")), []byte("\t")) {
		if slices.Contains(places, place) {
			key = append(key, copyUnescaper.Replace(string(field)))
		}
	}
	return key
}
