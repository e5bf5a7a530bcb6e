package endpoint

import (
	"context"
	"encoding/hex"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
)

func offlineServer(t testing.TB) *Server {
	c := &client{name: "hr"}
	c.secrets.Store(&secrets{innerKey: "inner", outerKey: "outer", password: "password"})
	c.identity.Store(&identity{text: "hr"})
	s := &Server{clients: map[string]*client{c.name: c}, handlers: map[string]handler{}}
	Handle(s, "guarded", func(context.Context, string, struct{}) (string, error) {
		t.Error("a request without the right signature was handled")
		return "", nil
	})
	return s
}

// No bytes, before or after the password, may crash or hang a session, or reach a handler.
func FuzzSession(f *testing.F) {
	encode := func(messages ...pgproto3.FrontendMessage) (data []byte) {
		for _, m := range messages {
			data, _ = m.Encode(data)
		}
		return data
	}
	startup := &pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersionNumber, Parameters: map[string]string{"user": "satchel"}}
	login := encode(startup, &pgproto3.PasswordMessage{Password: "password"})
	otherKey := secrets{innerKey: "inner", outerKey: "other"}
	body := []byte(`{"verb":"guarded","arguments":{},"identity":"hr","seconds":1}`)
	query := &pgproto3.Query{String: hex.EncodeToString(slices.Concat(otherKey.sign(body), body))}
	for _, seed := range [][]byte{
		nil, login, encode(&pgproto3.SSLRequest{}), encode(startup, query), encode(query), encode(query, query, query),
		encode(&pgproto3.Parse{Query: "SELECT 1"}, &pgproto3.Bind{Parameters: [][]byte{{1}}}, &pgproto3.Sync{}),
		encode(&pgproto3.FunctionCall{Arguments: [][]byte{{1}}}), []byte("Q\x7f\xff\xff\xff"), []byte("GET / HTTP/1.1\r\n\r\n"),
	} {
		f.Add(false, seed)
		f.Add(true, seed)
	}
	f.Fuzz(func(t *testing.T, loggedIn bool, data []byte) {
		if loggedIn {
			data = slices.Concat(login, data)
		}
		s := offlineServer(t)
		near, far := net.Pipe()
		var peer sync.WaitGroup
		peer.Go(func() { _, _ = io.Copy(io.Discard, far) })
		peer.Go(func() {
			_, _ = far.Write(data)
			_ = far.Close()
		})
		s.serve(t.Context(), near)
		peer.Wait()
	})
}
