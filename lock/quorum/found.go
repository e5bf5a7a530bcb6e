package quorum

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"satchel/internal/platform/wake"
	"satchel/lock/ledger"
)

// entrance is how a voter without state gets some.
type entrance int

const (
	stay entrance = iota
	// found writes the same first configuration as every other founder.
	found
	// join waits, under a new ID, to be added by the leader.
	join
)

// chooseEntrance decides from what the nodes that answered say, this one
// included. To stay it gives the reason.
//
// A majority that lost its disks looks like a majority that is new. So unless
// all are sure that they are new, founding needs every voter to say that it has
// no state either.
func chooseEntrance(voters, alive []string, heard answers) (entrance, string) {
	allNew := true
	for _, s := range heard {
		if s.Elected {
			return join, ""
		}
		allNew = allNew && s.Past == Newcomer
	}
	for _, name := range slices.Sorted(maps.Keys(heard)) {
		if other := heard[name].Voters; len(other) > 0 && !slices.Equal(other, voters) {
			return stay, fmt.Sprintf("the voters cannot begin: this node's file lists %s, and that of %s lists %s; make them the same",
				list(voters), name, list(other))
		}
	}
	if len(heard.silent(alive)) > 0 {
		return stay, "" // it will answer in a moment, or be found dead
	}
	silent := heard.silent(voters)
	switch {
	case len(silent) == 0, allNew && 2*len(silent) < len(voters):
		return found, ""
	case 2*len(silent) < len(voters):
		return stay, fmt.Sprintf("this voter has no lock state, and %s may have it; start that node, or take it out of voters if it is gone for good", list(silent))
	}
	return stay, ""
}

func list(names []string) string { return strings.Join(names, ", ") }

// form looks for an entrance whenever this node is listed as a voter and has no state.
func (q *Quorum) form(ctx context.Context) {
	began := time.Now()
	pace := q.o.ElectionTimeout / 15
	for wake.After(ctx, pace) {
		voters := q.Voters()
		v := q.voter.Load()
		if !slices.Contains(voters, q.o.Name) || v != nil && v.raft.LastIndex() > 0 {
			q.setObstacle("")
			pace = q.o.ElectionTimeout / 3
			continue
		}
		pace = min(pace+pace/20, q.o.ElectionTimeout/3)
		if q.o.Admitted(ctx) != nil {
			continue
		}
		alive := q.alive()
		heard := q.survey(ctx, slices.Concat(voters, alive), func(s standing) bool { return s.Elected })
		how, obstacle := chooseEntrance(voters, alive, heard)
		if len(heard) == 1 && time.Since(began) < q.o.ElectionTimeout/2 || ctx.Err() != nil {
			continue // gossip may be about to bring news of a cluster
		}
		if err := q.enter(how, voters); err != nil {
			obstacle = err.Error()
		}
		q.setObstacle(obstacle)
	}
}

func (q *Quorum) enter(how entrance, voters []string) error {
	if how == stay {
		return nil
	}
	q.entering.Lock()
	defer q.entering.Unlock()
	if q.discarding {
		return nil
	}
	id := raft.ServerID(q.o.Name)
	if how == join {
		id += raft.ServerID(suffixMark + rand.Text()[:10])
	}
	v := q.voter.Load()
	if v != nil && v.raft.LastIndex() > 0 {
		return nil // a leader got in first
	}
	if v != nil && how == found && v.id != id {
		// The cluster that it waited to join has lost its state as well.
		q.voter.Store(nil)
		v.close()
	}
	if q.voter.Load() == nil {
		if err := q.open(id); err != nil {
			return err
		}
	}
	if how == join {
		return nil
	}
	var first raft.Configuration
	for _, name := range voters {
		first.Servers = append(first.Servers, raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)})
	}
	q.o.Log.Info("founding the lock cluster", "voters", list(voters))
	return q.voter.Load().raft.BootstrapCluster(first).Error()
}

// opening is the command that begins a term. The first one founds the ledger.
func (q *Quorum) opening(ctx context.Context, v *voter) ledger.Command {
	open := &ledger.Open{}
	if v.machine.founded() == 0 {
		var everyone []string
		for _, m := range q.o.Members() {
			everyone = append(everyone, m.Name)
		}
		open.Awaited = suspects(everyone, q.survey(ctx, everyone, nil))
	}
	return ledger.Command{Open: open}
}

// suspects lists the nodes that may hold keys of an earlier ledger, which has been lost.
// If any node remembers one, that is all of them. Otherwise it is those that have locks
// set up and cannot say that they are new, because they or their servers are down.
func suspects(members []string, heard answers) []string {
	var nodes []string
	remembered := false
	for _, s := range heard {
		nodes = append(nodes, s.Users...)
		remembered = remembered || s.Past == Veteran
	}
	if remembered {
		nodes = append(nodes, members...)
	} else {
		nodes = slices.DeleteFunc(nodes, func(name string) bool { return heard[name].Past == Newcomer })
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
