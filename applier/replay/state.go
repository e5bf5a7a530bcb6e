// Package replay moves changes one way: it reads them from a stream's inbox, has them planned,
// and has the plans written and committed. An attempt that fails leaves the stream where it was.
package replay

import (
	"time"

	"satchel/applier/progress"
	"satchel/applier/receive"
	"satchel/applier/retry"
	"satchel/applier/tablesync"
	"satchel/applier/writer"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/replication/ddlsync"
)

// State is how far one stream has been replayed. One goroutine at a time may use it.
type State struct {
	Origin string
	Pool   *writer.Pool
	Inbox  *receive.Inbox
	// Accepts reports whether this node's map takes a table from the origin.
	Accepts func(placement.Table) bool
	// LocalTime converts a commit's time to this node's clock.
	LocalTime func(micros int64) time.Time

	// Checkpoint and Tables are what the database has. The position may be further, past commits that had nothing for it.
	Checkpoint progress.Checkpoint
	Tables     catalog.ReplicaTables
	// Copy is the copy that the next commit must load, if any.
	Copy  *tablesync.Job
	Retry retry.State

	reader receive.Reader
	cache  writer.Cache
	// refusals has the checks that have refused rows. The next attempt waives those that are the origin's.
	refusals ddlsync.Refusals
	// sequential has the tables whose rows have traded unique values, which takes their order.
	sequential map[uint32]bool
	// triedArrivingAfter is the position after which a transaction was last applied as it arrived.
	triedArrivingAfter change.Position
	// blocked is where a constraint has been in the way, and since when.
	blocked    blockage
	contention contention
}

type blockage struct {
	at    change.Position
	since time.Time
	// earlyParents counts the parents whose actions have run early.
	earlyParents int
}

// Result is what an attempt has done. It is zero if there was nothing to do.
type Result struct {
	Committed bool
	// Applied is the last of the origin's transactions that changed something, if any did.
	Applied change.Transaction
	Schema  writer.SchemaChanges
	// Loaded is the copy that was committed, if any, and Repairs what that did for its resync.
	Loaded  *tablesync.Job
	Repairs []status.Repair
}

// Reset starts over from what the database has.
func (s *State) Reset(at progress.Checkpoint, tables catalog.ReplicaTables) {
	s.Checkpoint = at
	s.Tables = tables
	s.Retry = retry.State{}
	s.cache.Clear()
}

// StartReading is for an inbox whose chunks follow the given position.
func (s *State) StartReading(after change.Position) { s.reader = s.Inbox.NewReader(after) }

// SkipIdle moves the position past the commits at the head of the inbox that have nothing for this replica.
func (s *State) SkipIdle() error {
	if s.Copy != nil {
		return nil
	}
	if _, _, err := s.reader.Peek(); err != nil {
		return err
	}
	s.Checkpoint.At = s.reader.At
	s.reader.Release()
	return nil
}

// AwaitsChanges reports whether the copy cannot be loaded yet, as the changes that bring
// its kept tables to its position have not all arrived. The inbox has those through arrived.
func (s *State) AwaitsChanges(arrived change.Position) bool {
	return s.Copy != nil && s.reader.At.Before(s.Copy.At) && arrived.Before(s.Copy.At)
}
