package peer

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
)

// relayRequest opens a connection to a relay, after its length in two bytes. All that follows goes to the
// target unread, beginning with a handshake between the two ends.
type relayRequest struct {
	To      Run     `json:"to"`
	Traffic Traffic `json:"traffic"`
}

// openRelay returns a connection on which the route's target awaits a handshake.
func (p *Port) openRelay(ctx context.Context, r route, traffic Traffic) (net.Conn, error) {
	raw, err := p.openOver(ctx, r.link)
	if err != nil {
		return nil, err
	}
	c, err := p.secure(ctx, raw, nil, relayProtocol)
	if err != nil {
		return nil, fmt.Errorf("handshake with %q: %w", r.relay().Name(), err)
	}
	request, _ := json.Marshal(relayRequest{r.to, traffic}) // strings and numbers always encode
	if _, err := c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(request))), request...)); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func readRelayRequest(r io.Reader) (request relayRequest, _ error) {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return request, err
	}
	return decode[relayRequest](io.LimitReader(r, int64(size)), Caller{})
}

// relay joins a member's connection with one to the run that it asks for, until either ends. It leads only
// to members with which this node has a link. The context limits only the connecting.
func (p *Port) relay(ctx context.Context, caller *conn) {
	stopWatching := context.AfterFunc(ctx, caller.cut)
	request, err := readRelayRequest(caller)
	if err != nil {
		return
	}
	target := p.openToNeighbour(ctx, request.To)
	if target == nil {
		return
	}
	stopWatching()
	target = EndWith(caller.ctx, target)
	defer func() { _ = target.Close() }()
	p.tasks.Go(func() {
		defer caller.cut()
		_, _ = io.Copy(target, caller) // both ends see the cut for themselves
	})
	var answers io.Writer = caller
	if request.Traffic != Control {
		answers = p.sendLimit.writer(caller.ctx, caller, request.Traffic)
	}
	_, _ = io.Copy(answers, target)
}

func (p *Port) openToNeighbour(ctx context.Context, run Run) net.Conn {
	for _, r := range p.routesTo(run) {
		if r.way == Relayed || r.to != run {
			break
		}
		if raw, err := p.openOver(ctx, r.link); err == nil {
			return raw
		}
	}
	return nil
}
