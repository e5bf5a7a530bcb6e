package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/schema"
)

const (
	sitePath = "/site"
	// siteTimeout is how long status waits for each peer, and for each database.
	siteTimeout = 3 * time.Second
)

// siteReport is what one node reports of itself and its own databases.
type siteReport struct {
	Databases []status.Database `json:"databases"`
	Streams   []status.Stream   `json:"streams"`
	Tables    []status.Table    `json:"tables"`
	Problems  []string          `json:"problems"`
	Fenced    []status.Fenced   `json:"fenced"`
	Moves     []status.Move     `json:"moves,omitempty"`
	// Guests are those that the node feeds. Streams has its streams to them, and Disagreements how their files differ from its own.
	Guests        []status.Guest `json:"guests,omitempty"`
	Disagreements []string       `json:"disagreements,omitempty"`
	// Backlogs has the queued bytes by origin, then by replica.
	Backlogs map[string]map[string]int64 `json:"backlogs"`
	// Ignored has the projections that a replica's file defines otherwise, by origin, then by replica.
	Ignored map[string]map[string][]string `json:"ignored,omitempty"`
	// Unlisted has the databases whose tables were asked for, and could not be listed.
	Unlisted []string `json:"unlisted,omitempty"`
	// AwayMembers has the seconds since the node last heard from each dead member, and AwayStreams what it knows of their streams.
	AwayMembers map[string]float64 `json:"away_members,omitempty"`
	AwayStreams []figures          `json:"away_streams,omitempty"`
}

func statusTimeout(withTables bool) time.Duration {
	if withTables {
		return 3 * siteTimeout
	}
	return siteTimeout
}

func (n *node) servePeers() {
	peer.Serve(n.port, serverPath, n.serveServer)
	peer.Serve(n.port, sitePath, func(ctx context.Context, withTables bool) (siteReport, error) {
		site := n.localReport(ctx, withTables)
		if n.cluster != nil {
			n.noteAway(&site, time.Now())
		}
		return site, nil
	})
}

func (n *node) localReport(ctx context.Context, withTables bool) siteReport {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout(withTables)/2)
	defer cancel()
	site := siteReport{Backlogs: map[string]map[string]int64{}}
	site.Ignored = map[string]map[string][]string{}
	if n.cluster != nil {
		guests := n.guests.View(time.Now())
		site.Guests = guests.Guests
		site.Streams = n.withOwnCauses(guests.Streams)
		site.Disagreements = guests.Disagreements
		site.Problems = slices.Concat(n.cluster.Problems(), n.locks.Problems(), guests.Problems, guestProblems(n.currentConfig().Guests, n.cluster.Members()))
		site.Fenced = n.cluster.Fenced()
	}
	n.mu.Lock()
	if n.refused != nil {
		site.Problems = append(site.Problems, "the edited file was refused, and the last one is still in force until the next `satchel reload`: "+n.refused.Error())
	}
	n.mu.Unlock()
	for _, db := range n.sorted() {
		fault, pending := db.health()
		report := status.Database{Name: db.name, Node: n.name}
		problem := errors.Join(fault, pending)
		report.State, problem = db.currentStanding().describe(problem)
		report.IsDown = report.State == "" && pg.Unreachable(fault)
		report.IsSlotUnknown = report.IsDown
		if o := db.origin.Load(); o != nil {
			var stuck error
			report.QueueBytes, stuck = o.queue.Usage()
			problem = errors.Join(problem, stuck)
			site.Backlogs[db.name] = map[string]int64{}
			for _, replica := range db.inForce().Replicas(db.name) {
				site.Backlogs[db.name][replica] = o.queue.Backlog(replica)
			}
			if o.capture.IsServerBusy() {
				site.Problems = append(site.Problems, fmt.Sprintf("the streams from %q wait while PostgreSQL decodes a large transaction, "+
					"such as a table's rewrite; let it finish, as a restart of the node would begin that work anew", db.name))
			}
			site.Ignored[db.name] = o.IgnoredDefinitions()
			var err error
			report.SlotBytes, err = schema.SlotBytes(ctx, db.pool)
			report.IsSlotUnknown = err != nil && report.State != status.Standby
		}
		if fault == nil {
			moves, heldUp := db.moves.Report()
			site.Moves = append(site.Moves, moves...)
			problem = errors.Join(problem, heldUp)
		}
		if problem != nil {
			report.Error = problem.Error()
		}
		if withTables && fault == nil {
			report.LeftOut, _ = replica.ListLeftOut(ctx, db.pool) // a database that does not answer is reported below
		}
		site.Databases = append(site.Databases, report)
		site.Streams = append(site.Streams, db.streams(ctx)...)
		if withTables && fault == nil {
			tables, err := db.tables(ctx)
			noteProjections(tables, db.name, db.inForce())
			site.Tables = append(site.Tables, tables...)
			if err != nil {
				site.Unlisted = append(site.Unlisted, db.name)
				site.Problems = append(site.Problems, fmt.Sprintf("cannot list the tables of %q: %v", db.name, err))
			}
		}
	}
	for _, s := range site.Streams {
		site.Problems = append(site.Problems, s.Differences()...)
	}
	site.Problems = append(site.Problems, n.unused(ctx, withTables)...)
	return site
}

