package capture

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
)

const (
	// The server is asked for a reply every statusEvery. It neither reads nor writes while it goes through a transaction that
	// has nothing to send, which takes minutes for the rewrite of a large table, and would start over with each new connection.
	// So after readTimeout the connection fails only if the server does not confirm that it is still decoding.
	statusEvery = 5 * time.Second
	readTimeout = 90 * time.Second
	bufferSize  = 256 << 10
)

// walStream is a replication connection. It is read without the driver, whose cost
// per message is as much as all the rest of capture.
type walStream struct {
	conn            net.Conn // the socket, or TLS over it
	pid             uint32   // of the WAL sender
	socket          *socket
	in              *bufio.Reader
	statusRequested chan struct{} // the server wants a status now
}

// openWALStream starts at the slot's own position, even if the queue is further,
// so that the decoder can check that the queue's last commit is still there.
func openWALStream(ctx context.Context, target *pg.Target, s startPoint) (*walStream, error) {
	config, err := target.Config("capture", pg.Settings{"replication": "database", "wal_sender_timeout": "60s"})
	if err != nil {
		return nil, err
	}
	src := &walStream{statusRequested: make(chan struct{}, 1)}
	config.ConnConfig.DialFunc = dialSocket(config.ConnConfig.DialFunc, &src.socket)
	conn, err := pgconn.ConnectConfig(ctx, &config.ConnConfig.Config)
	if err != nil {
		return nil, err
	}
	if s.lacksFailover {
		err = conn.Exec(ctx, `ALTER_REPLICATION_SLOT `+s.slot+` (FAILOVER true)`).Close()
	}
	// The driver would read on past the answer, so the command is sent after the hijack.
	if err == nil {
		err = conn.SyncConn(ctx)
	}
	var raw *pgconn.HijackedConn
	if err == nil {
		raw, err = conn.Hijack()
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	command := &pgproto3.Query{String: fmt.Sprintf(
		`START_REPLICATION SLOT %s LOGICAL %s (proto_version '1', publication_names 'satchel', messages 'true')`, s.slot, pglogrepl.LSN(s.confirmed))}
	src.pid = raw.PID
	src.conn = raw.Conn
	src.in = bufio.NewReaderSize(raw.Conn, bufferSize)
	if err = src.send(command); err == nil {
		err = src.socket.detach()
	}
	if err != nil {
		return nil, errors.Join(err, raw.Conn.Close())
	}
	return src, nil
}

// allowSilence lets a read go on for as long as the WAL sender has the slot.
func (s *walStream) allowSilence(ctx context.Context, db pg.Querier) {
	s.socket.longestSilence = readTimeout
	s.socket.isServerBusy = func() bool {
		ctx, cancel := context.WithTimeout(ctx, readTimeout/3)
		defer cancel()
		isDecoding, _ := schema.IsSlotInUseBy(ctx, db, s.pid) // a server that does not answer is taken for lost
		return isDecoding
	}
}

// send writes the messages at once.
func (s *walStream) send(messages ...pgproto3.FrontendMessage) (err error) {
	var encoded []byte
	for _, message := range messages {
		if encoded, err = message.Encode(encoded); err != nil {
			return err
		}
	}
	_, err = s.conn.Write(encoded)
	return err
}

// sendStatuses confirms to the server what the queue has on disk, up to the limit. It runs apart from the
// reader, which a full queue can block, because the server hangs up on a silent client.
func (s *walStream) sendStatuses(ctx context.Context, queue Queue, limit *confirmLimit) error {
	ticker := time.NewTicker(statusEvery)
	defer ticker.Stop()
	_, raised := limit.get()
	for {
		wantReply := false
		select {
		case <-ctx.Done():
			return nil
		case <-raised: // a heartbeat has raised the limit, so there is more to confirm
		case <-s.statusRequested:
			// A server that is shutting down asks again at once, until all is confirmed.
			wake.After(ctx, 20*time.Millisecond)
			limit.noteStatusRequest()
		case <-ticker.C:
			wantReply = true
		}
		var allowed uint64
		allowed, raised = limit.get()
		durable, _ := queue.Durable()
		lsn := min(durable, allowed)
		// A connection without a flush position is no candidate for a synchronous standby. So the
		// first status moves the slot, and the second clears the flush position again.
		if s.send(standbyStatus(lsn, lsn, false), standbyStatus(lsn, 0, wantReply)) != nil {
			<-ctx.Done() // the reader fails too, and knows why
			return nil
		}
	}
}

func standbyStatus(written, flushed uint64, wantReply bool) *pgproto3.CopyData {
	status := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, field := range []uint64{written, flushed, flushed, uint64(time.Now().UnixMicro() - postgresEpoch)} {
		status = binary.BigEndian.AppendUint64(status, field)
	}
	if wantReply {
		return &pgproto3.CopyData{Data: append(status, 1)}
	}
	return &pgproto3.CopyData{Data: append(status, 0)}
}

// postgresEpoch is the year 2000 in Unix microseconds.
const postgresEpoch = 946684800 * 1e6

// read hands the stream to the decoder until it fails.
func (s *walStream) read(d *decoder) error {
	s.socket.beforeWait = d.flush
	for {
		if s.in.Buffered() < 5 {
			if err := d.flushIfOverdue(); err != nil {
				return err
			}
		}
		s.socket.burst = d.inBurst()
		header, err := s.in.Peek(5)
		if err != nil {
			return connectionLost(err)
		}
		kind := header[0]
		size := 1 + int(binary.BigEndian.Uint32(header[1:]))
		var message []byte
		if size <= bufferSize {
			if message, err = s.in.Peek(size); err == nil {
				_, err = s.in.Discard(size)
			}
		} else {
			message, err = d.builder.Reserve(size)
			if err != nil {
				return err
			}
			_, err = io.ReadFull(s.in, message)
		}
		if err != nil || size < 5 {
			return connectionLost(err)
		}
		if err := s.handle(d, kind, message[5:]); err != nil {
			return err
		}
	}
}

func connectionLost(err error) error {
	return fmt.Errorf("the replication connection ended: %w", errors.Join(pgconn.ErrConnClosed, err))
}

// handle dispatches one message of PostgreSQL's protocol: CopyData ('d'), ErrorResponse ('E'), or the
// CopyDone ('c') and CommandComplete ('C') that end the stream.
func (s *walStream) handle(d *decoder, kind byte, body []byte) error {
	const xLogHeader = 25
	switch {
	case kind == 'd' && len(body) > xLogHeader && body[0] == pglogrepl.XLogDataByteID:
		return d.message(body[xLogHeader:])
	case kind == 'd' && len(body) > 0 && body[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(body[1:])
		if err != nil {
			return err
		}
		if keepalive.ReplyRequested {
			wake.Nudge(s.statusRequested)
		}
		return d.keepalive(uint64(keepalive.ServerWALEnd))
	case kind == 'E':
		var response pgproto3.ErrorResponse
		if err := response.Decode(body); err != nil {
			return err
		}
		return pgconn.ErrorResponseToPgError(&response)
	case kind == 'c', kind == 'C':
		return connectionLost(errors.New("the server is shutting down"))
	}
	return nil
}
