// Package wire owns what a replica's node and an origin's node say to each other.
// Its version is the peer port's.
package wire

import (
	"time"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// The paths on the origin's node.
const (
	// StreamPath takes a Subscription and then Acks, and answers with chunks, Heartbeats and Notices.
	StreamPath = "/stream"
	// CopyPath takes a CopyRequest and answers with a CopyState. It is called until the copy is ready.
	CopyPath = "/copy"
	// SpoolPath takes a SpoolRequest and answers with the number of bytes that follow, and those bytes.
	SpoolPath = "/spool"
	// BarrierPath takes a Subscription without tables, and answers with a Barrier.
	BarrierPath = "/barrier"
	// ComparePath takes a CompareRequest and answers with a Barrier, and then each Question.
	ComparePath = "/compare"
	// SumsPath takes a SumsRequest and answers with ranges.Sums.
	SumsPath = "/sums"
	// PatchPath takes a PatchRequest and answers with chunks of bytes, between two empty messages.
	PatchPath = "/patch"
	// ScanPath takes a ScanRequest and answers with a ScanState.
	ScanPath = "/scan"
)

// Route names a stream, with the replica's own rules for it.
type Route struct {
	Origin  string        `json:"origin"`
	Replica string        `json:"replica"`
	Rules   placement.Map `json:"rules"`
}

// ReplicaTable is a table that a replica has.
type ReplicaTable struct {
	OID     uint32 `json:"oid"`
	Version uint64 `json:"version"`
	// Revision is that of a projection. CopiedAt is set if a copy at that position has its rows, and waits to be loaded.
	Revision uint64          `json:"revision,omitempty"`
	CopiedAt change.Position `json:"copied_at,omitzero"`
	placement.Table
}

// Holding says that a replica has a table in one version.
func Holding(t *catalog.Table, version uint64) ReplicaTable {
	return ReplicaTable{OID: t.OID, Version: version, Revision: t.Revision, Table: t.Table}
}

// Subscription asks for the changes after a position, at which the replica has Tables.
type Subscription struct {
	Route
	At     change.Position `json:"at"`
	Tables []ReplicaTable  `json:"tables"`
	// Retired has the tables that have left the stream, and whose drop the replica wants to hear of.
	Retired []uint32 `json:"retired,omitempty"`
	// Part is how many chunks of the next transaction the replica has already.
	Part uint32 `json:"part,omitempty"`
	// Stored is the position in the replica's database. It is not At while a copy waits to be loaded.
	Stored change.Position `json:"stored"`
	// Moves is nil from a release that knows of none.
	Moves *Moves `json:"moves,omitempty"`
}

// Moves is what a replica knows of the tables that move to its origin.
type Moves struct {
	// Opened is the origin's number in the move.History that the replica's rules take account of.
	Opened uint64 `json:"opened,omitempty"`
	// Outside has the tables that it holds from another term than the stream's, with that term, by their names.
	Outside map[string]uint64 `json:"outside,omitempty"`
}

// Ack lets the origin trim, and tells it the replica's clock.
type Ack struct {
	Durable change.Position `json:"durable"`
	// Clock is the time since the replica sent its Subscription.
	Clock time.Duration `json:"clock"`
}

// Heartbeat is a heartbeat. Its times are on the clock of the Acks, and err early by the
// time that an Ack takes to arrive. No wall clock is involved, so none can be wrong.
type Heartbeat struct {
	// At includes every commit before AsOf.
	At   change.Position `json:"at"`
	AsOf time.Duration   `json:"as_of"`
	Sent time.Duration   `json:"sent"`
}

// Notice opens a stream, or ends it if it has Gone, Recopy, Revoked, Moves or Refusal.
type Notice struct {
	// NeedCopy says that there are tables which the replica lacks, and the stream will not bring.
	NeedCopy bool `json:"need_copy,omitempty"`
	// Uncaptured says that the origin is not capturing some table that should flow. It comes
	// before any change that lacks such rows, and holds until the replica reaches a later Heartbeat.
	Uncaptured *Refusal `json:"unfed,omitempty"`
	// Gone says that the queue cannot go on from the replica's position.
	Gone bool `json:"gone,omitempty"`
	// Failover comes with Gone, if one has ended the replica's epoch. The first release ignores it.
	Failover *Failover `json:"failover,omitempty"`
	// Moves has those that the replica must take account of before it asks again.
	Moves *move.History `json:"moves,omitempty"`
	// Recopy is the ID of a projection, or the OID of a table, that the stream cannot carry on from here.
	Recopy uint32 `json:"recopy,omitempty"`
	// Revoked lists the replica's tables that the two maps no longer agree on.
	Revoked []uint32 `json:"revoked,omitempty"`
	Refusal *Refusal `json:"refusal,omitempty"`
}

// Failover lets a replica that holds no commit past the switch point take its tables and its position into the origin's epoch.
type Failover struct {
	// Ended is the replica's epoch, with the switch point.
	Ended change.Position `json:"ended"`
	// Head is in the origin's epoch, and follows all that was committed before that began.
	Head change.Position `json:"head"`
}

// Refusal says why the origin does not serve a request.
type Refusal struct {
	// State is what the stream is to show: Offline if time may mend it, Blocked if not.
	State  status.StreamState `json:"state"`
	Cause  string             `json:"cause"`
	Detail string             `json:"detail,omitempty"`
	Remedy string             `json:"remedy"`
}

func (r *Refusal) Error() string { return r.Unwrap().Error() }

func (r *Refusal) Unwrap() error {
	return &status.Fault{Cause: r.Cause, Detail: r.Detail, Remedy: r.Remedy}
}

// Barrier is a position that includes every commit before the request, and the tables that flow.
type Barrier struct {
	At     change.Position `json:"at"`
	Tables []uint32        `json:"tables"`
	// Late has the tables that were altered unannounced, and described only after the replica's position.
	Late    []uint32 `json:"late,omitempty"`
	Refusal *Refusal `json:"refusal,omitempty"`
}