// Status implements control.Node.
func (n *node) Status(ctx context.Context, withTables bool) (status.Report, error) {
	if n.directory != nil {
		return n.statusAsGuest(ctx, withTables), nil
	}
	asked := time.Now()
	members := n.cluster.Members()
	sites := make([]siteReport, len(members))
	errs := make([]error, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, statusTimeout(withTables))
			defer cancel()
			switch {
			case m.Name == n.name:
				sites[i] = n.localReport(ctx, withTables)
			case m.Alive:
				sites[i], errs[i] = peer.Call[bool, siteReport](ctx, n.port, m.Peer(), sitePath, withTables)
			default:
				errs[i] = errors.New("gossip has lost it")
			}
			if errs[i] == nil {
				members[i].LastSeen = time.Now()
				n.cluster.NoteHeard(m.Name)
				n.lastKnown.streams.note(sites[i], asked)
			}
		})
	}
	asking.Wait()
	takeLaterSightings(members, sites, asked)
	report := mergeReports(n.name, members, sites, errs, n.lastKnown.streams.lookUp)
	if withTables {
		report.Tables = append(report.Tables, n.lastKnown.tables.update(databasesOf(members), sites, asked)...)
	}
	for i, m := range members {
		if m.Alive && m.Name != n.name {
			way, relay := n.port.WayTo(m.Peer())
			report.Members[i].Link = status.Link(way)
			report.Members[i].Via = relay
		}
	}
	noteFiles(&report, members)
	report.Version = n.Version
	report.RaftLeader = n.locks.Leader()
	if report.RaftLeader == "" && len(n.currentConfig().Voters) > 0 {
		report.Notes = append(report.Notes, "the voters have no leader in this node's reach, so locks through them wait; "+
			"if that lasts, start a majority of the voters, or see \"Losing most voters\" in the manual")
	}
	homes, problems := n.locks.Homes()
	report.Homes = homes
	report.Problems = append(report.Problems, problems...)
	return report, nil
}

// noteAway tells the asker what this node knows of the members that gossip has lost, as the asker may have started since.
func (n *node) noteAway(site *siteReport, now time.Time) {
	site.AwayMembers = map[string]float64{}
	for _, m := range n.cluster.Members() {
		if m.Alive || m.LastSeen.IsZero() {
			continue
		}
		site.AwayMembers[m.Name] = now.Sub(m.LastSeen).Seconds()
		for _, key := range streamsOf(m) {
			if known, isKnown := n.lastKnown.streams.lookUp(key, now); isKnown {
				site.AwayStreams = append(site.AwayStreams, known)
			}
		}
	}
}
