package e2e

import (
	"errors"
	"fmt"
	"slices"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// failOver moves a site to a new standby with a node of its own, and later back. It loses no commit that has
// returned, so no replica may need a resync for it.
func (k *soak) failOver(s, _ *soakSite) func() {
	pair := s.WithStandbyNode(fmt.Sprintf("%s-standby%d", s.Name, k.injected()))
	standIn := &soakSite{Site: pair.Standby, journal: s.journal}
	standIn.Node.Config.VerifyEvery = s.Node.Config.VerifyEvery
	standIn.Node.Map(s.Node.Config.Tables...) // the map may have been edited since the cluster was made
	standIn.Node.Start()
	for _, other := range k.sites {
		other.Node.AwaitMember(standIn.Node.Name, status.Alive)
	}
	k.promote(pair, s, standIn)
	return func() {
		sites := slices.Clone(k.sites)
		sites[slices.Index(sites, s)] = standIn
		k.followRemediesAt(sites, nil)
		s.disturb() // pg_rewind takes its replica tables back
		pair.Rejoin()
		s.disturb()
		k.cluster.Start()
		k.promote(pair, standIn, s)
		k.cluster.Retire(standIn.Node)
		k.followRemedies(nil)
		testbed.Eventually(k.t, func() error {
			if result := s.Node.Run("forget", standIn.Node.Name); result.Code != 0 {
				return errors.New(result.Output())
			}
			return nil
		})
	}
}

// promote is a switchover, or a crash or power cut with a synchronous standby. The clients follow.
func (k *soak) promote(pair *testbed.Pair, from, to *soakSite) {
	switch k.random.IntN(3) {
	case 0:
		pair.Standby.Server.AwaitReplay(pair.Primary.Server)
		from.Server.Stop()
	case 1:
		pair.MakeSynchronous()
		pair.Standby.Server.AwaitReplay(pair.Primary.Server)
		from.Server.Crash()
	default:
		pair.MakeSynchronous()
		pair.Standby.Server.AwaitReplay(pair.Primary.Server)
		from.Node.Kill()
		from.Server.Crash()
	}
	from.stopClients()
	pair.Promote()
	k.startClients(to)
}
