// Package receive owns what arrives from an origin: the stream's chunks, which wait in an
// inbox until they are applied, and copies, which wait in files.
package receive

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/peer"
)

// Source is the origin's side of one stream; see package wire for the messages.
// An error is a *wire.Refusal, from the origin or for a failure to reach it.
type Source interface {
	// Subscribe opens the stream. Its first frame is a Notice.
	Subscribe(ctx context.Context, sub wire.Subscription) (*Conn, error)
	// Copy starts a copy or asks after it. The answer has its manifest, or else its progress.
	Copy(ctx context.Context, request wire.CopyRequest) (wire.CopyState, error)
	// Spool returns the rest of a finished copy's bytes.
	Spool(ctx context.Context, request wire.SpoolRequest) (io.ReadCloser, error)
	// Sums answers a question about a copy's table or a scan.
	Sums(ctx context.Context, request wire.SumsRequest) (ranges.Sums, error)
	// Patch returns a connection on which the rest of a patch arrives, for wire.ReceiveChunk.
	Patch(ctx context.Context, request wire.PatchRequest) (*Conn, error)
	// Scan has the origin read some more of a table.
	Scan(ctx context.Context, request wire.ScanRequest) (wire.ScanState, error)
	// Barrier has the origin audit its catalog, and returns a position after all of its commits so far.
	Barrier(ctx context.Context, from wire.Subscription) (wire.Barrier, error)
	// Compare has the origin take a snapshot, at the returned barrier. The connection then answers questions about it.
	Compare(ctx context.Context, request wire.CompareRequest) (*Conn, wire.Barrier, error)
	// Moved returns a channel that is closed when the origin may have come back or moved.
	Moved() <-chan struct{}
}

// Conn is one full-duplex request to an origin.
type Conn struct {
	*bufio.Reader
	out io.WriteCloser
	in  io.Closer
}

// NewConn joins the two directions of a request.
func NewConn(in io.ReadCloser, out io.WriteCloser) *Conn {
	return &Conn{Reader: bufio.NewReaderSize(in, 1024), out: out, in: in}
}

func (c *Conn) Write(p []byte) (int, error) { return c.out.Write(p) }

// Close ends both directions.
func (c *Conn) Close() error { return errors.Join(c.out.Close(), c.in.Close()) }

// Peer is a Source that is reached through the node's peer port.
type Peer struct {
	Origin string
	Port   *peer.Port
	// Host returns the node beside a database.
	Host func(database string) (peer.Run, error)
	// HostsChanged returns a channel that is closed when Host may answer otherwise.
	HostsChanged func() <-chan struct{}
}

// Subscribe implements Source.
func (p Peer) Subscribe(ctx context.Context, sub wire.Subscription) (*Conn, error) {
	return open(ctx, p, wire.StreamPath, sub)
}

// Copy implements Source.
func (p Peer) Copy(ctx context.Context, request wire.CopyRequest) (wire.CopyState, error) {
	state, err := call[wire.CopyRequest, wire.CopyState](ctx, p, wire.CopyPath, request)
	if err == nil && state.Refusal != nil {
		return state, state.Refusal
	}
	return state, err
}

