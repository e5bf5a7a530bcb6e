package status

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// OutageKind says what is away.
type OutageKind string

// The kinds of outage.
const (
	MemberOutage OutageKind = "member"
	GuestOutage  OutageKind = "guest"
	// ServerOutage means that the node answers, and cannot connect to some of its databases.
	ServerOutage OutageKind = "server"
)

// Route names a stream.
type Route struct {
	Origin  string `json:"origin"`
	Replica string `json:"replica"`
}

// Outage is one thing that is away, with the streams that are offline for that reason.
type Outage struct {
	Kind      OutageKind `json:"kind"`
	Node      string     `json:"node"`
	Databases []string   `json:"databases"`
	// LastSeen is zero for a server, and for a node that was never seen.
	LastSeen time.Time `json:"last_seen"`
	// Error is the cause and the remedy. It holds no row data.
	Error   string  `json:"error"`
	Streams []Route `json:"streams"`
}

// Outages lists what is away. A stream with both ends away belongs to the outage that comes first.
func (r Report) Outages() []Outage {
	outages := slices.Concat(r.memberOutages(), r.serverOutages(), r.guestOutages())
	for _, s := range r.Streams {
		if s.State != Offline {
			continue
		}
		i := slices.IndexFunc(outages, func(o Outage) bool {
			return slices.Contains(o.Databases, s.Origin) || slices.Contains(o.Databases, s.Replica)
		})
		if i < 0 {
			continue
		}
		outage := &outages[i]
		// Only the members that feed a guest know why it is away, and they say so in its streams.
		if outage.Kind == GuestOutage && len(outage.Streams) == 0 && s.Cause != "" {
			outage.Error = (&Fault{Cause: s.Cause, Remedy: s.Remedy}).Error()
		}
		outage.Streams = append(outage.Streams, Route{s.Origin, s.Replica})
	}
	return outages
}

// Answered has the databases that a node which answered is to serve. Only their queues' sizes are known.
func (r Report) Answered() map[string]bool {
	answered := map[string]bool{}
	for _, d := range r.Databases {
		if d.State == "" {
			answered[d.Name] = true
		}
	}
	return answered
}

func (r Report) memberOutages() (outages []Outage) {
	answered := r.Answered()
	for _, m := range r.Members {
		if m.State == Alive && !m.IsSilent {
			continue
		}
		fault := Fault{
			Cause:  fmt.Sprintf("node %q does not answer", m.Name),
			Remedy: "check that node and the link; changes wait in the origins' queues, and the streams resume by themselves",
		}
		// After a failover, another node serves the databases that this one last listed.
		databases := slices.DeleteFunc(slices.Clone(m.Databases), func(name string) bool { return answered[name] })
		outages = append(outages, Outage{Kind: MemberOutage, Node: m.Name, Databases: databases, LastSeen: m.LastSeen, Error: fault.Error()})
	}
	return outages
}

// serverOutages joins the databases of one node that need the same remedy, and keeps the first one's error.
func (r Report) serverOutages() (outages []Outage) {
	for _, d := range r.Databases {
		if !d.IsDown {
			continue
		}
		i := slices.IndexFunc(outages, func(o Outage) bool { return o.Node == d.Node && remedyIn(o.Error) == remedyIn(d.Error) })
		if i < 0 {
			i = len(outages)
			outages = append(outages, Outage{Kind: ServerOutage, Node: d.Node, Error: d.Error})
		}
		outages[i].Databases = append(outages[i].Databases, d.Name)
	}
	return outages
}

// remedyIn returns the first remedy in the text of some faults.
func remedyIn(text string) string {
	_, rest, _ := strings.Cut(text, remedyMark)
	remedy, _, _ := strings.Cut(rest, "\n")
	return remedy
}

// guestOutages lists the guests that no member hears from.
func (r Report) guestOutages() (outages []Outage) {
	for _, g := range r.Guests {
		if slices.ContainsFunc(r.Guests, func(view Guest) bool { return view.Name == g.Name && view.State == Alive }) {
			continue
		}
		i := slices.IndexFunc(outages, func(o Outage) bool { return o.Node == g.Name })
		if i < 0 {
			fault := Fault{Cause: fmt.Sprintf("guest %q is not connected", g.Name), Remedy: "check that node and the link"}
			outages = append(outages, Outage{Kind: GuestOutage, Node: g.Name, Databases: g.Databases, LastSeen: g.LastSeen, Error: fault.Error()})
		} else if g.LastSeen.After(outages[i].LastSeen) {
			outages[i].LastSeen = g.LastSeen
		}
	}
	return outages
}
