package node

import (
	"fmt"
	"slices"

	"satchel/gossip"
	"satchel/internal/admin/config"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/peer"
)

// access says whom the port is to trust.
func (n *node) access(inForce placement.Map) peer.Access {
	n.mu.Lock()
	defer n.mu.Unlock()
	access := accessOf(n.config, inForce)
	access.Own = n.ownKeys
	return access
}

// accessOf has only the members that feed a guest dial it.
func accessOf(c *config.Config, inForce placement.Map) peer.Access {
	access := peer.Access{GuestOf: c.GuestOf}
	isLocal := func(origin string) bool { return c.Databases[origin] != "" }
	isFedHere := func(replica string) bool { return slices.ContainsFunc(inForce.Origins(replica), isLocal) }
	for _, guest := range c.Guests {
		if !slices.ContainsFunc(guest.Databases, isFedHere) {
			guest.Address = ""
		}
		access.Guests = append(access.Guests, guest)
	}
	return access
}

// setAccess follows a change of the file, or of the map in force.
func (n *node) setAccess() {
	n.announcing.Lock()
	defer n.announcing.Unlock()
	n.port.SetAccess(n.access(n.mapInForce()))
}

// rivalOf returns the member that has a database which an entry gives to a guest. A member that has
// stopped and come back as the guest of its name is none.
func rivalOf(guest peer.Guest, database string, members []gossip.Member) (gossip.Member, bool) {
	for _, m := range members {
		if slices.Contains(m.Databases, database) && (m.Alive || m.Name != guest.Name) {
			return m, true
		}
	}
	return gossip.Member{}, false
}

// admittedGuests returns the file's guests, without those of their databases that are a member's.
func (n *node) admittedGuests() []peer.Guest {
	guests := slices.Clone(n.currentConfig().Guests)
	if len(guests) == 0 {
		return nil
	}
	members := n.cluster.Members()
	for i, guest := range guests {
		guests[i].Databases = slices.DeleteFunc(slices.Clone(guest.Databases), func(database string) bool {
			_, isTaken := rivalOf(guest, database, members)
			return isTaken
		})
	}
	return guests
}

// guestDatabases lists those that this node takes for guests'.
func (n *node) guestDatabases() (names []string) {
	for _, guest := range n.admittedGuests() {
		names = append(names, guest.Databases...)
	}
	return names
}

// admitGuest decides whether a guest may ask in the name of a replica. The refusal is the same whether or not
// the database exists.
func (n *node) admitGuest(guest peer.Guest, replica string) error {
	if _, isTaken := rivalOf(guest, replica, n.cluster.Members()); !isTaken && slices.Contains(guest.Databases, replica) {
		return nil
	}
	return &wire.Refusal{
		State:  status.Blocked,
		Cause:  fmt.Sprintf("node %q does not know %.80q as a database of this guest", n.name, replica),
		Remedy: "list it under databases in the [[guests]] entry there, or correct its name; `satchel status` there says if a member has it",
	}
}

// guestProblems has a sentence for each name and each database that is both a guest's and a member's.
func guestProblems(guests []peer.Guest, members []gossip.Member) (problems []string) {
	for _, guest := range guests {
		if i := slices.IndexFunc(members, func(m gossip.Member) bool { return m.Name == guest.Name }); i >= 0 {
			problems = append(problems, namesakeProblem(members[i]))
		}
		for _, database := range guest.Databases {
			if rival, isTaken := rivalOf(guest, database, members); isTaken {
				problems = append(problems, fmt.Sprintf(
					"guest %q is not sent %q, as node %q has a database of that name; rename one, or stop that node for good and run `satchel forget %[3]s`",
					guest.Name, database, rival.Name))
			}
		}
	}
	return problems
}

// namesakeProblem is for a member that has a guest's name, as it has while it is turned into one.
func namesakeProblem(m gossip.Member) string {
	if m.Alive {
		return fmt.Sprintf("%q is the name of a guest and of a running member; rename the guest, or stop that node and start it as the guest", m.Name)
	}
	return fmt.Sprintf("%q is a guest now, but is still known as a member, for which locks may wait; "+
		"take it out of join and voters, and run `satchel forget %[1]s`, which leaves the guest and its queue alone", m.Name)
}

// withOwnCauses replaces a guest's words for a projection that cannot be made, as only its origin knows why.
func (n *node) withOwnCauses(streams []status.Stream) []status.Stream {
	for i, s := range streams {
		db := n.databases[s.Origin]
		if s.State != status.Blocked || db == nil {
			continue
		}
		o := db.origin.Load()
		if o == nil {
			continue
		}
		if fault := o.WithheldMistake(s.Replica); fault != nil {
			streams[i].Error = fault.Error()
			streams[i].Cause = fault.Cause
			streams[i].Remedy = fault.Remedy
		}
	}
	return streams
}
