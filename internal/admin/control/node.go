// Package control owns the Unix socket through which commands reach the running node.
package control

import (
	"context"

	"satchel/internal/model/status"
)

// Node is what commands can ask of a running node. The client implements it too.
// Where a method returns a result and an error, the result is what was done
// before the error, and is shown as well.
type Node interface {
	Status(ctx context.Context, withTables bool) (status.Report, error)
	// File returns the path of the node's configuration file.
	File(ctx context.Context) (string, error)
	// Reload fails if the node refuses its files.
	Reload(ctx context.Context) (Reloaded, error)
	// Wait returns when the node's replicas are current. When ctx reaches its
	// deadline first, the error names the streams that are behind, and why.
	Wait(ctx context.Context, watch status.Watcher) error
	Verify(ctx context.Context, request VerifyRequest, watch status.Watcher) ([]status.Comparison, error)
	Resync(ctx context.Context, request ResyncRequest, watch status.Watcher) ([]status.Repair, error)
	Promote(ctx context.Context, request PromoteRequest, watch status.Watcher) (status.Promotion, error)
	// Delete tells watch of each change as it commits, in a sentence.
	Delete(ctx context.Context, request DeleteRequest, watch status.Watcher) (Deletion, error)
	Locks(ctx context.Context) (status.Locks, error)
	BreakLock(ctx context.Context, key string) (status.Break, error)
	Forget(ctx context.Context, node string) error
}

// Reloaded names the file that a node has taken up.
type Reloaded struct {
	File     string   `json:"file"`
	Warnings []string `json:"warnings"`
}

// VerifyRequest selects the replica tables to compare; no names means all.
type VerifyRequest struct {
	Tables []string `json:"tables"`
	Repair bool     `json:"repair"`
}

// ResyncRequest selects the replica tables to make equal; empty fields mean all.
type ResyncRequest struct {
	Origin string   `json:"origin"`
	Tables []string `json:"tables"`
}

// PromoteRequest selects the tables whose primary is to move to this node; no names means all that wait.
type PromoteRequest struct {
	Tables            []string `json:"tables"`
	Lost              bool     `json:"lost"`
	AcceptDifferences bool     `json:"accept_differences"`
}
