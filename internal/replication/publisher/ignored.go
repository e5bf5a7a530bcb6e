package publisher

import "maps"

// IgnoredDefinitions lists, by replica, the projections that its file defined otherwise than the origin's when it last asked for anything.
func (o *Origin) IgnoredDefinitions() map[string][]string {
	o.mu.Lock()
	rules := o.rules
	atReplicas := maps.Clone(o.replicaRules)
	o.mu.Unlock()
	ignored := map[string][]string{}
	for replica, atReplica := range atReplicas {
		if names := rules.IgnoredDefinitions(o.Name, replica, atReplica); names != nil {
			ignored[replica] = names
		}
	}
	return ignored
}
