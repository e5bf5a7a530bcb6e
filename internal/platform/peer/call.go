package peer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

const maxMessageBytes = 64 << 20

func errTooLarge(limit int) error {
	return fmt.Errorf("the message is larger than the limit of %d MiB", limit>>20)
}

// A guest's message is bounded in values too, as two bytes of JSON can stand for a large struct. One that opens a
// request is bounded in time, or many unfinished ones would pile up.
const (
	maxGuestValues      = 250_000
	guestMessageTimeout = time.Minute
)

// MaxMessage is the size in bytes of the largest message that is taken from the caller.
func (c Caller) MaxMessage() int {
	if c.Guest != nil {
		return maxGuestMessage
	}
	return maxMessageBytes
}

// CheckMessage refuses JSON that must not be decoded. It counts the values by their commas.
func (c Caller) CheckMessage(message []byte) error {
	if len(message) > c.MaxMessage() {
		return errTooLarge(c.MaxMessage())
	}
	if c.Guest != nil && bytes.Count(message, []byte(",")) > maxGuestValues {
		return fmt.Errorf("a guest's message may have %d values", maxGuestValues)
	}
	return nil
}

// Serve answers Call at a path.
func Serve[Req, Res any](p *Port, path string, f func(context.Context, Req) (Res, error)) {
	p.Handle(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, err := decode[Req](r.Body, CallerOf(r.Context()))
		if err != nil {
			http.Error(w, "bad request to "+path+": "+err.Error(), http.StatusBadRequest)
			return
		}
		result, err := f(r.Context(), request)
		var reply []byte
		if err == nil {
			reply, err = json.Marshal(result)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(reply) // the caller sees a cut for itself
	}))
}

// Call asks a member and waits for its answer, or until ctx ends.
// The handler's error comes back as its text.
func Call[Req, Res any](ctx context.Context, p *Port, target Run, path string, req Req) (Res, error) {
	var none Res
	request, err := json.Marshal(req)
	if err == nil && len(request) > maxMessageBytes {
		err = errTooLarge(maxMessageBytes)
	}
	if err != nil {
		return none, fmt.Errorf("request to %s: %w", path, err)
	}
	reply, err := p.post(ctx, target, path, bytes.NewReader(request))
	if err != nil {
		return none, err
	}
	defer func() { _ = reply.Close() }()
	result, err := decode[Res](reply, Caller{})
	if err != nil {
		return none, fmt.Errorf("answer from %s to %s: %w", target.Address(), path, err)
	}
	return result, nil
}

func decode[T any](r io.Reader, from Caller) (T, error) {
	var value T
	data, err := io.ReadAll(io.LimitReader(r, int64(from.MaxMessage())+1))
	if err != nil {
		return value, err
	}
	if err := from.CheckMessage(data); err != nil {
		return value, err
	}
	err = json.Unmarshal(data, &value)
	return value, err
}
