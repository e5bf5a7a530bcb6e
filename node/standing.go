package node

import (
	"errors"
	"fmt"

	"satchel/internal/model/failover"
	"satchel/internal/model/status"
	"satchel/internal/replication/servers"
)

var errStandby = &status.Fault{
	Cause:  "its server is a standby",
	Remedy: "use the primary, and the node beside that; this node takes over when its server is promoted",
}

// standing is what the node has last made of a database's servers.
type standing struct {
	failover.Choice
	sight servers.Sight
}

// failure is why the chosen server did not answer, or nil.
func (s standing) failure() error { return s.sight.Failures[s.Host.Name] }

// hasSeveralHosts reports whether the database's URL names more than one server.
func (s standing) hasSeveralHosts() bool { return len(s.sight.Hosts) > 1 }

// refusal is why the database is not this node's to serve, or nil.
func (s standing) refusal(remote []failover.Named) error {
	switch s.Role {
	case failover.Standby:
		return errStandby
	case failover.Fenced:
		latest, _ := failover.Latest(s.Host, s.sight.Hosts, remote)
		return fencedFault(latest)
	default:
		return nil
	}
}

// describe gives the database's state for a report, and its problem, given what else is wrong with it.
func (s standing) describe(problem error) (status.DatabaseState, error) {
	switch {
	case s.Role == failover.Fenced:
		return status.FencedDatabase, problem
	case s.Role == failover.Standby && (s.failure() == nil || errors.Is(s.failure(), servers.ErrSlow)):
		return status.Standby, nil
	case s.Role == failover.Standby:
		return status.Standby, problem
	}
	for _, superseded := range s.Superseded {
		problem = errors.Join(problem, fencedFault(superseded))
	}
	return "", problem
}

func fencedFault(s failover.Supersession) *status.Fault {
	successor := "the server " + s.New.Name
	giveUp := "take that one out of the URL in [databases] and restart the node"
	if s.IsRemote {
		successor = fmt.Sprintf("the server beside node %q", s.New.Name)
		giveUp = fmt.Sprintf("stop that node and run `satchel forget %s`", s.New.Name)
	}
	return &status.Fault{
		Cause: fmt.Sprintf("the server %s is fenced: it is a former primary on timeline %d, and %s has timeline %d. What is written to it reaches no replica",
			s.Old.Name, s.Old.Timeline, successor, s.New.Timeline),
		Remedy: "stop it, and make it a standby with pg_rewind; or, if it is to stay the primary and the other is to be given up, " + giveUp,
	}
}
