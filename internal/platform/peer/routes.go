package peer

import (
	"cmp"
	"slices"
	"time"
)

// Way says how a peer is reached.
type Way string

// The ways, from best to worst.
const (
	// Direct means that this node dials the peer.
	Direct Way = "direct"
	// Reversed means that the peer dials this node.
	Reversed Way = "reversed"
	// Relayed means that a third member joins two connections.
	Relayed Way = "relayed"
)

func wayOf(dialed bool) Way {
	if dialed {
		return Direct
	}
	return Reversed
}

// directFirst is how long a direct connection is tried before a relay that has only just been offered. When a
// network comes back, its links do so in any order.
const directFirst = time.Second

// route is one way to a run. The zero route is a direct dial of a run with which there is no link.
type route struct {
	way Way
	to  Run
	// link leads to the run itself, or to the relay.
	link *link
	// offered is when the relay first said that it reaches the run.
	offered time.Time
}

// relay names the member in between, if there is one.
func (r route) relay() Run {
	if r.way != Relayed {
		return ""
	}
	return r.link.run
}

func (r route) sameWay(other route) bool { return r.way == other.way && r.relay() == other.relay() }

// findRoutes lists the ways to a target over some links, the best first. If the target itself is not
// among their runs and neighbours, it takes one that the target stands for.
func findRoutes(target Run, links []*link) []route {
	if target.Nonce() == selfNonce {
		return nil
	}
	if routes := routesToRun(target, links); len(routes) > 0 {
		return routes
	}
	for _, matches := range []func(Run, *link) bool{
		func(run Run, l *link) bool { return run == l.run && target == At(l.address) },
		func(run Run, _ *link) bool { return target.StandsFor(run) },
	} {
		if routes := routesWhere(matches, links); len(routes) > 0 {
			return routes
		}
	}
	return nil
}

// routesToRun takes no other run in its place. Each datagram asks for these, so it does not go through all neighbours.
func routesToRun(run Run, links []*link) (routes []route) {
	for _, l := range links {
		if l.run == run {
			routes = append(routes, route{way: wayOf(l.address != ""), to: run, link: l})
		}
		if offered, isOffered := l.neighbours[run]; isOffered {
			routes = append(routes, route{way: Relayed, to: run, link: l, offered: offered})
		}
	}
	return bestFirst(routes)
}

func routesWhere(matches func(Run, *link) bool, links []*link) (routes []route) {
	for _, l := range links {
		if matches(l.run, l) {
			routes = append(routes, route{way: wayOf(l.address != ""), to: l.run, link: l})
		}
		for run, offered := range l.neighbours {
			if matches(run, l) {
				routes = append(routes, route{way: Relayed, to: run, link: l, offered: offered})
			}
		}
	}
	return bestFirst(routes)
}

func bestFirst(routes []route) []route {
	rank := func(way Way) int { return slices.Index([]Way{Direct, Reversed, Relayed}, way) }
	slices.SortFunc(routes, func(a, b route) int {
		return cmp.Or(
			cmp.Compare(rank(a.way), rank(b.way)),
			cmp.Compare(rank(wayOf(a.link.address != "")), rank(wayOf(b.link.address != ""))),
			cmp.Compare(a.link.run, b.link.run),
			cmp.Compare(a.to, b.to),
			b.link.opened.Compare(a.link.opened), // an older link to the same run may be dead
		)
	})
	return routes
}

// settled reports whether the routes can be taken without first trying to dial directly.
func settled(routes []route, now time.Time) bool {
	return slices.ContainsFunc(routes, func(r route) bool { return r.way != Relayed || now.Sub(r.offered) >= directFirst })
}

// isOutdated reports whether a connection should make room for one by another route: its own is gone,
// or it is relayed and need not be. Without any route it is left to outlast the outage.
func isOutdated(taken route, routes []route) bool {
	if len(routes) == 0 {
		return false
	}
	if taken.way == Relayed && routes[0].way != Relayed {
		return true
	}
	return !slices.ContainsFunc(routes, taken.sameWay)
}