// Spool implements Source.
func (p Peer) Spool(ctx context.Context, request wire.SpoolRequest) (io.ReadCloser, error) {
	conn, _, err := openAndReceive[wire.SpoolRequest, int64](ctx, p, wire.SpoolPath, request)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Barrier implements Source.
func (p Peer) Barrier(ctx context.Context, from wire.Subscription) (wire.Barrier, error) {
	barrier, err := call[wire.Subscription, wire.Barrier](ctx, p, wire.BarrierPath, from)
	if err == nil && barrier.Refusal != nil {
		return barrier, barrier.Refusal
	}
	return barrier, err
}

// Compare implements Source.
func (p Peer) Compare(ctx context.Context, request wire.CompareRequest) (*Conn, wire.Barrier, error) {
	return openAndReceive[wire.CompareRequest, wire.Barrier](ctx, p, wire.ComparePath, request)
}

// Sums implements Source.
func (p Peer) Sums(ctx context.Context, request wire.SumsRequest) (ranges.Sums, error) {
	return exchange[wire.SumsRequest, ranges.Sums](ctx, p, wire.SumsPath, request)
}

// Patch implements Source.
func (p Peer) Patch(ctx context.Context, request wire.PatchRequest) (*Conn, error) {
	conn, _, err := openAndReceive[wire.PatchRequest, struct{}](ctx, p, wire.PatchPath, request)
	return conn, err
}

// Scan implements Source.
func (p Peer) Scan(ctx context.Context, request wire.ScanRequest) (wire.ScanState, error) {
	return exchange[wire.ScanRequest, wire.ScanState](ctx, p, wire.ScanPath, request)
}

// Moved implements Source.
func (p Peer) Moved() <-chan struct{} { return p.HostsChanged() }

func call[Request, Result any](ctx context.Context, p Peer, path string, request Request) (result Result, _ error) {
	host, err := p.Host(p.Origin)
	if err != nil {
		return result, withoutHost(p.Origin, err)
	}
	result, err = peer.Call[Request, Result](ctx, p.Port, host, path, request)
	return result, unreachable(p.Origin, err)
}

// open starts a request with its first message.
func open[Request any](ctx context.Context, p Peer, path string, request Request) (*Conn, error) {
	host, err := p.Host(p.Origin)
	if err != nil {
		return nil, withoutHost(p.Origin, err)
	}
	body, out := io.Pipe()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { _ = wire.Send(out, wire.MessageFrame, request) }) // a failure shows in the answer
	answer, err := p.Port.Open(ctx, host, path, body)
	if err != nil {
		_ = body.Close() // never fails, and ends the sending
		return nil, unreachable(p.Origin, err)
	}
	return NewConn(answer, out), nil
}

func openAndReceive[Request, Answer any](ctx context.Context, p Peer, path string, request Request) (_ *Conn, answer Answer, _ error) {
	conn, err := open(ctx, p, path, request)
	if err != nil {
		return nil, answer, err
	}
	answer, err = wire.Receive[Answer](conn.Reader)
	if err != nil {
		_ = conn.Close() // the first error says more
		return nil, answer, unreachable(p.Origin, err)
	}
	return conn, answer, nil
}

// exchange sends one frame and receives one.
func exchange[Request, Answer any](ctx context.Context, p Peer, path string, request Request) (Answer, error) {
	conn, answer, err := openAndReceive[Request, Answer](ctx, p, path, request)
	if err == nil {
		_ = conn.Close() // all has arrived
	}
	return answer, err
}

// unreachable words a failure to hear from the origin. Its own refusals pass, and so does nil.
func unreachable(origin string, err error) error {
	if _, refused := errors.AsType[*wire.Refusal](err); refused || err == nil {
		return err
	}
	return &wire.Refusal{
		State:  status.Offline,
		Cause:  fmt.Sprintf("cannot reach the node beside %q", origin),
		Detail: err.Error(),
		Remedy: "check that node and the link; changes wait there, and the stream resumes by itself",
	}
}

// withoutHost words a failure to tell which node is the origin's. Only then may its name be wrong.
func withoutHost(origin string, err error) error {
	return &wire.Refusal{
		State:  status.Offline,
		Cause:  fmt.Sprintf("cannot reach the node beside %q", origin),
		Detail: err.Error(),
		Remedy: "start that node, or correct the name in the map if no node has such a database; the stream resumes by itself",
	}
}

// transferFault words a failure to bring data from the origin into data_dir, which may lie at either end.
func transferFault(origin string, err error) error {
	if status.AsFault(err) != nil {
		return err
	}
	if _, local := errors.AsType[*os.PathError](err); !local {
		return unreachable(origin, err)
	}
	return &status.Fault{
		Cause:  "cannot store what arrives",
		Detail: err.Error(),
		Remedy: "free space on the disk of data_dir; the stream resumes by itself",
		Err:    err,
	}
}
