package node

import (
	"context"
	"path/filepath"

	"satchel/internal/admin/config"
	"satchel/internal/admin/control"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/replication/safedelete"
)

func (n *node) startDeletes(c *config.Config) {
	n.deletes = safedelete.Start(safedelete.Options{
		Databases: c.Databases, Port: n.port, Endpoint: n.endpoint, Host: n.host, Log: n.Log,
		Node: c.Name, SavedDir: filepath.Join(c.DataDir, savedDir),
		Map: func() placement.Map { return n.currentConfig().Tables },
	})
}

// Delete implements control.Node.
func (n *node) Delete(ctx context.Context, request control.DeleteRequest, watch status.Watcher) (control.Deletion, error) {
	return n.deletes.Delete(ctx, request, watch)
}
