package endpoint

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A query is, in hexadecimal, the signature of a request and then that request as
// JSON. A reply is the same, but its signature also covers the request's, so it
// answers no other request.

type request struct {
	Verb      string          `json:"verb"`
	Arguments json.RawMessage `json:"arguments"`
	Identity  string          `json:"identity"`
	Seconds   float64         `json:"seconds"`
}

type reply struct {
	Text  string `json:"text"`
	Error *Error `json:"error,omitempty"`
}

const longestTimeout = 10 * 365 * 24 * time.Hour

var errUnsigned = errors.New("only Satchel's own functions may ask the node")

// answer fails only for a query that does not come from satchel_private.ask.
func (s *Server) answer(ctx context.Context, c *client, query string) ([]byte, error) {
	raw, err := hex.DecodeString(query)
	if err != nil || len(raw) < sha256.Size {
		return nil, errUnsigned
	}
	signature := raw[:sha256.Size]
	body := raw[sha256.Size:]
	key := c.secrets.Load() // the login has shown that there are some
	var req request
	if !hmac.Equal(signature, key.sign(body)) || json.Unmarshal(body, &req) != nil {
		return nil, errUnsigned
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(min(req.Seconds, longestTimeout.Seconds())*float64(time.Second)))
	defer cancel()
	var res reply
	res.Text, err = s.dispatch(ctx, c, req)
	if err != nil {
		res = reply{Error: toSQLError(ctx, err)}
	}
	if body, err = json.Marshal(res); err != nil {
		return nil, err
	}
	replySignature := key.sign(slices.Concat(signature, body))
	return hex.AppendEncode(nil, slices.Concat(replySignature, body)), nil
}

func (s *Server) dispatch(ctx context.Context, c *client, req request) (string, error) {
	host, err := s.host(c.name)
	if err != nil {
		return "", err
	}
	if err := c.checkIdentity(ctx, identity{host, req.Identity}); err != nil {
		return "", err
	}
	s.mu.RLock()
	handle := s.handlers[req.Verb]
	s.mu.RUnlock()
	if handle == nil {
		return "", fmt.Errorf("the Satchel node does not answer %q; it is still starting, or runs another version", req.Verb)
	}
	return handle(ctx, c.name, req.Arguments)
}

// checkIdentity refuses a server that runs on a copy of the real one's files, and so has the same secrets.
func (c *client) checkIdentity(ctx context.Context, claimed identity) error {
	if known := c.identity.Load(); known != nil && *known == claimed {
		return nil
	}
	actual := identity{host: claimed.host}
	if err := c.db.QueryRow(ctx, `SELECT satchel_private.identity()`).Scan(&actual.text); err != nil {
		return fmt.Errorf("the Satchel node cannot reach its database %s: %w", c.name, err)
	}
	c.identity.Store(&actual)
	if actual != claimed {
		return &Error{Code: CodeUnavailable,
			Message: fmt.Sprintf("this database is a copy of %s, and no Satchel node serves it", c.name),
			Hint:    "If its server is a former primary, connect to the present one. Otherwise list it under [databases] in a node's file, with a name of its own."}
	}
	return nil
}

func toSQLError(ctx context.Context, err error) *Error {
	e := Error{Code: CodeUnavailable, Message: err.Error()}
	if own, ok := errors.AsType[*Error](err); ok {
		e = *own
	} else if ctx.Err() != nil {
		e.Code = CodeTimeout
	}
	for _, text := range []*string{&e.Message, &e.Detail, &e.Hint} {
		*text = strings.ReplaceAll(*text, "\x00", "") // PostgreSQL's text cannot hold it
	}
	return &e
}
