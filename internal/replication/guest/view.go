package guest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
)

// View is one member's part of the cluster's status.
type View struct {
	Guests        []status.Guest
	Streams       []status.Stream
	Problems      []string
	Disagreements []string
}

// View reports on the guests that this node feeds, and on its streams to them. Its cost and its size
// depend on the member's file alone.
func (r *Register) View(now time.Time) (v View) {
	guests := r.o.Guests()
	reports := r.reportsOf(guests)
	own := r.o.Map()
	for _, guest := range guests {
		last := reports[guest.Key]
		link := r.o.Port.GuestLink(guest.Key)
		isAlive := link.Way != "" && now.Sub(last.at) < reportLasts
		if isAlive && last.unlisted != "" {
			v.Disagreements = append(v.Disagreements, fmt.Sprintf(
				"guest %s has a database %q, which the file at %s does not give it; list it under databases in the [[guests]] entry, or correct its name",
				guest.Name, last.unlisted, r.o.Node))
		}
		routes := r.routesTo(guest, r.o.InForce())
		if len(routes) == 0 {
			continue
		}
		seen := status.Guest{
			Name: guest.Name, State: status.Dead, Node: r.o.Node, Address: guest.Address, LastSeen: last.at, Databases: guest.Databases, Clone: link.Clone,
			GuestOf: last.guestOf,
		}
		var absent *status.Fault
		if isAlive {
			seen.State = status.Alive
			seen.Link = status.Link(link.Way)
			seen.Address = link.From
		} else {
			absent = absence(guest, link, r.o.Port.KeyMismatch())
		}
		v.Guests = append(v.Guests, seen)
		for _, key := range routes {
			v.Streams = append(v.Streams, last.stream(key, now, absent))
		}
		if link.Clone != "" {
			v.Problems = append(v.Problems, fmt.Sprintf(
				"two nodes hold the secret of guest %q, at %s and at %s, and the second is not served; stop the clone, or give it a secret and an entry of its own",
				guest.Name, link.From, link.Clone))
		}
		if last.rules.holdsFor(own, routes) {
			v.Disagreements = append(v.Disagreements, last.rules.forMembers...)
		}
	}
	return v
}

// reportsOf returns the last report of each guest, and forgets those of any others.
func (r *Register) reportsOf(guests []peer.Guest) map[peer.Key]heard {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range r.heard {
		if !slices.ContainsFunc(guests, func(g peer.Guest) bool { return g.Key == key }) {
			delete(r.heard, key)
			delete(r.compared, key)
		}
	}
	return maps.Clone(r.heard)
}

// absence says why a guest is not heard from. Mismatch is the port's KeyMismatch.
func absence(guest peer.Guest, link peer.GuestLink, mismatch error) *status.Fault {
	fault := &status.Fault{
		Cause:  fmt.Sprintf("guest %q is not connected", guest.Name),
		Remedy: "check that node and the link; its changes wait in the origin's queue",
	}
	switch {
	case link.Way != "":
		fault.Cause = fmt.Sprintf("guest %q is connected, but no report of it has been taken", guest.Name)
		fault.Remedy = "if that lasts, see `satchel status` at the guest"
	case errors.Is(link.Err, peer.ErrNotGuest):
		fault.Cause += fmt.Sprintf(": the node at %s has another key than its [[guests]] entry", guest.Address)
		fault.Remedy = "put in the entry what `satchel key` prints at the guest, or correct its address, and reload"
	case errors.Is(link.Err, peer.ErrNotHost):
		fault.Cause += ": guest_of in its file does not have this cluster's key"
		fault.Remedy = "put there what `satchel key` prints at a member, and reload the guest"
	case link.Err != nil:
		fault.Detail = printable(link.Err.Error())
	case mismatch != nil:
		fault.Detail = mismatch.Error()
	case guest.Address == "":
		fault.Remedy += ". Either its file needs a join and it must be able to dial this node, or its [[guests]] entry an address"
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
