package node

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"satchel/internal/model/failover"
	"satchel/internal/platform/peer"
)

// News of a promotion takes up to lookEvery to come by itself. A `wait` that began after it must not rest on the former
// primary, so the origin asks its standbys first.

const (
	serverPath = "/server"
	// askStandbyTimeout is how long the node beside a standby has to answer. One that is away must not hold `wait` up.
	askStandbyTimeout = 2 * time.Second
)

// serveServer looks at a database's servers, and answers with the one that the node goes by.
func (n *node) serveServer(ctx context.Context, database string) (failover.Server, error) {
	db := n.databases[database]
	if db == nil {
		return failover.Server{}, fmt.Errorf("node %q has no database %q", n.name, database)
	}
	return db.look(ctx).Host.Server, nil
}

// refusePromoted fails if any server of the database that can be asked now has left this node's behind.
func (db *database) refusePromoted(ctx context.Context) error {
	began := db.currentStanding()
	if began.hasSeveralHosts() {
		db.look(ctx)
	}
	if db.hasLeft(began) {
		return errServerChanged
	}
	ctx, cancel := context.WithTimeout(ctx, askStandbyTimeout)
	defer cancel()
	var asking errgroup.Group
	for _, other := range db.node.membership.Servers(db.name) {
		member, _ := db.node.cluster.Member(other.Name)
		if !member.Alive || !other.IsRelatedTo(began.Host.Server) {
			continue
		}
		asking.Go(func() error {
			now, err := peer.Call[string, failover.Server](ctx, db.node.port, member.Peer(), serverPath, db.name)
			if err == nil && now.Supersedes(began.Host.Server) {
				return errServerChanged
			}
			return nil
		})
	}
	return asking.Wait()
}
