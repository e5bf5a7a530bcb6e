package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"satchel/gossip"
	"satchel/internal/peer"
	"satchel/internal/placement"
	"satchel/internal/schema"
	"satchel/internal/status"
)

const (
	sitePath = "/site"
	// sitePatience is how long status waits for each peer, and for each database.
	sitePatience = 3 * time.Second
)

// siteReport is what one node knows at first hand.
type siteReport struct {
	Databases []status.Database `json:"databases"`
	Streams   []status.Stream   `json:"streams"`
	Tables    []status.Table    `json:"tables"`
	Problems  []string          `json:"problems"`
	// Backlogs has the queued bytes by origin, then by replica.
	Backlogs map[string]map[string]int64 `json:"backlogs"`
}

func patience(withTables bool) time.Duration {
	if withTables {
		return 3 * sitePatience
	}
	return sitePatience
}

func (n *node) servePeers() {
	peer.Serve(n.port, sitePath, func(ctx context.Context, withTables bool) (siteReport, error) { return n.site(ctx, withTables), nil })
}

func (n *node) site(ctx context.Context, withTables bool) siteReport {
	ctx, cancel := context.WithTimeout(ctx, patience(withTables)/2)
	defer cancel()
	site := siteReport{Backlogs: map[string]map[string]int64{}, Problems: slices.Concat(n.cluster.Problems(), n.locks.Problems())}
	n.mu.Lock()
	if n.refused != nil {
		site.Problems = append(site.Problems, "the edited file was refused, and the last one is still in force: "+n.refused.Error())
	}
	n.mu.Unlock()
	for _, db := range n.sorted() {
		fault, pending := db.health()
		report, problem := status.Database{Name: db.name, Node: n.name}, errors.Join(fault, pending)
		if o := db.origin.Load(); o != nil {
			var stuck error
			report.QueueBytes, stuck = o.queue.Usage()
			problem, site.Backlogs[db.name] = errors.Join(problem, stuck), map[string]int64{}
			for _, replica := range n.currentConfig().Tables.Replicas(db.name) {
				site.Backlogs[db.name][replica] = o.queue.Backlog(replica)
			}
			report.SlotBytes, _ = schema.SlotBytes(ctx, db.pool) // a database that is down is reported as such
		}
		if problem != nil {
			report.Error = problem.Error()
		}
		site.Databases, site.Streams = append(site.Databases, report), append(site.Streams, db.applier.Streams()...)
		if withTables && fault == nil {
			tables, err := db.tables(ctx)
			if site.Tables = append(site.Tables, tables...); err != nil {
				site.Problems = append(site.Problems, fmt.Sprintf("cannot list the tables of %q: %v", db.name, err))
			}
		}
	}
	return site
}

func (db *database) tables(ctx context.Context) (tables []status.Table, _ error) {
	locals, err := schema.Tables(ctx, db.pool)
	for _, local := range locals {
		t := status.Table{Name: local.Table.Path[0], Database: db.name, Role: status.Unique, Origin: local.Origin}
		if local.Published {
			t.Role = status.Primary
		} else if local.Origin != "" {
			t.Role = status.Replica
		}
		tables = append(tables, t)
	}
	return tables, err
}

// Status implements control.Node.
func (n *node) Status(ctx context.Context, withTables bool) (status.Report, error) {
	members := n.cluster.Members()
	sites, errs := make([]siteReport, len(members)), make([]error, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, patience(withTables))
			defer cancel()
			switch {
			case m.Name == n.name:
				sites[i] = n.site(ctx, withTables)
			case m.Alive:
				sites[i], errs[i] = peer.Call[bool, siteReport](ctx, n.port, m.Address, sitePath, withTables)
			default:
				errs[i] = errors.New("gossip has lost it")
			}
		})
	}
	asking.Wait()
	report := assemble(n.name, members, sites, errs, n.lastHeard(members, sites, errs))
	report.Version, report.RaftLeader = n.Version, n.locks.Leader()
	return report, nil
}

// heard is a stream's last report, and when it came.
type heard struct {
	status.Stream
	when time.Time
}

type streamKey struct{ origin, replica string }

