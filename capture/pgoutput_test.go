package capture

import (
	"encoding/binary"
	"slices"
)

// These functions build what PostgreSQL sends, in version 1 of pgoutput's protocol.

// The values of a tuple that are not text.
const (
	null      = "<null>"
	unchanged = "<unchanged>"
)

func uint16Bytes(n int) []byte    { return binary.BigEndian.AppendUint16(nil, uint16(n)) }
func uint32Bytes(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
func uint64Bytes(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
func cString(s string) []byte     { return append([]byte(s), 0) }

// Transaction n has the ID n. Its commit record lies from LSN 100n-10 to 100n, and
// was written n microseconds into the year 2000.
func beginMessage(n uint64) []byte {
	return slices.Concat([]byte{'B'}, uint64Bytes(100*n-10), uint64Bytes(n), uint32Bytes(uint32(n)))
}

func commitMessage(n uint64) []byte {
	return slices.Concat([]byte{'C', 0}, uint64Bytes(100*n-10), uint64Bytes(100*n), uint64Bytes(n))
}

// relationMessage describes a table of text columns, of which the first is the key.
func relationMessage(oid uint32, columns ...string) []byte {
	const textOID = 25
	m := slices.Concat([]byte{'R'}, uint32Bytes(oid), cString("public"), cString("t"), []byte{'d'}, uint16Bytes(len(columns)))
	for i, name := range columns {
		flags := byte(0)
		if i == 0 {
			flags = 1
		}
		m = slices.Concat(m, []byte{flags}, cString(name), uint32Bytes(textOID), uint32Bytes(0))
	}
	return m
}

// tuple is a new row ('N'), an old key ('K') or an old row ('O').
func tuple(kind byte, values ...string) []byte {
	m := append([]byte{kind}, uint16Bytes(len(values))...)
	for _, value := range values {
		switch value {
		case null:
			m = append(m, 'n')
		case unchanged:
			m = append(m, 'u')
		default:
			m = slices.Concat(m, []byte{'t'}, uint32Bytes(uint32(len(value))), []byte(value))
		}
	}
	return m
}

func insertMessage(oid uint32, values ...string) []byte {
	return slices.Concat([]byte{'I'}, uint32Bytes(oid), tuple('N', values...))
}

func updateMessage(oid uint32, tuples ...[]byte) []byte {
	return slices.Concat([]byte{'U'}, uint32Bytes(oid), slices.Concat(tuples...))
}

func deleteMessage(oid uint32, old []byte) []byte {
	return slices.Concat([]byte{'D'}, uint32Bytes(oid), old)
}

func truncateMessage(oids ...uint32) []byte {
	m := slices.Concat([]byte{'T'}, uint32Bytes(uint32(len(oids))), []byte{0})
	for _, oid := range oids {
		m = append(m, uint32Bytes(oid)...)
	}
	return m
}

func emittedMessage(transactional bool, prefix, content string) []byte {
	flags := byte(0)
	if transactional {
		flags = 1
	}
	return slices.Concat([]byte{'M', flags}, uint64Bytes(0), cString(prefix), uint32Bytes(uint32(len(content))), []byte(content))
}

// frame is one message of the frontend/backend protocol.
func frame(kind byte, body []byte) []byte {
	return slices.Concat([]byte{kind}, uint32Bytes(uint32(4+len(body))), body)
}

// xLogData wraps each pgoutput message as the replication protocol does.
func xLogData(messages ...[]byte) (frames []byte) {
	for _, m := range messages {
		frames = append(frames, frame('d', slices.Concat([]byte{'w'}, make([]byte, 24), m))...)
	}
	return frames
}

// transaction is all of transaction n.
func transaction(n uint64, messages ...[]byte) []byte {
	return slices.Concat(xLogData(beginMessage(n)), xLogData(messages...), xLogData(commitMessage(n)))
}

func keepalive(lsn uint64, wantsReply bool) []byte {
	reply := byte(0)
	if wantsReply {
		reply = 1
	}
	return frame('d', slices.Concat([]byte{'k'}, uint64Bytes(lsn), uint64Bytes(0), []byte{reply}))
}
