package endpoint

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	loginTimeout  = 5 * time.Second
	writeTimeout  = 5 * time.Second
	maxLoginBytes = 1 << 10
	// maxQueryBytes fits the limit in satchel_private.ask, in hexadecimal.
	maxQueryBytes = 2<<20 + 1<<10
	textOID       = 25
)

var errLogin = errors.New("wrong password for the Satchel node")

// serve runs one connection to its end.
func (s *Server) serve(ctx context.Context, conn net.Conn) {
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	wire := pgproto3.NewBackend(conn, conn)
	_ = conn.SetDeadline(time.Now().Add(loginTimeout)) // a broken connection shows at the read
	c, err := s.login(wire)
	if err != nil {
		refuse(wire, pgerrcode.InvalidPassword, errLogin)
		return
	}
	_ = conn.SetDeadline(time.Time{})

	// Reading goes on while a request is handled, to notice that its caller has gone.
	queries := make(chan string, 1)
	reading.Go(func() {
		defer hangUp()
		readQueries(wire, queries)
	})
	for {
		select {
		case <-ctx.Done():
			return
		case query := <-queries:
			reply, err := s.answer(ctx, c, query)
			_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout))
			if err != nil {
				refuse(wire, pgerrcode.InvalidAuthorizationSpecification, err)
				return
			}
			if ctx.Err() != nil || sendRow(wire, reply) != nil {
				return
			}
		}
	}
}

func (s *Server) login(wire *pgproto3.Backend) (*client, error) {
	wire.SetMaxBodyLen(maxLoginBytes)
	message, err := wire.ReceiveStartupMessage()
	startup, ok := message.(*pgproto3.StartupMessage)
	if err != nil || !ok {
		return nil, errLogin
	}
	wire.Send(&pgproto3.AuthenticationCleartextPassword{})
	if err := errors.Join(wire.Flush(), wire.SetAuthType(pgproto3.AuthTypeCleartextPassword)); err != nil {
		return nil, err
	}
	message, err = wire.Receive()
	password, ok := message.(*pgproto3.PasswordMessage)
	if err != nil || !ok {
		return nil, errLogin
	}
	c := s.clientWith(password.Password)
	if c == nil {
		return nil, errLogin
	}
	wire.SetMaxBodyLen(maxQueryBytes)
	wire.Send(&pgproto3.AuthenticationOk{})
	// Only hexadecimal travels, so any encoding will do. Reporting the client's own
	// keeps dblink from sending a SET.
	wire.Send(&pgproto3.ParameterStatus{Name: "client_encoding", Value: startup.Parameters["client_encoding"]})
	wire.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	return c, wire.Flush()
}

// readQueries passes queries on. It returns at any other message, and at a query
// that arrives while another is still waiting to be handled.
func readQueries(wire *pgproto3.Backend, queries chan<- string) {
	for {
		message, err := wire.Receive()
		query, ok := message.(*pgproto3.Query)
		if err != nil || !ok {
			return
		}
		select {
		case queries <- query.String:
		default:
			return
		}
	}
}

func sendRow(wire *pgproto3.Backend, value []byte) error {
	wire.Send(&pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{
		{Name: []byte("reply"), DataTypeOID: textOID, DataTypeSize: -1, TypeModifier: -1},
	}})
	wire.Send(&pgproto3.DataRow{Values: [][]byte{value}})
	wire.Send(&pgproto3.CommandComplete{CommandTag: []byte("SELECT 1")})
	wire.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	return wire.Flush()
}

func refuse(wire *pgproto3.Backend, code string, err error) {
	wire.Send(&pgproto3.ErrorResponse{Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: code, Message: err.Error()})
	_ = wire.Flush() // the connection ends either way
}
