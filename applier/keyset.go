package applier

import (
	"bufio"
	"errors"
	"io"
	"os"

	"satchel/internal/model/change"
	"satchel/internal/model/wire"
	"satchel/internal/platform/disk"
)

// keysInMemory bounds a keySet's memory, and the keys that one statement gets.
const keysInMemory = 20_000

// keySet collects keys, on disk if they are many. A key may come back more than once.
type keySet struct {
	scratch string
	recent  map[string]struct{}
	file    *os.File
	buf     []byte
}

// add copies the key.
func (k *keySet) add(key change.Row) error {
	k.buf = change.AppendWidth(k.buf[:0], len(key))
	for _, v := range key {
		k.buf = v.Append(k.buf)
	}
	if k.recent == nil {
		k.recent = map[string]struct{}{}
	}
	if k.recent[string(k.buf)] = struct{}{}; len(k.recent) < keysInMemory {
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

func (k *keySet) takeRecent() (records []byte) {
	for key := range k.recent {
		records = change.Record{Kind: change.Insert, Body: []byte(key)}.Append(records)
	}
	k.recent = nil
	return records
}

// drain empties the set into f, in groups. The set may be added to meanwhile.
func (k *keySet) drain(f func(keys []change.Row) error) error {
	records, file := k.takeRecent(), k.file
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
		if _, records, err = wire.Read(in); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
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
		keys, records = append(keys, key), rest
	}
	if len(keys) == 0 {
		return nil
	}
	return f(keys)
}

func (k *keySet) close() {
	if k.file != nil {
		_ = k.file.Close() // as in drain
	}
}

// subtractKeys returns the keys that are not among the others.
func subtractKeys(keys, others []change.Row) (rest []change.Row) {
	excluded := map[string]bool{}
	for _, key := range others {
		excluded[encodeKey(key)] = true
	}
	for _, key := range keys {
		if !excluded[encodeKey(key)] {
			rest = append(rest, key)
		}
	}
	return rest
}

// encodeKey returns a text that only an equal key has.
func encodeKey(key change.Row) string {
	var text []byte
	for _, v := range key {
		text = v.Append(text)
	}
	return string(text)
}
