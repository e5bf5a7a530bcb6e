package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"satchel/internal/admin/config"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/replication/guest"
)

var errGuest = errors.New("this node is a guest, where locks, `delete` and `forget` do not work; use them at a member")

// refuseAsGuest fails what only a member may do.
func (n *node) refuseAsGuest() error {
	if n.directory != nil {
		return errGuest
	}
	return nil
}

// joinAsGuest names this run to the members, which tell a guest from its clone by that.
func (n *node) joinAsGuest(c *config.Config) error {
	n.directory = guest.NewDirectory(guest.DirectoryOptions{
		Port:    n.port,
		Join:    func() []string { return n.currentConfig().Join },
		Map:     func() placement.Map { return n.currentConfig().Tables.For(c.DatabaseNames()...) },
		Streams: n.localStreams,
		GuestOf: func() []string { return keyTexts(n.currentConfig().GuestOf) },
		Interrupt: func(origin string) {
			for _, db := range n.databases {
				db.applier.Interrupt(origin)
			}
		},
	})
	n.membership = asGuest{n.directory}
	return n.port.Guard(peer.NewRun(n.name, c.Listen), func(context.Context, peer.Run) error { return nil })
}

func (n *node) localStreams() (streams []status.Stream) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, db := range n.sorted() {
		streams = append(streams, db.streams(ctx)...)
	}
	return streams
}

// statusAsGuest has the guest's own databases and streams, and the members that feed them.
func (n *node) statusAsGuest(ctx context.Context, withTables bool) status.Report {
	c := n.currentConfig()
	asked := time.Now()
	site := n.localReport(ctx, withTables)
	self := status.Guest{Name: n.name, State: status.Alive, Node: n.name, Address: c.Listen, LastSeen: time.Now(), Databases: c.DatabaseNames()}
	report := status.Report{
		Node:          n.name,
		Version:       n.Version,
		IsGuest:       true,
		Disagreements: n.directory.Disagreements(),
		Members:       n.directory.Members(time.Now()),
		Guests:        []status.Guest{self},
		Databases:     site.Databases,
		Streams:       slices.SortedFunc(slices.Values(site.Streams), compareStreams),
		Tables:        site.Tables,
	}
	if withTables {
		report.Tables = append(report.Tables, n.lastKnown.tables.update(c.DatabaseNames(), []siteReport{site}, asked)...)
	}
	for _, problem := range append(site.Problems, n.directory.Problems()...) {
		report.Problems = append(report.Problems, n.name+": "+problem)
	}
	noteMoves(&report, site.Moves)
	return report
}
