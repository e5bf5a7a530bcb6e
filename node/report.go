package node

import (
	"fmt"
	"slices"
	"time"

	"satchel/gossip"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

type streamKey struct{ origin, replica string }

// lastFigures looks up what a stream's figures are at some time, if it has stood still since its last report.
type lastFigures func(streamKey, time.Time) (figures, bool)

// mergeReports puts the sites' reports together. The streams that the maps call for
// and that no site reported are offline.
func mergeReports(self string, members []gossip.Member, sites []siteReport, errs []error, last lastFigures) status.Report {
	report := status.Report{Node: self}
	streams := map[streamKey]status.Stream{}
	backlogs := map[string]map[string]int64{}
	silent := map[string]string{}
	answered := map[string]bool{}
	for i, m := range members {
		member := status.Member{Name: m.Name, State: status.Dead, Address: m.Address, LastSeen: m.LastSeen, Databases: m.Databases}
		if m.Alive {
			member.State = status.Alive
			member.IsSilent = errs[i] != nil
		}
		member.Standby = slices.DeleteFunc(slices.Clone(m.Waiting), func(name string) bool {
			return slices.ContainsFunc(sites[i].Databases, func(d status.Database) bool { return d.Name == name && d.State == status.FencedDatabase })
		})
		report.Members = append(report.Members, member)
		report.Databases = append(report.Databases, sites[i].Databases...)
		report.Guests = append(report.Guests, sites[i].Guests...)
		report.Disagreements = append(report.Disagreements, sites[i].Disagreements...)
		report.Tables = append(report.Tables, sites[i].Tables...)
		report.Moves = append(report.Moves, sites[i].Moves...)
		for _, problem := range sites[i].Problems {
			report.Problems = append(report.Problems, m.Name+": "+problem)
		}
		for _, fenced := range sites[i].Fenced {
			if !slices.ContainsFunc(report.Fenced, func(f status.Fenced) bool { return f.Name == fenced.Name && f.Address == fenced.Address }) {
				report.Fenced = append(report.Fenced, fenced)
				report.Problems = append(report.Problems, fenced.Error)
			}
		}
		for _, s := range sites[i].Streams {
			streams[streamKey{s.Origin, s.Replica}] = s
		}
		for _, name := range m.Databases {
			answered[name] = answered[name] || errs[i] == nil
			if errs[i] != nil {
				silent[name] = fmt.Sprintf("node %q does not answer: %v", m.Name, errs[i])
			} else {
				backlogs[name] = sites[i].Backlogs[name]
			}
		}
		for _, other := range members[:i] {
			report.Disagreements = append(report.Disagreements, placement.Disagreements(siteOf(other), siteOf(m))...)
		}
		report.Disagreements = append(report.Disagreements, ignoredDefinitions(m, sites[i].Ignored, members)...)
	}
	correctSources(report.Tables)
	noteMoves(&report, report.Moves)
	for _, m := range members {
		for _, key := range streamsOf(m) {
			if _, known := streams[key]; known || answered[key.replica] {
				continue
			}
			streams[key] = offlineStream(key, whyUnreported(key, members, silent), last)
		}
	}
	for key, s := range streams {
		s.QueuedBytes = backlogs[key.origin][key.replica]
		report.Streams = append(report.Streams, s)
	}
	slices.SortFunc(report.Streams, compareStreams)
	return report
}

// takeLaterSightings gives each dead member the latest time at which any site has heard from it.
func takeLaterSightings(members []gossip.Member, sites []siteReport, asked time.Time) {
	for i, m := range members {
		for _, site := range sites {
			seconds, isAway := site.AwayMembers[m.Name]
			seen := asked.Add(-time.Duration(seconds * float64(time.Second)))
			if isAway && seen.After(members[i].LastSeen) {
				members[i].LastSeen = seen
			}
		}
	}
}

// databasesOf includes those on standbys, as nobody serves a database in the midst of a failover.
func databasesOf(members []gossip.Member) (names []string) {
	for _, m := range members {
		names = append(names, siteOf(m).Databases...)
	}
	return names
}

// noteMoves gives a report the moves that wait, once each.
func noteMoves(report *status.Report, moves []status.Move) {
	report.Moves = status.MergeMoves(moves)
	for _, m := range report.Moves {
		report.Problems = append(report.Problems, m.Waits())
	}
}

func compareStreams(a, b status.Stream) int {
	return slices.Compare([]string{a.Origin, a.Replica}, []string{b.Origin, b.Replica})
}

// siteOf includes standbys, so that a file which was forgotten there shows before a failover.
func siteOf(m gossip.Member) placement.Site {
	return placement.Site{Node: m.Name, Databases: slices.Concat(m.Databases, m.Waiting), Tables: m.Tables}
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

// whyUnreported says why no node has reported a stream. Silent says, by database, why its node does not answer.
func whyUnreported(key streamKey, members []gossip.Member, silent map[string]string) *status.Fault {
	knowsGuest := slices.IndexFunc(members, func(m gossip.Member) bool { return slices.Contains(m.GuestDatabases, key.replica) })
	reporter := key.replica
	// Only its origin's node hears from a guest.
	if knowsGuest >= 0 && silent[key.origin] != "" {
		reporter = key.origin
	}
	switch {
	case silent[reporter] != "":
		return &status.Fault{
			Cause: fmt.Sprintf("cannot reach the node beside %q", reporter), Detail: silent[reporter],
			Remedy: "check that node and the link; its changes wait in the origin's queue",
		}
	case slices.ContainsFunc(members, func(m gossip.Member) bool { return slices.Contains(m.Waiting, key.replica) }):
		return &status.Fault{
			Cause:  fmt.Sprintf("no known node is beside the primary server of %q", key.replica),
			Remedy: "start that node, or promote a standby; its changes wait in the origin's queue",
		}
	case knowsGuest >= 0:
		return &status.Fault{
			Cause:  fmt.Sprintf("the node beside %q has no [[guests]] entry with the database %q", key.origin, key.replica),
			Remedy: fmt.Sprintf("copy the entry there from the file at %s, and reload", members[knowsGuest].Name),
		}
	default:
		return &status.Fault{
			Cause:  fmt.Sprintf("no known node has a database %q", key.replica),
			Remedy: "start that node, or correct the name in the map; a guest's database must be listed in its [[guests]] entry",
		}
	}
}

// offlineStream stands in for a report that has not come.
func offlineStream(key streamKey, fault *status.Fault, last lastFigures) status.Stream {
	s := status.Stream{
		Origin: key.origin, Replica: key.replica, State: status.Offline, Error: fault.Error(), Cause: fault.Cause, Remedy: fault.Remedy,
		StalenessSeconds: status.NeverCurrent.Seconds(),
	}
	if known, isKnown := last(key, time.Now()); isKnown {
		s.LatencySeconds = known.Latency
		s.CommitAgeSeconds = known.CommitAge
		s.StalenessSeconds = known.Staleness
	}
	return s
}
