package dbconn

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"satchel/applier/sqlgen"
)

// runHuge runs a query now, and sends its values from where they are. The driver would make several copies.
// All parameters are in binary format, which for a text is the text itself.
func (c *Conn) runHuge(ctx context.Context, q sqlgen.Query, h Handler) error {
	if err := c.Flush(ctx); err != nil {
		return err
	}
	sql := q.SQL
	var params []net.Buffers
	if q.Runner == "" {
		for _, p := range q.Params {
			params = append(params, p.ArrayPieces())
		}
	} else {
		c.ranCode = true
		sql = runAsOwner
		params = []net.Buffers{{[]byte(q.Runner)}, {[]byte(q.SQL)}, q.MatrixPieces(), binaryBool(q.Returns), binaryBool(q.AsOrigin)}
	}
	conn := c.conn.PgConn()
	if err := execute(ctx, conn, sql, params); err != nil {
		return h.finish(0, errors.Join(err, conn.Close(ctx)))
	}
	return c.readAnswer(ctx, h)
}

func binaryBool(b bool) net.Buffers {
	if b {
		return net.Buffers{{1}}
	}
	return net.Buffers{{0}}
}

func execute(ctx context.Context, conn *pgconn.PgConn, sql string, params []net.Buffers) error {
	socket := conn.Conn()
	stop := context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Now()) }) // the write reports a broken socket
	defer stop()
	frontend := conn.Frontend()
	frontend.SendParse(&pgproto3.Parse{Query: sql})
	if err := frontend.Flush(); err != nil {
		return err
	}
	if err := writeBind(socket, params); err != nil {
		return err
	}
	frontend.SendExecute(&pgproto3.Execute{})
	frontend.SendSync(&pgproto3.Sync{})
	return frontend.Flush()
}

// writeBind writes a Bind message for the unnamed portal and statement, with binary parameters and results.
func writeBind(w io.Writer, params []net.Buffers) error {
	allBinary := []byte{0, 1, 0, pgx.BinaryFormatCode}
	body := net.Buffers{{0, 0}, allBinary, binary.BigEndian.AppendUint16(nil, uint16(len(params)))}
	for _, param := range params {
		body = append(body, binary.BigEndian.AppendUint32(nil, sizeOf(param)))
		body = append(body, param...)
	}
	body = append(body, allBinary)
	message := append(net.Buffers{binary.BigEndian.AppendUint32([]byte{'B'}, 4+sizeOf(body))}, body...)
	out := bufio.NewWriterSize(w, 64<<10)
	if _, err := message.WriteTo(out); err != nil {
		return err
	}
	return out.Flush()
}

func sizeOf(pieces net.Buffers) (size uint32) {
	for _, piece := range pieces {
		size += uint32(len(piece))
	}
	return size
}

// readAnswer is readResult for a statement that the driver has not sent.
func (c *Conn) readAnswer(ctx context.Context, h Handler) error {
	conn := c.conn.PgConn()
	var count int64
	var rowErr, serverErr error
	for {
		message, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return h.finish(0, errors.Join(err, conn.Close(ctx)))
		}
		switch m := message.(type) {
		case *pgproto3.DataRow:
			if h.Row != nil && rowErr == nil {
				c.row = sqlgen.DecodeArray(m.Values[0], c.row)
				rowErr = h.Row(c.row)
			}
		case *pgproto3.CommandComplete:
			count = pgconn.NewCommandTag(string(m.CommandTag)).RowsAffected()
		case *pgproto3.ErrorResponse:
			serverErr = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.ReadyForQuery:
			if rowErr != nil {
				return rowErr
			}
			return h.finish(count, serverErr)
		}
	}
}
