package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"satchel/internal/platform/memory"
)

// Kind says what a frame holds. A frame is its kind, its body's length as a
// uvarint, and its body.
type Kind byte

// The kinds of frame. All but ChunkFrame hold JSON.
const (
	ChunkFrame     Kind = 'c'
	HeartbeatFrame Kind = 'b'
	NoticeFrame    Kind = 'n'
	MessageFrame   Kind = 'm' // whichever message the conversation is at
)

// One row can be a gigabyte, and an update carries two.
const maxChunk, maxMessage = 1<<31 - 1, 64 << 20

// ErrProtocol is the answer to a frame that has no place in the conversation.
var ErrProtocol = errors.New("the peer sent something that this version cannot read")

// Append adds one frame to b.
func Append(b []byte, kind Kind, body []byte) []byte {
	return append(AppendHeader(b, kind, len(body)), body...)
}

// AppendHeader adds what precedes a body of the given size.
func AppendHeader(b []byte, kind Kind, size int) []byte {
	return binary.AppendUvarint(append(b, byte(kind)), uint64(size))
}

// Send sends a frame of JSON.
func Send[T any](w io.Writer, kind Kind, message T) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	_, err = w.Write(Append(nil, kind, body))
	return err
}

// Read receives one frame. It allocates as bytes arrive, not as the length claims.
func Read(r *bufio.Reader) (Kind, []byte, error) {
	return read(r, maxChunk, maxMessage)
}

func read(r *bufio.Reader, chunkLimit, messageLimit uint64) (Kind, []byte, error) {
	first, err := r.ReadByte()
	if err != nil {
		return 0, nil, err
	}
	kind := Kind(first)
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return 0, nil, err
	}
	if size > chunkLimit || kind != ChunkFrame && size > messageLimit {
		return 0, nil, fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, size)
	}
	body, err := readBody(r, int(size))
	return kind, body, err
}

// readBody allocates a large body only once a sixteenth of it has arrived.
func readBody(r io.Reader, size int) (_ []byte, err error) {
	var start []byte
	if size > 1<<20 {
		start, err = readBody(r, size/16)
		if err != nil {
			return nil, err
		}
	}
	body := memory.Allocate(size)
	_, err = io.ReadFull(r, body[copy(body, start):])
	return body, err
}

// Decode reads a frame's JSON.
func Decode[T any](body []byte) (message T, err error) {
	if err := json.Unmarshal(body, &message); err != nil {
		return message, fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	return message, nil
}

// Limits are what an origin takes from one replica.
type Limits interface {
	MaxMessage() int
	CheckMessage(message []byte) error
}

// ReceiveWithin reads a replica's next message.
func ReceiveWithin[T any](r *bufio.Reader, limits Limits) (message T, _ error) {
	size := uint64(limits.MaxMessage())
	kind, body, err := read(r, size, size)
	if err != nil {
		return message, err
	}
	if kind != MessageFrame {
		return message, ErrProtocol
	}
	if err := limits.CheckMessage(body); err != nil {
		return message, err
	}
	return Decode[T](body)
}

// AtMost limits only a message's size in bytes.
type AtMost int

// MaxMessage implements Limits.
func (a AtMost) MaxMessage() int { return int(a) }

// CheckMessage implements Limits.
func (AtMost) CheckMessage([]byte) error { return nil }

// Receive reads the next message. A Refusal in its place comes back as the error.
func Receive[T any](r *bufio.Reader) (message T, err error) {
	kind, body, err := Read(r)
	if err != nil {
		return message, err
	}
	if kind != MessageFrame {
		return message, outOfPlace(kind, body)
	}
	return Decode[T](body)
}

// ReceiveChunk reads the next of some chunks of bytes. It returns nil for the message that ends them.
func ReceiveChunk(r *bufio.Reader) ([]byte, error) {
	kind, body, err := Read(r)
	switch {
	case err != nil || kind == MessageFrame:
		return nil, err
	case kind != ChunkFrame || len(body) == 0:
		return nil, outOfPlace(kind, body)
	}
	return body, nil
}

func outOfPlace(kind Kind, body []byte) error {
	if kind != NoticeFrame {
		return ErrProtocol
	}
	if notice, err := Decode[Notice](body); err == nil && notice.Refusal != nil {
		return notice.Refusal
	}
	return ErrProtocol
}
