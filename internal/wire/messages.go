// Package wire owns what a replica's node and an origin's node say to each other.
// Its version is the peer port's.
package wire

import (
	"time"

	"satchel/internal/catalog"
	"satchel/internal/change"
	"satchel/internal/placement"
	"satchel/internal/status"
)

// The paths on the origin's node.
const (
	// StreamPath takes a Subscription and then Acks, and answers with chunks, Beats and Notices.
	StreamPath = "/stream"
	// CopyPath takes a CopyRequest and answers with a CopyState. It is called until the copy is ready.
	CopyPath = "/copy"
	// SpoolPath takes a SpoolRequest and answers with the number of bytes that follow, and those bytes.
	SpoolPath = "/spool"
	// BarrierPath takes a Subscription without tables, and answers with a Barrier.
	BarrierPath = "/barrier"
	// ComparePath takes a Route and answers with a Barrier, then each Question with an Answer.
	ComparePath = "/compare"
)

// Route names a stream, with the replica's own rules for it.
type Route struct {
	Origin  string        `json:"origin"`
	Replica string        `json:"replica"`
	Rules   placement.Map `json:"rules"`
}

// Holding is a table that a replica has.
type Holding struct {
	OID     uint32 `json:"oid"`
	Version uint64 `json:"version"`
	placement.Table
}

// Subscription asks for the changes after a position, at which the replica has Tables.
type Subscription struct {
	Route
	At     change.Position `json:"at"`
	Tables []Holding       `json:"tables"`
	// Part is how many chunks of the next transaction the replica has already.
	Part uint32 `json:"part,omitempty"`
	// Stored is the position in the replica's database. It is not At while a copy waits to be loaded.
	Stored change.Position `json:"stored"`
}

// Ack lets the origin trim, and tells it the replica's clock.
type Ack struct {
	Durable change.Position `json:"durable"`
	// Clock is the time since the replica sent its Subscription.
	Clock time.Duration `json:"clock"`
}

// Beat is a heartbeat. Its times are on the clock of the Acks, and err early by the
// time that an Ack takes to arrive. No wall clock is involved, so none can be wrong.
type Beat struct {
	// At includes every commit before AsOf.
	At   change.Position `json:"at"`
	AsOf time.Duration   `json:"as_of"`
	Sent time.Duration   `json:"sent"`
}

// Notice opens a stream, if it is empty or has NeedCopy, or ends it.
type Notice struct {
	// NeedCopy says that there are tables which the replica lacks, and the stream will not bring.
	NeedCopy bool `json:"need_copy,omitempty"`
	// Gone says that the queue cannot go on from the replica's position.
	Gone bool `json:"gone,omitempty"`
	// Revoked lists the replica's tables that the two maps no longer agree on.
	Revoked []uint32 `json:"revoked,omitempty"`
	Refusal *Refusal `json:"refusal,omitempty"`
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

// CopyRequest asks for a copy of the tables that the replica lacks or has in
// another version, and of those in Want. Asking with the same ID resumes.
type CopyRequest struct {
	Subscription
	ID   string   `json:"id"`
	Want []uint32 `json:"want"`
}

// CopyState has one of its fields set.
type CopyState struct {
	Manifest *Manifest        `json:"manifest,omitempty"`
	Progress *status.Progress `json:"progress,omitempty"`
	Refusal  *Refusal         `json:"refusal,omitempty"`
}

// Manifest describes a copy.
type Manifest struct {
	// ID differs from the request's, and changes if the origin had to start over.
	ID string `json:"id"`
	// At is the position that the copied rows are at.
	At change.Position `json:"at"`
	// Tables has every table that flows at that position.
	Tables []Copied `json:"tables"`
	// Ended has the replica's tables that flow no more.
	Ended []catalog.Entry `json:"ended"`
	Size  int64           `json:"size"`
	// Unrelated says that the replica's position may be from a history that a restore has undone.
	Unrelated bool `json:"unrelated,omitempty"`
}

// Copied is one table of a Manifest.
type Copied struct {
	catalog.Entry
	// Kept says that the replica's own rows are good, once the stream has brought them to At.
	Kept bool `json:"kept,omitempty"`
	// Offset and Length place the rows in the spool: the stored columns as COPY gives them, compressed with zstd.
	Offset int64 `json:"offset,omitempty"`
	Length int64 `json:"length,omitempty"`
	// Binary is set for COPY's binary format, which only columns of the same types can read.
	Binary bool `json:"binary,omitempty"`
}

// Format is COPY's option for the rows.
func (c Copied) Format() string {
	if c.Binary {
		return "FORMAT binary"
	}
	return "FORMAT text"
}

// SpoolRequest asks for a copy's bytes from an offset on.
type SpoolRequest struct {
	Route
	ID     string `json:"id"`
	Offset int64  `json:"offset"`
}

// Barrier is a position that includes every commit before the request, and the tables that flow.
type Barrier struct {
	At      change.Position `json:"at"`
	Tables  []uint32        `json:"tables"`
	Refusal *Refusal        `json:"refusal,omitempty"`
}

// Question asks for a table's sums, or, if it has Ranges, for the rows in those ranges.
type Question struct {
	OID    uint32 `json:"oid"`
	Of     int    `json:"of,omitempty"` // how many ranges there are
	Ranges []int  `json:"ranges,omitempty"`
}