// lastHeard remembers each stream's last report, for when its node cannot be asked.
func (n *node) lastHeard(members []gossip.Member, sites []siteReport, errs []error) func(streamKey) (heard, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.heard == nil {
		n.heard = map[streamKey]heard{}
	}
	for i := range members {
		for _, s := range sites[i].Streams {
			if errs[i] == nil {
				n.heard[streamKey{s.Origin, s.Replica}] = heard{s, time.Now()}
			}
		}
	}
	return func(key streamKey) (heard, bool) {
		n.mu.Lock()
		defer n.mu.Unlock()
		last, ok := n.heard[key]
		return last, ok
	}
}

// assemble puts the sites' reports together. The streams that the maps call for
// and that no site reported are offline.
func assemble(self string, members []gossip.Member, sites []siteReport, errs []error, last func(streamKey) (heard, bool)) status.Report {
	report := status.Report{Node: self}
	streams, backlogs, silent := map[streamKey]status.Stream{}, map[string]map[string]int64{}, map[string]string{}
	answered := map[string]bool{}
	for i, m := range members {
		member := status.Member{Name: m.Name, State: status.Dead, Address: m.Address, LastSeen: m.LastSeen, Databases: m.Databases}
		if m.Alive {
			member.State = status.Alive
		}
		report.Members = append(report.Members, member)
		report.Databases, report.Tables = append(report.Databases, sites[i].Databases...), append(report.Tables, sites[i].Tables...)
		for _, problem := range sites[i].Problems {
			report.Problems = append(report.Problems, m.Name+": "+problem)
		}
		for _, s := range sites[i].Streams {
			streams[streamKey{s.Origin, s.Replica}] = s
		}
		for _, name := range m.Databases {
			if answered[name] = answered[name] || errs[i] == nil; errs[i] != nil {
				silent[name] = fmt.Sprintf("node %q does not answer: %v", m.Name, errs[i])
			} else {
				backlogs[name] = sites[i].Backlogs[name]
			}
		}
		for _, other := range members[:i] {
			report.Disagreements = append(report.Disagreements, placement.Disagreements(siteOf(other), siteOf(m))...)
		}
	}
	for _, m := range members {
		for _, key := range streamsOf(m) {
			if _, known := streams[key]; !known && !answered[key.replica] {
				streams[key] = unheard(key, silent[key.replica], last)
			}
		}
	}
	for key, s := range streams {
		s.QueuedBytes = backlogs[key.origin][key.replica]
		report.Streams = append(report.Streams, s)
	}
	slices.SortFunc(report.Streams, func(a, b status.Stream) int {
		return slices.Compare([]string{a.Origin, a.Replica}, []string{b.Origin, b.Replica})
	})
	return report
}

func siteOf(m gossip.Member) placement.Site {
	return placement.Site{Node: m.Name, Databases: m.Databases, Tables: m.Tables}
}

// streamsOf lists the streams that a node's map gives its own databases.
func streamsOf(m gossip.Member) (keys []streamKey) {
	for _, name := range m.Databases {
		for _, origin := range m.Tables.Origins(name) {
			keys = append(keys, streamKey{origin, name})
		}
		for _, replica := range m.Tables.Replicas(name) {
			keys = append(keys, streamKey{name, replica})
		}
	}
	return keys
}

func unheard(key streamKey, why string, last func(streamKey) (heard, bool)) status.Stream {
	fault := &status.Fault{
		Cause: fmt.Sprintf("cannot reach the node beside %q", key.replica), Detail: why,
		Remedy: "check that node and the link; its changes wait in the origin's queue",
	}
	if why == "" {
		fault.Cause = fmt.Sprintf("no known node has a database %q", key.replica)
		fault.Remedy = "start that node, or correct the name in the map"
	}
	s := status.Stream{
		Origin: key.origin, Replica: key.replica, State: status.Offline, Error: fault.Error(), Cause: fault.Cause, Remedy: fault.Remedy,
		StalenessSeconds: status.NeverCurrent.Seconds(),
	}
	if h, ok := last(key); ok {
		since := time.Since(h.when).Seconds()
		s.LatencySeconds, s.StalenessSeconds = h.LatencySeconds, h.StalenessSeconds+since+patience(true).Seconds()
		if h.CommitAgeSeconds > 0 {
			s.CommitAgeSeconds = h.CommitAgeSeconds + since
		}
	}
	return s
}
