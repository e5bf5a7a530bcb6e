package publisher

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/platform/disk"
)

// grant is the origin's own record of what a guest was given, and from when. The queue keeps older changes
// for other replicas, and a guest may name any position and any table.
type grant struct {
	// Rules are the origin's for the guest. No change before Since is sent under them.
	Rules  placement.Map           `json:"rules"`
	Since  change.Position         `json:"since"`
	Tables map[uint32]grantedTable `json:"tables"`
}

// grantedTable has the version in which a table was first sent, and the name under which it was last.
type grantedTable struct {
	First uint64 `json:"first"`
	placement.Table
}

// grants keeps those of one origin in a file. If that is lost, each guest takes a copy.
type grants struct {
	path string

	mu        sync.Mutex
	byReplica map[string]grant
}

func loadGrants(path string) *grants {
	g := &grants{path: path}
	if err := disk.ReadJSON(path, &g.byReplica); err != nil || g.byReplica == nil {
		g.byReplica = map[string]grant{}
	}
	return g
}

func (g *grants) get(replica string) grant {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byReplica[replica]
}

// begin replaces a replica's grant, unless that is for the same rules and epoch.
func (g *grants) begin(replica string, rules placement.Map, since change.Position) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byReplica[replica].holds(rules, since) {
		return nil
	}
	return g.put(replica, grant{Rules: rules, Since: since})
}

func (g grant) holds(rules placement.Map, head change.Position) bool {
	return !g.Since.IsZero() && g.Since.Epoch == head.Epoch && g.Rules.Equal(rules)
}

// add records tables before they are sent.
func (g *grants) add(replica string, entries []catalog.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	next := g.byReplica[replica]
	all := map[uint32]grantedTable{}
	maps.Copy(all, next.Tables)
	for _, e := range entries {
		all[e.Table.OID] = grantedTable{First: cmp.Or(all[e.Table.OID].First, e.Version), Table: e.Table.Table}
	}
	if reflect.DeepEqual(all, next.Tables) {
		return nil
	}
	next.Tables = all
	return g.put(replica, next)
}

// keepOnly forgets the grants that a new map may widen.
func (g *grants) keepOnly(origin string, m placement.Map) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	isChanged := false
	for replica, given := range g.byReplica {
		rules := m.Between(origin, replica)
		if given.Rules.Equal(rules) {
			continue
		}
		isChanged = true
		if !addsOnlyOthersRules(given.Rules, rules, origin, replica) {
			delete(g.byReplica, replica)
			continue
		}
		given.Rules = rules
		g.byReplica[replica] = given
	}
	if !isChanged {
		return nil
	}
	return g.save(g.byReplica)
}

// addsOnlyOthersRules reports whether a map is an earlier one with more rules that send nothing to the replica.
func addsOnlyOthersRules(before, after placement.Map, origin, replica string) bool {
	for _, rule := range after {
		one := placement.Map{rule}
		if len(before) > 0 && before[:1].Equal(one) {
			before = before[1:]
		} else if slices.Contains(one.Replicas(origin), replica) {
			return false
		}
	}
	return len(before) == 0
}

func (g *grants) put(replica string, next grant) error {
	all := maps.Clone(g.byReplica)
	all[replica] = next
	if err := g.save(all); err != nil {
		return err
	}
	g.byReplica = all
	return nil
}

// save is durable, as a guest would miss the rows of a table that was sent and then forgotten.
func (g *grants) save(all map[string]grant) error {
	if err := disk.WriteJSON(g.path, all); err != nil {
		return err
	}
	return disk.SyncFolder(g.path)
}

// currentGrant returns the guest's grant under today's rules. A new one starts after every commit so far.
func (r *subscription) currentGrant(ctx context.Context) (grant, error) {
	rules := r.originRules.Between(r.Name, r.Replica)
	head, _ := r.Queue.Head()
	if given := r.grants.get(r.Replica); given.holds(rules, head) {
		return given, nil
	}
	if _, fault := r.health(); fault != nil {
		return grant{}, fault
	}
	since, err := r.Capture.Mark(ctx)
	if err == nil {
		err = r.grants.begin(r.Replica, rules, since)
	}
	return r.grants.get(r.Replica), err
}
