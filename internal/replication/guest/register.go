package guest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
)

// RegisterOptions is what a Register needs of its node.
type RegisterOptions struct {
	Port *peer.Port
	// Node is the member's name, and Databases are those beside it.
	Node      string
	Databases []string
	// Guests and Map return what the member's file says.
	Guests func() []peer.Guest
	Map    func() placement.Map
	// Host returns the member beside a database.
	Host func(database string) (peer.Run, error)
}

// Register is a member's record of what its guests have reported.
type Register struct {
	o RegisterOptions

	mu    sync.Mutex
	heard map[peer.Key]heard
}

type route struct{ origin, replica string }

// heard is a guest's last report, cleaned.
type heard struct {
	at      time.Time
	streams map[route]status.Stream
	tables  *placement.Map
}

// NewRegister begins to take reports.
func NewRegister(o RegisterOptions) *Register {
	r := &Register{o: o, heard: map[peer.Key]heard{}}
	peer.Serve(o.Port, reportPath, r.serve)
	return r
}

func (r *Register) serve(ctx context.Context, report Report) (Answer, error) {
	guest := peer.CallerOf(ctx).Guest
	if guest == nil {
		return Answer{}, errors.New("this node has guest_of in its file, but holds the cluster's secret; give it one of its own, from `satchel keygen`")
	}
	return r.take(*guest, report, time.Now())
}

func (r *Register) take(guest peer.Guest, report Report, now time.Time) (Answer, error) {
	if report.Tables != nil {
		if err := report.Tables.CheckReceived(); err != nil {
			return Answer{}, err
		}
	}
	routes := r.routesTo(guest)
	next := heard{at: now, streams: map[route]status.Stream{}, tables: report.Tables}
	for _, s := range report.Streams {
		if key := (route{s.Origin, s.Replica}); slices.Contains(routes, key) {
			next.streams[key] = clean(s)
		}
	}
	answer := Answer{Origins: r.originsOf(guest)}
	r.mu.Lock()
	defer r.mu.Unlock()
	if next.tables == nil {
		next.tables = r.heard[guest.Key].tables
	}
	r.heard[guest.Key] = next
	answer.NeedsTables = next.tables == nil
	return answer, nil
}

// routesTo lists the streams from this node to a guest.
func (r *Register) routesTo(guest peer.Guest) (routes []route) {
	rules := r.o.Map()
	for _, replica := range guest.Databases {
		for _, origin := range rules.Origins(replica) {
			if slices.Contains(r.o.Databases, origin) {
				routes = append(routes, route{origin, replica})
			}
		}
	}
	return routes
}

// originsOf names other members only to a guest that has to dial them.
func (r *Register) originsOf(guest peer.Guest) map[string]peer.Run {
	origins := map[string]peer.Run{}
	for _, replica := range guest.Databases {
		for _, origin := range r.o.Map().Origins(replica) {
			if slices.Contains(r.o.Databases, origin) {
				origins[origin] = r.o.Port.Run()
			} else if host, err := r.o.Host(origin); err == nil && guest.Address == "" {
				origins[origin] = host
			}
		}
	}
	return origins
}

// View is one member's part of the cluster's status.
type View struct {
	Guests        []status.Guest
	Streams       []status.Stream
	Problems      []string
	Disagreements []string
}

// View reports on the guests that this node feeds, and on its streams to them.
func (r *Register) View(now time.Time) (v View) {
	guests := r.o.Guests()
	r.mu.Lock()
	maps.DeleteFunc(r.heard, func(key peer.Key, _ heard) bool {
		return !slices.ContainsFunc(guests, func(g peer.Guest) bool { return g.Key == key })
	})
	reports := maps.Clone(r.heard)
	r.mu.Unlock()
	for _, guest := range guests {
		routes := r.routesTo(guest)
		if len(routes) == 0 {
			continue
		}
		last := reports[guest.Key]
		link := r.o.Port.GuestLink(guest.Key)
		seen := status.Guest{Name: guest.Name, State: status.Dead, Node: r.o.Node, Address: guest.Address, LastSeen: last.at, Databases: guest.Databases}
		if link.Way != "" && now.Sub(last.at) < reportLasts {
			seen.State = status.Alive
			seen.Link = status.Link(link.Way)
			seen.Address = link.From
		}
		v.Guests = append(v.Guests, seen)
		for _, key := range routes {
			v.Streams = append(v.Streams, last.stream(key, now, absence(guest, seen.State, link)))
		}
		if link.Clone != "" {
			v.Problems = append(v.Problems, fmt.Sprintf(
				"two nodes hold the secret of guest %q, at %s and at %s, and the second is not served; stop it, or give it a secret and an entry of its own",
				guest.Name, link.From, link.Clone))
		}
		if last.tables != nil {
			own := placement.Site{Node: r.o.Node, Databases: r.o.Databases, Tables: r.o.Map()}
			its := placement.Site{Node: guest.Name, Databases: guest.Databases, Tables: *last.tables}
			v.Disagreements = append(v.Disagreements, placement.DisagreementsFrom(own, its)...)
		}
	}
	return v
}

// absence says why a guest is not heard from, or returns nil if it is.
func absence(guest peer.Guest, state status.MemberState, link peer.GuestLink) *status.Fault {
	if state == status.Alive {
		return nil
	}
	fault := &status.Fault{
		Cause:  fmt.Sprintf("guest %q is not connected", guest.Name),
		Remedy: "check that node and the link; its changes wait in the origin's queue",
	}
	if guest.Address == "" {
		fault.Remedy += ". If it cannot dial this node, give its [[guests]] entry an address"
	}
	if link.Err != nil {
		fault.Detail = printable(link.Err.Error())
	}
	return fault
}

// stream returns a stream as it was reported, aged by the time since.
func (h heard) stream(key route, now time.Time, absent *status.Fault) status.Stream {
	s, isReported := h.streams[key]
	if isReported {
		age := now.Sub(h.at).Seconds()
		s.StalenessSeconds += age
		if s.HasApplied() {
			s.CommitAgeSeconds += age
		}
	} else {
		s = status.Stream{Origin: key.origin, Replica: key.replica, StalenessSeconds: status.NeverCurrent.Seconds()}
	}
	fault := absent
	if fault == nil && !isReported {
		fault = &status.Fault{
			Cause:  fmt.Sprintf("the guest's file has no stream from %q to %q", key.origin, key.replica),
			Remedy: "give it that database, and the rules that feed it",
		}
	}
	if fault != nil {
		s.State = status.Offline
		s.Error = fault.Error()
		s.Cause = fault.Cause
		s.Remedy = fault.Remedy
		s.Copy = nil
	}
	return s
}
