package gossip

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"satchel/internal/model/failover"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
)

// SetServers replaces what this node has last seen of its databases' servers.
func (c *Cluster) SetServers(servers map[string]failover.Server) {
	c.updateRegistry(func(r *registry) {
		if !maps.Equal(servers, r.own.Servers) {
			r.setServers(servers, time.Now().Round(0))
			c.claimDatabases()
		}
	})
	wake.Nudge(c.wake)
}

// claimDatabases renews this run's claim, and has every peer told. The caller holds mu.
func (c *Cluster) claimDatabases() {
	c.registry.claimDatabases(c.roster.info.Databases)
	for who := range c.roster.liveRuns {
		c.contact(who).due = true
	}
}

// Servers lists those that other nodes have for a database, each under its node's name. Changed announces news of them.
func (c *Cluster) Servers(database string) []failover.Named {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.otherServers(database)
}

func (c *Cluster) otherServers(database string) []failover.Named {
	return slices.DeleteFunc(c.registry.servers(database), func(s failover.Named) bool { return c.roster.forgotten[s.Name] })
}

// noteServers announces any news of servers in an admitted run's greeting. The caller holds mu.
func (c *Cluster) noteServers(greeter claim, known []claim, seenBefore time.Time) {
	// A claim that was not admitted comes again and again, and is no news.
	isNews := !c.registry.owners[greeter.Name()].ServersSeen.Equal(seenBefore)
	if isNews {
		c.passOnServers(greeter)
	}
	if c.registry.noteHearsay(known) || isNews {
		c.unsaved = true
		c.changed.Fire()
	}
}

// passOnServers has the other nodes beside a run's databases greeted, as they may not reach that run themselves.
// The caller holds mu.
func (c *Cluster) passOnServers(news claim) {
	for _, owner := range c.registry.owners {
		if owner.Run != news.Run && owner.hasServerOf(news) && c.roster.liveRuns[owner.Run] != nil {
			c.contact(owner.Run).due = true
			wake.Nudge(c.wake)
		}
	}
}

func (c claim) hasServerOf(other claim) bool {
	for database := range c.Servers {
		if _, has := other.Servers[database]; has {
			return true
		}
	}
	return false
}

func (r *registry) setServers(servers map[string]failover.Server, now time.Time) {
	r.own.Servers = servers
	if !now.After(r.own.ServersSeen) {
		now = r.own.ServersSeen.Add(time.Nanosecond)
	}
	r.own.ServersSeen = now
}

// claimDatabases leaves out one whose server has never answered, as that may turn out to be a standby.
func (r *registry) claimDatabases(listed []string) {
	r.own.Databases = slices.DeleteFunc(slices.Clone(listed), func(database string) bool {
		server, isReported := r.own.Servers[database]
		return isReported && (!server.IsKnown() || server.IsStandby)
	})
	r.own.Accepted = slices.DeleteFunc(slices.Clone(r.own.Accepted), func(database string) bool { return !slices.Contains(r.own.Databases, database) })
	r.mergeFences(nil)
}

// noteAcceptedDatabases looks for this run among those that a peer has accepted.
func (r *registry) noteAcceptedDatabases(known []claim) {
	for _, c := range known {
		if c.Run == r.own.Run && !r.isFenced(r.own) {
			r.own.Accepted = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.own.Accepted, c.Databases))))
		}
	}
}

// noteHearsay keeps what an admitted peer knows of other servers of this node's databases. A former primary that
// returns must learn of its successor even while that is down. It reports whether there is news.
func (r *registry) noteHearsay(known []claim) (hasNews bool) {
	for _, c := range known {
		owner := r.owners[c.Name()]
		isLater := c.ServersSeen.After(r.hearsay[c.Name()].ServersSeen) && (c.Run == owner.Run || !owner.descendsFrom(c))
		if c.Name() != r.own.Name() && c.hasServerOf(r.own) && isLater {
			r.hearsay[c.Name()] = c
			hasNews = true
		}
	}
	return hasNews
}

// servers takes each other node's latest report, and sorts them by name.
func (r *registry) servers(database string) (servers []failover.Named) {
	latest := maps.Clone(r.owners)
	for name, c := range r.hearsay {
		if c.ServersSeen.After(latest[name].ServersSeen) {
			latest[name] = c
		}
	}
	for name, c := range latest {
		if server := c.Servers[database]; server.IsKnown() && !r.isFenced(c) {
			servers = append(servers, failover.Named{Name: name, Server: server})
		}
	}
	slices.SortFunc(servers, func(a, b failover.Named) int { return cmp.Compare(a.Name, b.Name) })
	return servers
}

// isServerUp is for a rival whose node does not answer, while a run at another address claims one of its databases with
// a later timeline. If a standby still streams on the rival's, there was no failover, and that run has a
// restored backup. It also returns the runs that must be looked up first.
func (r *registry) isServerUp(rival, c claim, found lookupResults) (isUp bool, unasked []peer.Run) {
	isWitness := func(other claim) bool {
		return slices.ContainsFunc(c.Databases, func(database string) bool {
			claimed, theirs := c.Servers[database], rival.Servers[database]
			return claimed.Supersedes(theirs) && !claimed.WasStandby && other.Servers[database].Follows(theirs)
		})
	}
	if c.Address() == rival.Address() {
		return false, nil
	}
	isUp = isWitness(r.own)
	for _, owner := range r.owners {
		answer, wasAsked := found[owner.Run]
		switch {
		case !isWitness(owner):
		case !wasAsked:
			unasked = append(unasked, owner.Run)
		case answer.responder != nil && isWitness(*answer.responder):
			isUp = true
		}
	}
	return isUp, unasked
}
