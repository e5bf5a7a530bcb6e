package node

import (
	"context"
	"path/filepath"

	"satchel/internal/admin/config"
	"satchel/internal/admin/control"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/replication/safedelete"
)

func (n *node) startDeletes(c *config.Config) {
	n.deletes = safedelete.Start(safedelete.Options{
		Databases: n.targets(), Port: n.port, Endpoint: n.endpoint, Host: n.deleteHost, Log: n.Log,
		Node: c.Name, SavedDir: filepath.Join(c.DataDir, savedDir),
		Map: func() placement.Map { return n.mapInForce().WithoutReplicas(n.guestDatabases()) },
	})
}

func (n *node) deleteHost(database string) (peer.Run, error) {
	if err := n.refuseAsGuest(); err != nil {
		return "", err
	}
	return n.membership.Host(database)
}

// Delete implements control.Node.
func (n *node) Delete(ctx context.Context, request control.DeleteRequest, watch status.Watcher) (control.Deletion, error) {
	if err := n.refuseAsGuest(); err != nil {
		return control.Deletion{}, err
	}
	return n.deletes.Delete(ctx, request, watch)
}
