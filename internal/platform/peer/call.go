package peer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

const maxMessageBytes = 64 << 20

func errTooLarge(limit int) error {
	return fmt.Errorf("the message is larger than the limit of %d MiB", limit>>20)
}

// MaxMessage is the size in bytes of the largest message that is taken from the caller.
func (c Caller) MaxMessage() int {
	if c.Guest != nil {
		return MaxGuestMessage
	}
	return maxMessageBytes
}

// Serve answers Call at a path.
func Serve[Req, Res any](p *Port, path string, f func(context.Context, Req) (Res, error)) {
	p.Handle(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, err := decode[Req](r.Body, CallerOf(r.Context()).MaxMessage())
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
	result, err := decode[Res](reply, maxMessageBytes)
	if err != nil {
		return none, fmt.Errorf("answer from %s to %s: %w", target.Address(), path, err)
	}
	return result, nil
}

func decode[T any](r io.Reader, limit int) (T, error) {
	var value T
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return value, err
	}
	if len(data) > limit {
		return value, errTooLarge(limit)
	}
	err = json.Unmarshal(data, &value)
	return value, err
}
