package progress

import (
	"cmp"
	"errors"
	"time"

	"satchel/applier/retry"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
)

// ErrStarting is the fault of a stream that has not reached its origin yet.
var ErrStarting error = &wire.Refusal{State: status.Offline, Cause: "the stream is starting", Remedy: "wait a moment"}

// ErrCheckpointMoved says that the stored position is not the one that this node last wrote.
var ErrCheckpointMoved = errors.New("the replica database was restored, or another node applied to it")

// Checkpoint is where a stream is in its replica database.
type Checkpoint struct {
	At change.Position
	// Written is the position that was last committed to the database, or read from it.
	// The origin's commits from there to At have nothing for this replica.
	Written change.Position
	// Commits counts the stream's commits, which fences off a second applier.
	Commits int64
}

// IsCoveredBy reports whether a database that has the stored checkpoint holds all of this one's rows.
// The count alone does not show that, as a restore sets it back, and it then comes by the same numbers again.
func (c Checkpoint) IsCoveredBy(stored Checkpoint) bool {
	return stored.Commits >= c.Commits && !stored.At.Before(c.Written)
}

// Snapshot is a stream's progress at one moment. Its times are on this node's monotonic clock.
type Snapshot struct {
	Checkpoint
	// CheckpointReads counts the times that the checkpoint was read from the database. Until the first, it is unknown.
	CheckpointReads int
	Tables          catalog.ReplicaTables
	// IsCopying is set from when a copy is known to be needed until it is committed.
	IsCopying bool
	// Fault is why the stream does not move.
	Fault error
	// FreshAt is a time before which the replica has every commit. It is zero if there is none.
	FreshAt time.Time
	// CommittedAt is when the origin committed the last transaction that was applied, and Latency how long that took to arrive.
	CommittedAt time.Time
	Latency     time.Duration

	// inherited is where a stream that has followed a failover has all that the earlier epochs committed.
	inherited    change.Position
	copyProgress *status.Progress
	unfed        Unfed
	// uncaptured is the origin's word that it is not capturing some table, and uncapturedAt is when that came.
	uncaptured   *status.Fault
	uncapturedAt time.Time
}

// Reached reports whether every table holds the commits through a position. A later LSN with an
// earlier time may be of a history that a restore has undone, so that counts only while
// heartbeats show that the origin accepts it.
func (s Snapshot) Reached(at change.Position) bool {
	timeIsBehind := s.At.Epoch == at.Epoch && s.At.Time < at.Time-time.Second.Microseconds()
	if timeIsBehind && !s.IsFresherThan(retry.Grace) {
		return false
	}
	lacksEarlierEpochs := s.At.Epoch == s.inherited.Epoch && s.At.Before(s.inherited)
	return s.feedsAllTables() && !s.At.Before(at) && !lacksEarlierEpochs
}

// feedsAllTables reports whether the position stands for every table. After a restore, that takes a heartbeat to show.
func (s Snapshot) feedsAllTables() bool {
	return s.CheckpointReads > 0 && !s.IsCopying && !s.FreshAt.IsZero() && s.UnfedFault() == nil
}

// IsFresherThan reports whether the replica is known to hold all that was committed that long ago.
func (s Snapshot) IsFresherThan(age time.Duration) bool {
	return !s.FreshAt.IsZero() && s.Staleness() <= age
}

// Staleness is the age of FreshAt. It takes the longer of what the two clocks say,
// as the monotonic one stands still while the machine is suspended.
func (s Snapshot) Staleness() time.Duration {
	return max(time.Since(s.FreshAt), time.Since(s.FreshAt.Round(0)))
}

// UnfedFault says why some table is not being fed, or is nil if all are.
func (s Snapshot) UnfedFault() *status.Fault {
	return cmp.Or(s.uncaptured, s.unfed.guarded, s.unfed.unlogged)
}

// LeftOutOfCopy says why a copy that was just loaded lacks some of the selected tables, or is nil if it has them all
// or the origin has no such tables.
func (s Snapshot) LeftOutOfCopy(selection placement.Selection) *status.Fault {
	for _, t := range s.Tables {
		if !t.Live && !t.PassedOver && selection.Covers(t.Table.Table) {
			return s.uncaptured
		}
	}
	return nil
}

// problem is why the stream is offline or blocked, or nil. A copy may be about to feed any table.
func (s Snapshot) problem() error {
	unfed := s.UnfedFault()
	if s.Fault != nil || unfed == nil || s.IsCopying || s.At.IsZero() {
		return s.Fault
	}
	return unfed
}

// State is what `satchel status` calls the stream.
func (s Snapshot) State() status.StreamState {
	if problem := s.problem(); problem != nil {
		return StateOf(problem)
	}
	if s.IsCopying || s.At.IsZero() {
		return status.Copying
	}
	return status.Streaming
}

// StateOf is the state of a stream that has the given fault.
func StateOf(fault error) status.StreamState {
	if refusal, ok := errors.AsType[*wire.Refusal](fault); ok {
		return refusal.State
	}
	if pg.Unreachable(fault) || errors.Is(fault, ErrCheckpointMoved) {
		return status.Offline
	}
	return status.Blocked
}

// IsOrigins reports whether a fault is the origin's or the link's, and not this database's.
func IsOrigins(fault error) bool {
	_, isRefusal := errors.AsType[*wire.Refusal](fault)
	return isRefusal
}

// describe gives the state and its reasons.
func (s Snapshot) describe() status.Stream {
	report := status.Stream{State: s.State()}
	if problem := s.problem(); problem != nil {
		fault := asFault(problem)
		report.Error = fault.Error()
		report.Cause = fault.Cause
		report.Remedy = fault.Remedy
		report.Missing = fault.Missing
		// Error has PostgreSQL's own words, which may quote row data and so are not in Cause.
		if summary := pg.Summarize(problem); summary != "" && report.State == status.Blocked {
			report.Cause += " (" + summary + ")"
		}
	}
	return report
}

// asFault gives a cause and a remedy to an error that has none.
func asFault(err error) *status.Fault {
	if fault := status.AsFault(err); fault != nil {
		return fault
	}
	detail := pg.Explain(err)
	if StateOf(err) == status.Offline {
		return &status.Fault{Cause: "cannot use the replica database", Detail: detail, Remedy: "start its server; the stream resumes by itself"}
	}
	if hint := pg.Hint(err); hint != "" {
		detail += ". " + hint
	}
	return &status.Fault{Cause: "cannot apply changes", Detail: detail, Remedy: "mend what `satchel status` names; the stream retries by itself"}
}

// Status reports on the stream, without the names of its ends.
func (s Snapshot) Status() status.Stream {
	report := s.describe()
	report.StalenessSeconds = status.NeverCurrent.Seconds()
	if !s.FreshAt.IsZero() && s.unfed.guarded == nil {
		report.StalenessSeconds = s.Staleness().Seconds()
	}
	if !s.CommittedAt.IsZero() {
		report.LatencySeconds = s.Latency.Seconds()
		report.CommitAgeSeconds = time.Since(s.CommittedAt).Seconds()
	}
	if s.IsCopying && report.State != status.Blocked {
		report.Copy = s.copyProgress
	}
	return report
}
