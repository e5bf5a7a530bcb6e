package enforce

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"satchel/internal/model/change"
	"satchel/internal/model/wire"
	"satchel/internal/platform/disk"
)

// keysInMemory bounds a KeySet's memory, and the keys that one statement gets.
const keysInMemory = 20_000

// KeySet collects keys, on disk if they are many. A key may come back more than once.
type KeySet struct {
	scratch string
	recent  map[string]struct{}
	file    *os.File
	buf     []byte
}

// Add copies the key.
func (k *KeySet) Add(key change.Row) error {
	k.buf = change.AppendWidth(k.buf[:0], len(key))
	for _, v := range key {
		k.buf = v.Append(k.buf)
	}
	if k.recent == nil {
		k.recent = map[string]struct{}{}
	}
	k.recent[string(k.buf)] = struct{}{}
	if len(k.recent) < keysInMemory {
		return nil
	}
	var err error
	if k.file == nil {
		if k.file, err = disk.Scratch(k.scratch); err != nil {
			return err
		}
	}
	_, err = k.file.Write(wire.Append(nil, wire.ChunkFrame, k.takeRecent()))
	return err
}

// AddAll copies the keys.
func (k *KeySet) AddAll(keys []change.Row) error {
	for _, key := range keys {
		if err := k.Add(key); err != nil {
			return err
		}
	}
	return nil
}

func (k *KeySet) takeRecent() (records []byte) {
	for key := range k.recent {
		records = change.Record{Kind: change.Insert, Body: []byte(key)}.Append(records)
	}
	k.recent = nil
	return records
}

// Drain empties the set into f, in groups. The set may be added to meanwhile.
func (k *KeySet) Drain(f func(keys []change.Row) error) error {
	records := k.takeRecent()
	file := k.file
	k.file = nil
	if file == nil {
		return passKeys(records, f)
	}
	defer func() { _ = file.Close() }() // it has no name, and nothing to save
	in := bufio.NewReader(io.NewSectionReader(file, 0, 1<<62))
	for {
		err := passKeys(records, f)
		if err != nil {
			return err
		}
		_, records, err = wire.Read(in)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func passKeys(records []byte, f func([]change.Row) error) error {
	var keys []change.Row
	for len(records) > 0 {
		r, rest, err := change.Next(records)
		if err != nil {
			return err
		}
		_, key, _, err := r.Rows(nil)
		if err != nil {
			return err
		}
		keys = append(keys, key)
		records = rest
	}
	if len(keys) == 0 {
		return nil
	}
	return f(keys)
}

func (k *KeySet) close() {
	if k.file != nil {
		_ = k.file.Close() // as in Drain
	}
}

// subtractKeys returns the keys that are not among the others.
func subtractKeys(keys, others []change.Row) (rest []change.Row) {
	excluded := map[string]bool{}
	for _, key := range others {
		excluded[EncodeKey(key)] = true
	}
	for _, key := range keys {
		if !excluded[EncodeKey(key)] {
			rest = append(rest, key)
		}
	}
	return rest
}

// EncodeKey returns a text that only an equal key has.
func EncodeKey(key change.Row) string {
	var text []byte
	for _, v := range key {
		text = v.Append(text)
	}
	return string(text)
}

// countNulls counts the values of a key that are NULL.
func countNulls(key change.Row) (n int) {
	for _, v := range key {
		if v.State != change.Text {
			n++
		}
	}
	return n
}

func sameValues(a, b change.Row) bool {
	return slices.EqualFunc(a, b, func(x, y change.Value) bool { return x.State == y.State && bytes.Equal(x.Text, y.Text) })
}

func cloneRow(row change.Row) change.Row {
	row = slices.Clone(row)
	for i := range row {
		row[i].Text = bytes.Clone(row[i].Text)
	}
	return row
}
