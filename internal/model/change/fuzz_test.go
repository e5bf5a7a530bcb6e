package change

import (
	"encoding/binary"
	"hash/crc32"
	"testing"
)

// FuzzChunk mends each input's checksum, so that the fuzzer reaches what lies behind it.
func FuzzChunk(f *testing.F) {
	chunks, _ := build(f, 1, 8)
	for _, c := range chunks {
		encoded := c.Append(nil)
		f.Add(encoded[:len(encoded)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		c, err := ParseChunk(binary.BigEndian.AppendUint32(input[:len(input):len(input)], crc32.Checksum(input, castagnoli)))
		if err != nil {
			return
		}
		records, err := c.Records()
		if len(c.Tables) > len(input) || cap(records) > max(maxCompressed, 2*len(input)+64) {
			t.Fatalf("%d bytes became %d tables and %d bytes", len(input), len(c.Tables), cap(records))
		} else if err == nil {
			readAll(t, records)
		}
	})
}

func FuzzRecords(f *testing.F) {
	f.Add(AppendCommit(insert([]byte("text")).Append(AppendTable(AppendBegin(nil, Transaction{1, 2, 3}), 4, 5)), Transaction{}, 6))
	f.Add([]byte{'U', 4, 0xff, 0xff, 0xff, 0x7f})
	f.Fuzz(readAll)
}

func readAll(t *testing.T, records []byte) {
	for len(records) > 0 {
		r, rest, err := Next(records)
		if err != nil {
			return
		}
		if len(rest) >= len(records) {
			t.Fatal("no progress")
		}
		records = rest
		_, _ = r.Begin()
		_, _ = r.Commit(1, Transaction{})
		_, _, _ = r.Table()
		if old, row, _, _ := r.Rows(nil); len(old) > maxColumns || len(row) > maxColumns {
			t.Fatalf("rows of %d and %d values", len(old), len(row))
		}
	}
}
