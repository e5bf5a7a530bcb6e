package peer

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"satchel/internal/platform/wake"
)

const (
	// Each end of a link speaks every linkPing, and gives the link up after linkTimeout of silence.
	linkPing    = time.Second
	linkTimeout = 5 * time.Second
	// maxLinkLineSize has room for a datagram, or for the runs of a few thousand neighbours.
	maxLinkLineSize = 1 << 20
	linkQueueSize   = 256
	// announceDelay gathers changes of neighbours, as each is told to every peer.
	announceDelay = 200 * time.Millisecond
)

// link is a standing connection with a peer, whichever dialled. It shows that the peer can be reached
// and how, and carries only small messages: all else gets a connection of its own.
type link struct {
	conn   *conn
	run    Run
	opened time.Time
	// address is what this node dialled. It is empty if the peer did.
	address string
	// neighbours has the members that the peer has links with, and since when. The port's mutex guards it.
	neighbours map[Run]time.Time
	out        chan linkMessage
}

// linkMessage is one line of JSON. An empty one is a sign of life.
type linkMessage struct {
	Neighbours *[]Run `json:"neighbours,omitempty"`
	// Callback asks the end that dialled for one more connection, which is to open with this ticket.
	Callback string `json:"callback,omitempty"`
	// Datagram is gossip's. It is for the other end, unless To names a neighbour of that.
	Datagram []byte `json:"datagram,omitempty"`
	To       Run    `json:"to,omitempty"`
}

// send reports false if the link is too far behind.
func (l *link) send(m linkMessage) bool {
	select {
	case l.out <- m:
		return true
	default:
		return false
	}
}

// readLinkMessages calls handle with each message until that or the reading fails.
func readLinkMessages(r io.Reader, maxLine int, handle func(linkMessage) error) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		var m linkMessage
		if err := json.Unmarshal(lines.Bytes(), &m); err != nil {
			return err
		}
		if err := handle(m); err != nil {
			return err
		}
	}
	return cmp.Or(lines.Err(), io.EOF)
}

// serveLink runs a link until it fails. The link counts once the other end has spoken, and then up is called.
func (p *Port) serveLink(c *conn, address string, up func()) error {
	defer func() { _ = c.Close() }()
	l := &link{conn: c, run: c.run, opened: c.opened, address: address, out: make(chan linkMessage, linkQueueSize)}
	defer p.removeLink(l)
	p.tasks.Go(func() { p.writeLink(l) })
	maxLine := maxLinkLineSize
	if c.guest != nil {
		maxLine = maxGuestLinkLineSize
	}
	isUp := false
	_ = c.SetReadDeadline(time.Now().Add(handshakeTimeout)) // the read reports a broken connection
	return readLinkMessages(c, maxLine, func(m linkMessage) error {
		if !isUp {
			isUp = true
			p.addLink(l)
			up()
		}
		p.handleLinkMessage(l, m)
		return c.SetReadDeadline(time.Now().Add(linkTimeout))
	})
}

// writeLink sends what is queued, and this node's neighbours whenever they change.
func (p *Port) writeLink(l *link) {
	defer l.conn.cut()
	encoder := json.NewEncoder(l.conn)
	var told []Run
	var changed <-chan struct{}
	var announce <-chan time.Time
	checkNeighbours := l.conn.guest == nil && !p.isGuest
	for m := (linkMessage{}); ; {
		if checkNeighbours {
			checkNeighbours = false
			changed = p.linksChanged.Next()
			if now := append([]Run{}, p.Linked()...); !slices.Equal(now, told) {
				told = now
				m.Neighbours = &now
			}
		}
		if encoder.Encode(m) != nil {
			return
		}
		m = linkMessage{}
		select {
		case m = <-l.out:
		case <-changed:
			changed = nil
			announce = time.After(announceDelay)
		case <-announce:
			checkNeighbours = true
		case <-wake.Beat(linkPing):
		case <-l.conn.ctx.Done():
			return
		}
	}
}

