package e2e

import (
	"time"

	"satchel/internal/testbed"
)

// changeHome gives the ticket's key to another site or to the voters, in one round of three. The round's faults then hit the change.
func (k *soak) changeHome() {
	if k.homeRandom.IntN(3) > 0 {
		return
	}
	where := "to the voters"
	k.cluster.Locks()
	if i := k.homeRandom.IntN(len(k.sites) + 1); i < len(k.sites) {
		where = "to " + k.sites[i].Name
		k.cluster.Locks(testbed.Home(k.sites[i].Name, "ticket"))
	}
	k.count("changes of home")
	k.remember("change of home", where)
	for _, s := range k.sites {
		s.Node.Reload()
	}
}

// sellsNow gives each site two seconds in eight alone, in which a home's database grants the key without its node.
func (k *soak) sellsNow(s *soakSite) bool {
	turn := int(time.Now().Unix() / 2 % int64(len(k.sites)+1))
	return turn == len(k.sites) || k.sites[turn].Name == s.Name
}
