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

var errTooLarge = fmt.Errorf("the message is larger than the limit of %d MiB", maxMessageBytes>>20)

// Serve answers Call at a path.
func Serve[Req, Res any](p *Port, path string, f func(context.Context, Req) (Res, error)) {
	p.Handle(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, err := decode[Req](r.Body, maxMessageBytes)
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

// Call asks the node at address and waits for its answer, or until ctx ends.
// The handler's error comes back as its text.
func Call[Req, Res any](ctx context.Context, p *Port, address, path string, req Req) (Res, error) {
	var none Res
	request, err := json.Marshal(req)
	if err == nil && len(request) > maxMessageBytes {
		err = errTooLarge
	}
	if err != nil {
		return none, fmt.Errorf("request to %s: %w", path, err)
	}
	reply, err := p.post(ctx, address, path, bytes.NewReader(request))
	if err != nil {
		return none, err
	}
	defer func() { _ = reply.Close() }()
	result, err := decode[Res](reply, maxMessageBytes)
	if err != nil {
		return none, fmt.Errorf("answer from %s to %s: %w", address, path, err)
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
		return value, errTooLarge
	}
	err = json.Unmarshal(data, &value)
	return value, err
}
