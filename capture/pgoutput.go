package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"

	"satchel/internal/model/change"
)

var errMalformed = errors.New("cannot read a message from PostgreSQL")

// parseMessage calls pglogrepl, which panics at a message that is cut short.
func parseMessage(m []byte) (parsed pglogrepl.Message, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errMalformed, cause)
		}
	}()
	parsed, err = pglogrepl.Parse(slices.Clip(m))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	return parsed, nil
}

func parseBegin(body []byte) (change.Transaction, error) {
	if len(body) < 20 {
		return change.Transaction{}, errMalformed
	}
	return change.Transaction{
		CommitStart: binary.BigEndian.Uint64(body),
		Time:        int64(binary.BigEndian.Uint64(body[8:])) + postgresEpoch,
		XID:         binary.BigEndian.Uint32(body[16:]),
	}, nil
}

// parseCommit returns where the commit record ends.
func parseCommit(body []byte) (uint64, error) {
	if len(body) < 17 {
		return 0, errMalformed
	}
	return binary.BigEndian.Uint64(body[9:]), nil
}

// appendTuple converts the pgoutput TupleData at the start of in to a record's row, and appends that to
// out.
func appendTuple(out, in []byte) (grown, rest []byte, err error) {
	if len(in) < 2 {
		return nil, nil, errMalformed
	}
	width := int(binary.BigEndian.Uint16(in))
	out = change.AppendWidth(out, width)
	in = in[2:]
	for range width {
		var value change.Value
		switch {
		case len(in) >= 1 && in[0] == pglogrepl.TupleDataTypeNull:
			in = in[1:]
		case len(in) >= 1 && in[0] == pglogrepl.TupleDataTypeToast:
			value.State = change.Unchanged
			in = in[1:]
		case len(in) >= 5 && in[0] == pglogrepl.TupleDataTypeText && int(binary.BigEndian.Uint32(in[1:])) <= len(in)-5:
			end := 5 + int(binary.BigEndian.Uint32(in[1:]))
			value = change.Value{State: change.Text, Text: in[5:end]}
			in = in[end:]
		default:
			return nil, nil, errMalformed
		}
		out = value.Append(out)
	}
	return out, in, nil
}
