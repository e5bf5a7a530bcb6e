// Package control owns the Unix socket through which commands reach the running node.
package control

import (
	"context"

	"satchel/internal/model/status"
)

// Watcher is told how a long command is getting on. It may be called from
// several goroutines.
type Watcher func(status.Progress)

// Node is what commands can ask of a running node. The client implements it too.
// Where a method returns a result and an error, the result is what was done
// before the error, and is shown as well.
type Node interface {
	Status(ctx context.Context, withTables bool) (status.Report, error)
	// Wait returns when the node's replicas are current. When ctx reaches its
	// deadline first, the error names the streams that are behind, and why.
	Wait(ctx context.Context, watch Watcher) error
	Verify(ctx context.Context, request VerifyRequest, watch Watcher) ([]Comparison, error)
	Resync(ctx context.Context, request ResyncRequest, watch Watcher) ([]Repair, error)
	// Delete tells watch of each change as it commits, in a sentence.
	Delete(ctx context.Context, request DeleteRequest, watch Watcher) (Deletion, error)
	Locks(ctx context.Context) ([]status.Lock, error)
	BreakLock(ctx context.Context, key string) error
	Forget(ctx context.Context, node string) error
}

// VerifyRequest selects the replica tables to compare; no names means all.
type VerifyRequest struct {
	Tables []string `json:"tables"`
	Repair bool     `json:"repair"`
}

// Comparison is the outcome for one replica table.
type Comparison struct {
	Origin  string `json:"origin"`
	Replica string `json:"replica"`
	Table   string `json:"table"`
	// Rows is the primary's row count.
	Rows int64 `json:"rows"`
	// More is set if Differences is only a sample.
	Differences []Difference `json:"differences"`
	More        bool         `json:"more"`
	// Repair is set once the table has been made equal.
	Repair *Repair `json:"repair,omitempty"`
}

// Differs reports whether the table was unequal, which it can be without any key being known.
func (c Comparison) Differs() bool { return len(c.Differences) > 0 || c.More }

// DifferenceKind says how a replica's row differs from the primary's.
type DifferenceKind string

// The ways in which a row can differ.
const (
	Missing DifferenceKind = "missing"
	Extra   DifferenceKind = "extra"
	Changed DifferenceKind = "changed"
)

// Difference is one differing row.
type Difference struct {
	// Key reads like "(id)=(7)".
	Key  string         `json:"key"`
	Kind DifferenceKind `json:"kind"`
}

// ResyncRequest selects the replica tables to make equal; empty fields mean all.
type ResyncRequest struct {
	Origin string   `json:"origin"`
	Tables []string `json:"tables"`
}

// Repair is what making one table equal took. A changed row counts in both numbers.
type Repair struct {
	Origin  string `json:"origin"`
	Replica string `json:"replica"`
	Table   string `json:"table"`
	Removed int64  `json:"removed"`
	Added   int64  `json:"added"`
	// SavedTo is the file that holds the removed rows, if there were any.
	SavedTo string `json:"saved_to,omitempty"`
}
