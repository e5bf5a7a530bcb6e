package sqlgen

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"satchel/applier/table"
	"satchel/internal/model/change"
)

// A COPY takes a quarter less of the server's time if the node has parsed the values. A conversion accepts only
// the usual text of its type, as the origin prints it. The server is left to read any other.

// conversion appends the binary form of a value, or reports false.
type conversion func(b, text []byte) (_ []byte, ok bool)

var conversions = map[uint32]conversion{
	pgtype.TextOID:        appendText,
	pgtype.VarcharOID:     appendText,
	pgtype.BPCharOID:      appendText,
	pgtype.JSONOID:        appendText,
	pgtype.JSONBOID:       appendJSONB,
	pgtype.BoolOID:        appendBool,
	pgtype.Int2OID:        integerOf(16),
	pgtype.Int4OID:        integerOf(32),
	pgtype.Int8OID:        integerOf(64),
	pgtype.Float8OID:      appendFloat8,
	pgtype.NumericOID:     appendNumeric,
	pgtype.UUIDOID:        appendUUID,
	pgtype.DateOID:        appendDate,
	pgtype.TimestampOID:   timestampOf(""),
	pgtype.TimestamptzOID: timestampOf("+00"),
}

// AppendBinaryRows adds rows in COPY's binary format. It reports false if one of them must be sent as text,
// as a long value must to spare memory.
func AppendBinaryRows(b []byte, columns []table.Column, rows []change.Row) (_ []byte, ok bool) {
	byColumn := make([]conversion, len(columns))
	for i, c := range columns {
		if byColumn[i] = conversions[c.TypeOID]; byColumn[i] == nil {
			return b, false
		}
	}
	for _, row := range rows {
		b = binary.BigEndian.AppendUint16(b, uint16(len(columns)))
		for i, convert := range byColumn {
			v := row[columns[i].Place]
			b = appendInts(b, nullLength)
			if v.State != change.Text {
				continue
			}
			if len(v.Text) > copyPiece {
				return b, false
			}
			start := len(b)
			if b, ok = convert(b, v.Text); !ok {
				return b, false
			}
			binary.BigEndian.PutUint32(b[start-4:], uint32(len(b)-start))
		}
	}
	return b, true
}

func appendText(b, text []byte) ([]byte, bool) { return append(b, text...), true }

func appendJSONB(b, text []byte) ([]byte, bool) {
	const version = 1
	return appendText(append(b, version), text)
}

func appendBool(b, text []byte) ([]byte, bool) {
	if string(text) == "t" {
		return append(b, 1), true
	}
	return append(b, 0), string(text) == "f"
}

func integerOf(bits int) conversion {
	return func(b, text []byte) ([]byte, bool) {
		n, err := strconv.ParseInt(string(text), 10, bits)
		var full [8]byte
		binary.BigEndian.PutUint64(full[:], uint64(n))
		return append(b, full[8-bits/8:]...), err == nil
	}
}

func appendFloat8(b, text []byte) ([]byte, bool) {
	f, err := strconv.ParseFloat(string(text), 64)
	return binary.BigEndian.AppendUint64(b, math.Float64bits(f)), err == nil && !math.IsNaN(f)
}

func appendUUID(b, text []byte) ([]byte, bool) {
	grown, err := hex.AppendDecode(b, bytes.ReplaceAll(text, []byte("-"), nil))
	return grown, err == nil && len(grown) == len(b)+16
}

// PostgreSQL counts days and microseconds from the year 2000.
var postgresEpoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

func appendDate(b, text []byte) ([]byte, bool) {
	const day = 24 * 60 * 60
	t, err := time.Parse(time.DateOnly, string(text))
	return appendInts(b, int((t.Unix()-postgresEpoch.Unix())/day)), err == nil
}

func timestampOf(zone string) conversion {
	return func(b, text []byte) ([]byte, bool) {
		text, hasZone := bytes.CutSuffix(text, []byte(zone))
		t, err := time.Parse(time.DateTime, string(text))
		return binary.BigEndian.AppendUint64(b, uint64(t.UnixMicro()-postgresEpoch.UnixMicro())), hasZone && err == nil
	}
}

// appendNumeric writes a count of digits in base 10,000, the power of the first, the sign, the number of decimal
// places, and then those digits. The server drops zeros at either end.
func appendNumeric(b, text []byte) ([]byte, bool) {
	const width, negative, longest = 4, 0x4000, 1000
	unsigned, isNegative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(unsigned, []byte("."))
	if len(whole) == 0 || len(text) > longest {
		return b, false
	}
	before := (len(whole) + width - 1) / width
	after := (len(fraction) + width - 1) / width
	sign := 0
	if isNegative {
		sign = negative
	}
	for _, field := range []int{before + after, before - 1, sign, len(fraction)} {
		b = binary.BigEndian.AppendUint16(b, uint16(field))
	}
	var digit uint16
	// Places count from the decimal point, and those beyond the text are zero.
	for place := -before * width; place < after*width; place++ {
		char := byte('0')
		if place < 0 && len(whole)+place >= 0 {
			char = whole[len(whole)+place]
		} else if place >= 0 && place < len(fraction) {
			char = fraction[place]
		}
		if char < '0' || char > '9' {
			return b, false
		}
		digit = 10*digit + uint16(char-'0')
		if (place+1)%width == 0 {
			b = binary.BigEndian.AppendUint16(b, digit)
			digit = 0
		}
	}
	return b, true
}
