package wiretap

import (
	"bytes"
	"compress/gzip"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"satchel/internal/platform/peer"
)

// Text is something that the watched node has received.
type Text struct {
	// Layers names what was undone to get it, from the outside in, such as "http base64 gzip".
	Layers string
	Data   []byte
}

// Received returns all that was recorded, at each stage of its decoding.
func (t *Tap) Received() (texts []Text, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.recordings {
		messages, err := t.messages(r)
		if err != nil {
			return nil, fmt.Errorf("a recording of %s: %w", r.protocol, err)
		}
		for _, message := range messages {
			texts = append(texts, unpack(message)...)
		}
	}
	return texts, nil
}

func (t *Tap) messages(r *recording) ([]Text, error) {
	switch peer.Protocol(r.protocol) {
	case datagram:
		plain, err := t.decrypt(r.data, nil)
		return []Text{{"gossip", plain}}, err
	case peer.Gossip:
		return t.gossipMessages(r.data)
	case linkProtocol:
		return t.linkMessages(r.data)
	case peer.Raft:
		return []Text{{"raft", r.data}}, nil
	default:
		return httpMessages(r.data)
	}
}

// decrypt undoes memberlist's encryption, which follows a version byte.
func (t *Tap) decrypt(message, header []byte) ([]byte, error) {
	block, err := aes.NewCipher(t.gossipKey)
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	return gcm.Open(nil, nil, message[1:], header)
}

// gossipMessages reads a stream of memberlist's, in which each message follows a type byte and its length.
func (t *Tap) gossipMessages(data []byte) (texts []Text, _ error) {
	const headerSize = 5
	for len(data) > headerSize {
		end := headerSize + int(binary.BigEndian.Uint32(data[1:]))
		if end > len(data) {
			break // the rest is still on its way
		}
		plain, err := t.decrypt(data[headerSize:end], data[:headerSize])
		if err != nil {
			return nil, err
		}
		texts = append(texts, Text{"gossip", plain})
		data = data[end:]
	}
	return texts, nil
}

// linkMessages returns a link's lines, and the gossip in them.
func (t *Tap) linkMessages(data []byte) ([]Text, error) {
	texts := []Text{{"link", data}}
	for line := range bytes.Lines(data) {
		var message struct{ Datagram []byte }
		if json.Unmarshal(line, &message) != nil || message.Datagram == nil {
			continue // the last line may be incomplete
		}
		plain, err := t.decrypt(message.Datagram, nil)
		if err != nil {
			return nil, err
		}
		texts = append(texts, Text{"gossip", plain})
	}
	return texts, nil
}

// httpMessages returns the headers and the body of each request or answer on a connection.
func httpMessages(data []byte) (texts []Text, _ error) {
	in := bytes.NewReader(bytes.TrimPrefix(data, []byte(http2.ClientPreface)))
	framer := http2.NewFramer(io.Discard, in)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	bodies := map[uint32][]byte{}
	for in.Len() > 0 {
		frame, err := framer.ReadFrame()
		if err != nil && in.Len() > 0 {
			return nil, err
		}
		switch f := frame.(type) {
		case *http2.DataFrame:
			bodies[f.StreamID] = append(bodies[f.StreamID], f.Data()...)
		case *http2.MetaHeadersFrame:
			texts = append(texts, Text{"headers", fmt.Append(nil, f.Fields)})
		}
	}
	for _, body := range bodies {
		texts = append(texts, Text{"http", body})
	}
	return texts, nil
}

var base64String = regexp.MustCompile(`"[A-Za-z0-9+/]{8,}={0,2}"`)

// unpack returns a text and all that is packed in it. It finds that by how it looks, and knows none of Satchel's formats.
func unpack(text Text) []Text {
	texts := []Text{text}
	add := func(layer string, data []byte) {
		if len(data) > 0 {
			texts = append(texts, unpack(Text{text.Layers + " " + layer, data})...)
		}
	}
	for _, quoted := range base64String.FindAll(text.Data, -1) {
		data, _ := base64.StdEncoding.DecodeString(strings.Trim(string(quoted), `"`)) // most are only words
		add("base64", data)
	}
	for _, rest := range suffixesFrom(text.Data, "\x1f\x8b\x08") {
		add("gzip", gunzip(rest))
	}
	for _, rest := range suffixesFrom(text.Data, "\x28\xb5\x2f\xfd") {
		add("zstd", unzstd(rest))
	}
	return texts
}

func suffixesFrom(data []byte, magic string) (suffixes [][]byte) {
	for {
		i := bytes.Index(data, []byte(magic))
		if i < 0 {
			return suffixes
		}
		suffixes = append(suffixes, data[i:])
		data = data[i+1:]
	}
}

// gunzip and unzstd return what comes before the first error, as other bytes follow the compressed ones.
func gunzip(data []byte) []byte {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil
	}
	plain, _ := io.ReadAll(r)
	return plain
}

func unzstd(data []byte) []byte {
	r, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil
	}
	defer r.Close()
	plain, _ := io.ReadAll(r)
	return plain
}
