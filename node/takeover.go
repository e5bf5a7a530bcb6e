package node

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/admin/config"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/replication/schema"
)

// refusedMap is a configuration whose map leaves out some of a database's replica tables.
type refusedMap struct {
	config  *config.Config
	leftOut []string
}

// isConfirmedBy reports whether the operator has reloaded since the refusal, and still leaves out the same tables.
func (r refusedMap) isConfirmedBy(c *config.Config, leftOut []string) bool {
	return r.config != c && slices.Equal(r.leftOut, leftOut)
}

// takeOver records this node as the database's. If another one served it last, this node's file may have missed
// an edit. So a map that would make ordinary tables of some replicas is refused, as those would then count as current.
func (db *database) takeOver(ctx context.Context, conn *pgx.Conn, c *config.Config) error {
	last, err := schema.LastNode(ctx, conn)
	if err != nil {
		return err
	}
	if last != "" && last != db.node.name {
		leftOut, err := schema.LeftOutReplicas(ctx, conn, db.name, c.Tables)
		if err != nil {
			return err
		}
		if len(leftOut) > 0 && !db.refused.isConfirmedBy(c, leftOut) {
			if !slices.Equal(db.refused.leftOut, leftOut) {
				db.refused = refusedMap{db.node.currentConfig(), leftOut} // a reload from before the refusal confirms nothing
			}
			return &status.Fault{
				Cause:  fmt.Sprintf("this node's map leaves out %s, which node %q had as replicas, so it does not take the database over", placement.Brief(leftOut), last),
				Remedy: "give it that node's [[tables]] and [[projections]], and reload; or, to make them ordinary tables, reload as it is",
			}
		}
	}
	if err := schema.StoreNode(ctx, conn, db.node.name); err != nil {
		return err
	}
	db.refused = refusedMap{}
	return nil
}
