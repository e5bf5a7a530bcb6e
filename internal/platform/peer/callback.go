package peer

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
)

// A node that cannot be dialled is asked over its link to dial once more. That connection opens with the
// request's ticket. The two ends then trade roles, and do a handshake inside it as on any other.

const ticketSize = 26 // of rand.Text

// requestCallback returns a connection on which the link's other end awaits a handshake.
func (p *Port) requestCallback(ctx context.Context, l *link) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.conn.ctx, cancel)()
	ticket := rand.Text()[:ticketSize]
	waiter := callbackWaiter{conns: make(chan *conn), ctx: ctx}
	p.callbacks.Store(ticket, waiter)
	defer p.callbacks.Delete(ticket)
	if l.send(linkMessage{Callback: ticket}) {
		select {
		case c := <-waiter.conns:
			return c, nil
		case <-ctx.Done():
		}
	}
	return nil, fmt.Errorf("%q cannot be dialled, and has not dialled this node when asked to", l.run.Name())
}

type callbackWaiter struct {
	conns chan *conn
	ctx   context.Context
}

// callBack answers a request that has come over a link. The other end sees a failure for itself.
func (p *Port) callBack(l *link, ticket string) {
	ctx, cancel := context.WithTimeout(l.conn.ctx, handshakeTimeout)
	defer cancel()
	raw, err := p.connectBeside(ctx, l)
	if err != nil {
		return
	}
	c, err := p.secure(ctx, raw, l.conn.guest, callbackProtocol)
	if err != nil {
		return
	}
	if _, err := io.WriteString(c, ticket); err != nil {
		_ = c.Close()
		return
	}
	p.authenticate(c)
}

// acceptCallback hands a connection to whoever has asked for it, and reports false if nobody has.
func (p *Port) acceptCallback(ctx context.Context, c *conn) bool {
	ticket := make([]byte, ticketSize)
	stopWatching := context.AfterFunc(ctx, c.cut)
	_, err := io.ReadFull(c, ticket)
	stopWatching()
	found, _ := p.callbacks.Load(string(ticket))
	waiter, isAwaited := found.(callbackWaiter)
	if err != nil || !isAwaited {
		return false
	}
	select {
	case waiter.conns <- c:
		return true
	case <-waiter.ctx.Done():
		return false
	}
}
