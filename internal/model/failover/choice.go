package failover

import (
	"cmp"
	"slices"
)

// Named is a server with the address under which a URL lists it, or with the name of the node beside it.
type Named struct {
	Name string `json:"name"`
	Server
}

// Role is what a node does about one of its databases.
type Role string

// The roles.
const (
	// Primary means that the node serves the database, whenever its server is up.
	Primary Role = "primary"
	// Standby means that it waits for its server to be promoted.
	Standby Role = "standby"
	// Fenced means that it leaves its server alone, as another has a later timeline.
	Fenced Role = "fenced"
)

// Choice is the server that a node goes by, of those in a database's URL.
type Choice struct {
	Role Role
	Host Named
	// Superseded has the URL's servers that take writes although a promotion has left them behind.
	Superseded []Supersession
}

// Supersession is a former primary, and the server with the latest timeline.
type Supersession struct {
	Old, New Named
	// IsRemote is set if New is beside another node.
	IsRemote bool
}

// Choose decides among the hosts of a URL, of which there must be one, given the servers beside other nodes.
// Of two that are equally good it keeps the current one, and otherwise takes the first.
func Choose(hosts, remote []Named, current string) Choice {
	var choice Choice
	roles := map[string]Role{}
	for _, host := range hosts {
		latest, isSuperseded := Latest(host, hosts, remote)
		switch {
		case host.IsStandby:
			roles[host.Name] = Standby
		case isSuperseded:
			roles[host.Name] = Fenced
		default:
			roles[host.Name] = Primary
		}
		if roles[host.Name] == Fenced && host.IsUp {
			choice.Superseded = append(choice.Superseded, latest)
		}
	}
	choice.Host = slices.MinFunc(hosts, func(a, b Named) int {
		return cmp.Or(cmp.Compare(rank(a, roles[a.Name]), rank(b, roles[b.Name])), trueFirst(a.Name == current, b.Name == current))
	})
	choice.Role = roles[choice.Host.Name]
	return choice
}

// rank is lower for the host that says more about the database. A primary that is down comes before a
// standby, as the node's queue is of use to replicas until there is a promotion.
func rank(host Named, role Role) int {
	order := []bool{
		role == Primary && host.IsUp,
		role == Primary && host.IsKnown(),
		role == Standby && host.IsUp,
		role == Fenced && host.IsUp,
		host.IsKnown(),
		true,
	}
	return slices.Index(order, true)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// Latest finds the server with the latest timeline among those that supersede a host, if any does.
// A standby has its primary's timeline, and comes after it.
func Latest(host Named, hosts, remote []Named) (found Supersession, isSuperseded bool) {
	for i, other := range slices.Concat(hosts, remote) {
		isPrimaryOfFound := other.Timeline == found.New.Timeline && found.New.IsStandby
		if other.Supersedes(host.Server) && (other.Timeline > found.New.Timeline || isPrimaryOfFound) {
			found = Supersession{Old: host, New: other, IsRemote: i >= len(hosts)}
		}
	}
	return found, found.New.IsKnown()
}
