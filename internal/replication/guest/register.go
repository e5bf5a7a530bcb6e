package guest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
)

// MemberPort is what a Register asks of a peer.Port.
type MemberPort interface {
	Run() peer.Run
	GuestLink(peer.Key) peer.GuestLink
	KeyMismatch() error
}

// RegisterOptions is what a Register needs of its node.
type RegisterOptions struct {
	Port MemberPort
	// Node is the member's name, and Databases returns those that it serves.
	Node      string
	Databases func() []string
	// Guests and Map return what the member's file says.
	Guests func() []peer.Guest
	Map    func() placement.Map
	// InForce returns that map with the rules that moves have added.
	InForce func() placement.Map
	// Host returns the member beside a database.
	Host func(database string) (peer.Run, error)
}

// Register is a member's record of what its guests have reported.
type Register struct {
	o RegisterOptions

	mu    sync.Mutex
	heard map[peer.Key]heard
	// compared is when each guest's rules were last compared.
	compared map[peer.Key]time.Time
}

type route struct{ origin, replica string }

// heard is a guest's last report, cleaned.
type heard struct {
	at      time.Time
	streams map[route]status.Stream
	rules   *comparison
	guestOf []string
	// unlisted is one database that the guest wants fed from here, and that its entry does not give it.
	unlisted string
}

// NewRegister returns one that has heard from nobody.
func NewRegister(o RegisterOptions) *Register {
	return &Register{o: o, heard: map[peer.Key]heard{}, compared: map[peer.Key]time.Time{}}
}

// Serve begins to take reports.
func (r *Register) Serve(port *peer.Port) { peer.Serve(port, reportPath, r.serve) }

func (r *Register) serve(ctx context.Context, report Report) (Answer, error) {
	guest := peer.CallerOf(ctx).Guest
	if guest == nil {
		return Answer{}, errors.New("this node has guest_of in its file, but holds the cluster's secret; give it one of its own, from `satchel keygen`")
	}
	// The port's entry still has the databases that are a member's.
	for _, entry := range r.o.Guests() {
		if entry.Key == guest.Key {
			return r.take(entry, report, time.Now())
		}
	}
	return Answer{}, peer.ErrNotGuest
}

func (r *Register) take(guest peer.Guest, report Report, now time.Time) (Answer, error) {
	if report.Tables != nil {
		if err := report.Tables.CheckReceived(); err != nil {
			return Answer{}, err
		}
	}
	own := r.o.Map()
	routes := r.routesTo(guest, r.o.InForce())
	next := heard{at: now, streams: map[route]status.Stream{}, guestOf: cleanKeys(report.GuestOf)}
	for _, s := range report.Streams {
		key := route{s.Origin, s.Replica}
		if _, isRepeated := next.streams[key]; !isRepeated && slices.Contains(routes, key) {
			next.streams[key] = clean(s)
		}
		if next.unlisted == "" && slices.Contains(r.o.Databases(), s.Origin) && !slices.Contains(guest.Databases, s.Replica) {
			next.unlisted = shorten(s.Replica, maxLabel)
		}
	}
	if report.Tables != nil && r.mayCompare(guest.Key, now) {
		next.rules = compare(r.o.Node, guest.Name, own, *report.Tables, routes)
	}
	answer := Answer{Origins: r.originsOf(guest, r.o.InForce())}
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.heard[guest.Key].rules; report.Tables == nil && last.holdsFor(own, routes) {
		next.rules = last
	}
	r.heard[guest.Key] = next
	answer.NeedsTables = next.rules == nil
	if next.rules != nil {
		answer.Disagreements = next.rules.forGuest
	}
	return answer, nil
}

// mayCompare keeps a guest from having its rules compared much more often than it is meant to report. If it
// says no, the guest is asked for them again.
func (r *Register) mayCompare(guest peer.Key, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.compared[guest]) < reportEvery/2 {
		return false
	}
	r.compared[guest] = now
	return true
}

// routesTo lists the streams from this node to a guest.
func (r *Register) routesTo(guest peer.Guest, rules placement.Map) (routes []route) {
	for _, replica := range guest.Databases {
		for _, origin := range rules.Origins(replica) {
			if slices.Contains(r.o.Databases(), origin) {
				routes = append(routes, route{origin, replica})
			}
		}
	}
	return routes
}

// originsOf names other members only to a guest that has to dial them.
func (r *Register) originsOf(guest peer.Guest, rules placement.Map) map[string]peer.Run {
	origins := map[string]peer.Run{}
	for _, replica := range guest.Databases {
		for _, origin := range rules.Origins(replica) {
			if slices.Contains(r.o.Databases(), origin) {
				origins[origin] = r.o.Port.Run()
			} else if host, err := r.o.Host(origin); err == nil && guest.Address == "" {
				origins[origin] = host
			}
		}
	}
	return origins
}