// handleLinkMessage takes nothing but callbacks between a guest and a member.
func (p *Port) handleLinkMessage(l *link, m linkMessage) {
	guest := l.conn.guest
	if m.Callback != "" && l.address != "" && !p.isGuest && (guest == nil || guest.requests.Allow()) {
		p.tasks.Go(func() { p.callBack(l, m.Callback) })
	}
	if guest != nil || p.isGuest {
		return
	}
	if m.Neighbours != nil {
		p.setNeighbours(l, *m.Neighbours)
	}
	if m.Datagram == nil {
		return
	}
	if m.To != "" {
		p.forwardDatagram(m.To, m.Datagram)
		return
	}
	select {
	case p.datagrams <- m.Datagram:
	default: // datagrams may be lost
	}
}

func (p *Port) addLink(l *link) {
	if l.conn.guest != nil {
		return // a member never calls a guest
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links = append(p.links, l)
	if l.address == "" {
		p.dialNow(l.run.Address())
	}
	p.linksChanged.Fire()
	p.changed.Fire()
}

func (p *Port) removeLink(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.links, l); i >= 0 {
		p.links = slices.Delete(p.links, i, i+1)
		p.linksChanged.Fire()
		p.changed.Fire()
	}
}

// setNeighbours wakes nobody for news of the runs that this node has its own links with.
func (p *Port) setNeighbours(l *link, runs []Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	needsRelay := func(run Run) bool {
		return !slices.ContainsFunc(p.links, func(other *link) bool { return other.run == run })
	}
	matters := false
	neighbours := map[Run]time.Time{}
	for _, run := range runs {
		if run == p.Run() {
			continue
		}
		since, known := l.neighbours[run]
		if !known {
			since = time.Now()
		}
		if !known && needsRelay(run) {
			matters = true
			p.dialNow(run.Address())
		}
		neighbours[run] = since
	}
	for run := range l.neighbours {
		if _, stays := neighbours[run]; !stays && needsRelay(run) {
			matters = true
		}
	}
	l.neighbours = neighbours
	if matters {
		p.changed.Fire()
	}
}

// Changed returns a channel that is closed at the next change of links. Call it before reading any.
func (p *Port) Changed() <-chan struct{} { return p.changed.Next() }

// Linked lists the members with which this node has a link, sorted.
func (p *Port) Linked() (runs []Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		runs = append(runs, l.run)
	}
	slices.Sort(runs)
	return slices.Compact(runs)
}

func (p *Port) routesTo(target Run) []route {
	p.mu.Lock()
	defer p.mu.Unlock()
	return findRoutes(target, p.links)
}

// WayTo says how a peer is reached, and names the relay if there is one. Without a link, it is dialled directly.
func (p *Port) WayTo(target Run) (way Way, relay string) {
	routes := p.routesTo(target)
	if len(routes) == 0 {
		return Direct, ""
	}
	return routes[0].way, routes[0].relay().Name()
}

// Reaches reports whether a link leads to that very run, directly or through a relay.
func (p *Port) Reaches(run Run) bool {
	routes := p.routesTo(run)
	return len(routes) > 0 && routes[0].to == run
}

// ErrNoLink says that a datagram has to go some other way.
var ErrNoLink = errors.New("no link leads to that node")

// SendDatagram sends a small message over the links, without waiting. It may be lost.
func (p *Port) SendDatagram(target Run, datagram []byte) error {
	routes := p.routesTo(target)
	if len(routes) == 0 {
		return ErrNoLink
	}
	m := linkMessage{Datagram: slices.Clone(datagram)}
	if routes[0].way == Relayed {
		m.To = routes[0].to
	}
	routes[0].link.send(m)
	return nil
}

func (p *Port) forwardDatagram(target Run, datagram []byte) {
	if routes := p.routesTo(target); len(routes) > 0 && routes[0].way != Relayed {
		routes[0].link.send(linkMessage{Datagram: datagram})
	}
}

// Datagrams yields what peers send with SendDatagram.
func (p *Port) Datagrams() <-chan []byte { return p.datagrams }
