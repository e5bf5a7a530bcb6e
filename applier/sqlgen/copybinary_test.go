package sqlgen

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/testbed/records"
)

func TestBinaryRow(t *testing.T) {
	columns := []table.Column{{Place: 2, TypeOID: pgtype.Int2OID}, {Place: 0, TypeOID: pgtype.NumericOID}, {Place: 1, TypeOID: pgtype.TextOID}}
	const want = "\x00\x03" + "\x00\x00\x00\x02\xff\xfe" +
		"\x00\x00\x00\x0e" + "\x00\x03\x00\x01\x40\x00\x00\x02" + "\x00\x01\x00\x02\x13\x88" + "\xff\xff\xff\xff"
	got, ok := AppendBinaryRows(nil, columns, []change.Row{records.Row("-10002.50", records.Null, "-2")})
	if !ok || string(got) != want {
		t.Errorf("got %q, %t\nwant %q", got, ok, want)
	}
}

func TestUnusualValuesAreLeftToTheServer(t *testing.T) {
	for oid, texts := range map[uint32][]string{
		pgtype.IntervalOID:    {"1 day"},
		pgtype.TextOID:        {strings.Repeat("x", copyPiece+1)},
		pgtype.BoolOID:        {"true"},
		pgtype.Int2OID:        {"32768", "1.0"},
		pgtype.Float8OID:      {"NaN", "1e999"},
		pgtype.NumericOID:     {"NaN", "-Infinity", "1e5", "1.2.3", "-", strings.Repeat("9", 2000)},
		pgtype.UUIDOID:        {"a0eebc99", "{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"},
		pgtype.DateOID:        {"infinity", "0044-03-15 BC", "12000-01-01"},
		pgtype.TimestampOID:   {"-infinity", "0044-03-15 12:00:00 BC", "2020-01-01 00:00:00+00"},
		pgtype.TimestamptzOID: {"2020-01-01 00:00:00+01", "2020-01-01 00:00:00", "0044-03-15 12:00:00+00 BC"},
	} {
		for _, text := range texts {
			if _, ok := AppendBinaryRows(nil, []table.Column{{TypeOID: oid}}, []change.Row{records.Row(text)}); ok {
				t.Errorf("%.50q was converted to the type %d", text, oid)
			}
		}
	}
}
