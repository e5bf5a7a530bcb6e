package capture

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"testing"

	"satchel/internal/model/change"
)

func TestGapHasTheTablesAfterTheHead(t *testing.T) {
	be := binary.BigEndian
	transaction := func(n uint64, changes ...[]byte) [][]byte {
		opening := be.AppendUint32(be.AppendUint64(be.AppendUint64([]byte{'B'}, 100*n-10), n), uint32(n))
		closing := be.AppendUint64(be.AppendUint64([]byte{'C', 0}, 100*n-10), 100*n)
		return slices.Concat([][]byte{opening}, changes, [][]byte{closing})
	}
	row := func(kind byte, table uint32) []byte { return be.AppendUint32([]byte{kind}, table) }
	description := be.AppendUint32(append(row('U', descriptions), "N\x00\x05b\x00\x00\x00\x04"...), 4)
	truncation := be.AppendUint32([]byte("T\x00\x00\x00\x01\x00"), 5)

	failure := &undecodableError{txn: change.Transaction{CommitStart: 190, Time: after(2).Time, XID: 2}, changes: 1}
	failure.start.descriptionsOID = descriptions
	g := &gap{failure: failure, head: after(1), tables: map[uint32]bool{}}
	for _, message := range slices.Concat(
		transaction(1, row('I', 3)),
		transaction(2, row('D', staff), row('I', pay), row('I', staff)),
		transaction(3, description, truncation),
	) {
		if err := g.add(message); err != nil {
			t.Fatal(err)
		}
	}
	tables := slices.Sorted(maps.Keys(g.tables))
	if !slices.Equal(tables, []uint32{staff, pay, 4, 5}) || g.culprit != pay || !g.hasHead || g.end != 300 {
		t.Errorf("got %+v", g)
	}
}

func TestMessagesThatAreCutShortAreErrors(t *testing.T) {
	for _, whole := range []string{
		"R\x00\x00\x00\x01public\x00staff\x00d\x00\x01\x01id\x00\x00\x00\x00\x17\xff\xff\xff\xff",
		"T\x00\x00\x00\x02\x00\x00\x00\x00\x01\x00\x00\x00\x02",
		"M\x01\x00\x00\x00\x00\x00\x00\x00\x01prefix\x00\x00\x00\x00\x04text",
	} {
		message := []byte(whole)
		if err := upToDate(t).decoder.message(message); err != nil {
			t.Fatalf("%q: %v", message, err)
		}
		for size := 1; size < len(message); size++ {
			if err := upToDate(t).decoder.message(message[:size]); !errors.Is(err, errMalformed) {
				t.Errorf("%q: got %v", message[:size], err)
			}
		}
	}
}
