package lock

import (
	"context"
	"fmt"
	"slices"

	"satchel/lock/quorum"
)

// voters stands for the voters' ledger where the name of a home stands for its own.
const voters = ""

// route is where a key is claimed.
type route struct {
	home       string
	assignment int64
}

func (s *Service) routeOf(key string) route {
	home, assignment := s.directory.Homes().HomeOf(key)
	return route{home, assignment}
}

// ledgerAt returns the way to a ledger. Only a claim needs the assignment.
func (s *Service) ledgerAt(r route) quorum.Caller {
	if r.home == voters {
		return s.client.Caller
	}
	return quorum.NewHomeCaller(s.peers, r.home, r.assignment, s.serveHome)
}

func (s *Service) serveHome(ctx context.Context, req quorum.HomeRequest) (quorum.Reply, error) {
	d := s.databases[req.Home]
	if d == nil {
		return quorum.Reply{}, fmt.Errorf("node %s does not serve it", s.o.Name)
	}
	return d.keeper.Serve(ctx, req)
}

func (s *Service) isAlive(node string) bool {
	return slices.ContainsFunc(s.o.Members(), func(m Member) bool { return m.Name == node && m.Alive })
}

func (s *Service) isStandby(node, database string) bool {
	return slices.ContainsFunc(s.o.Members(), func(m Member) bool { return m.Name == node && slices.Contains(m.Standby, database) })
}
