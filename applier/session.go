package applier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"satchel/applier/checkpoint"
	"satchel/applier/progress"
	"satchel/applier/receive"
	"satchel/applier/replay"
	"satchel/applier/retry"
	"satchel/applier/table"
	"satchel/applier/tablesync"
	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

// run is the stream's goroutine. Each session starts from what the database has, and lasts as long as one connection to the origin.
func (s *stream) run(ctx context.Context) {
	var reconnect retry.Reconnect
	for ctx.Err() == nil {
		session, interrupt := context.WithCancel(ctx)
		s.setInterrupt(interrupt)
		s.takeResync()
		began := time.Now()
		originMoved := s.source.Moved()
		failure := s.runSession(session)
		fault := s.handleFailure(session, failure)
		s.endSession()
		if fault != nil && session.Err() == nil {
			s.progress.SetFault(fault)
			if progress.StateOf(fault) == status.Blocked {
				s.failResync(fault)
			}
		}
		// An interruption, or news of the origin, cuts the delay short.
		select {
		case <-session.Done():
		case <-originMoved:
		case request := <-s.requests.snapshot:
			request.done <- errBusy
		case <-time.After(reconnect.After(time.Since(began))):
		}
		interrupt()
	}
	s.replay.Inbox.Clear()
	s.comparison.Clear()
	s.takeResync()
	if errors.Is(context.Cause(ctx), errRearranged) {
		s.postponeResync()
	}
	s.failResync(errStopped)
}

// runSession returns the failure that has ended the session. It returns nil if the stream
// has ended it itself, to change its phase or to read the database again.
func (s *stream) runSession(ctx context.Context) (err error) {
	if err := s.readDatabase(ctx); err != nil {
		return err
	}
	expected := s.expected()
	s.tables.outside, err = replica.Outside(ctx, s.db.DB, s.origin, expected.tables)
	if err != nil {
		return s.databaseFault(err)
	}
	if s.resync != nil || s.replay.Checkpoint.At.IsZero() || len(s.tables.lost) > 0 {
		s.phase = fetchingCopy
	}
	s.progress.SetCopying(s.phase == fetchingCopy)
	sub := s.subscription()
	sub.Moves = &wire.Moves{Opened: expected.opened, Outside: s.tables.outside}
	if s.phase == fetchingCopy {
		if err := s.fetchCopy(ctx, sub); err != nil {
			return err
		}
		sub = s.replay.Copy.Subscription(sub)
		s.replay.Inbox.Clear()
	}
	sub.Part = s.replay.Inbox.Resume(sub.At)
	s.replay.StartReading(sub.At)
	receiver, err := receive.Subscribe(ctx, s.source, sub, s.replay.Inbox, s.progress)
	if err != nil {
		return err
	}
	defer receiver.Close()
	return s.follow(ctx, receiver.NeedsCopy)
}

// readDatabase finds out where the stream is.
func (s *stream) readDatabase(ctx context.Context) error {
	stored, err := checkpoint.Load(ctx, s.db.DB, s.origin)
	if err != nil {
		return s.databaseFault(err)
	}
	// The lost tables are read first, so that the copy which makes up for one is asked for without it.
	s.tables.lost, err = replica.Lost(ctx, s.db.DB, s.origin)
	if err != nil {
		return s.databaseFault(err)
	}
	tables, err := replica.Load(ctx, s.db.DB, s.origin, stored.At.Epoch)
	if err != nil {
		return s.databaseFault(err)
	}
	s.tables.retired, err = replica.Retired(ctx, s.db.DB, s.origin, stored.At.Epoch)
	if err != nil {
		return s.databaseFault(err)
	}
	s.replay.Reset(stored.Checkpoint, tables)
	s.writtenLSN = stored.WrittenLSN
	if _, err := s.checkTables(ctx); err != nil {
		return s.databaseFault(err)
	}
	// The position must not be shown before it is known to stand for only some of the tables.
	if s.phase == streaming && receive.IsUnfinished(s.db.copyFiles(s.origin), stored.Commits, tables) {
		s.phase = fetchingCopy
		s.progress.SetCopying(true)
	}
	s.progress.Load(stored, tables)
	if len(s.tables.lost) > 0 {
		s.progress.ForgetFreshness()
	}
	return nil
}

func (s *stream) databaseFault(err error) error {
	return &status.Fault{
		Cause:  fmt.Sprintf("cannot use the database %q", s.db.Name),
		Detail: pg.Explain(err),
		Remedy: "start its server, or see `satchel check`; the stream resumes by itself",
		Err:    err,
	}
}

func (s *stream) subscription() wire.Subscription {
	at := s.replay.Checkpoint.At
	sub := wire.Subscription{Route: s.route(), At: at, Stored: at, Retired: s.tables.retired}
	for _, t := range s.replay.Tables.Live() {
		sub.Tables = append(sub.Tables, wire.Holding(&t.Table, t.Version))
	}
	return sub
}

// fetchCopy downloads a copy, and moves on to loading it.
func (s *stream) fetchCopy(ctx context.Context, from wire.Subscription) (err error) {
	s.tables.values.Add(s.replay.Tables.Values())
	hasRows, err := replica.HaveRows(ctx, s.db.DB, s.origin)
	if err != nil {
		return s.databaseFault(err)
	}
	download := receive.Download{
		HasRows:    hasRows || len(s.tables.outside) > 0,
		Own:        &tablesync.OwnRows{Target: s.db.Target, LongJobs: s.db.LongJobs, Known: s.replay.Tables, Epoch: from.At.Epoch, Fault: s.databaseFault},
		Comparison: &s.comparison,
		Scratch:    s.db.Scratch,
		Source:     s.source,
		Files:      s.db.copyFiles(s.origin),
		Progress:   s.progress,
		Log:        s.log,
		From:       from,
		Commits:    s.replay.Checkpoint.Commits,
		WrittenLSN: s.writtenLSN,
		Want:       slices.Clone(s.tables.wanted),
		Values:     s.tables.values,
		Lost:       s.tables.lost,
	}
	if len(s.expected().tables) > 0 && s.resync == nil && len(s.tables.lost) == 0 {
		download.MayStart, err = replica.HasOnlyStopped(ctx, s.db.DB, s.origin)
		if err != nil {
			return s.databaseFault(err)
		}
	}
	job := &tablesync.Job{
		Replica:  s.db.Name,
		From:     from.At,
		Lost:     s.tables.lost,
		SavedDir: s.db.SavedDir,
		Progress: s.progress.SetCopyProgress,
		Log:      s.log,
	}
	if s.resync != nil {
		job.Resync = &s.resync.Resync
		download.Resync = s.resync.id
		download.Want = append(download.Want, s.resync.selected(from.Tables)...)
	}
	job.Copy, err = download.Run(ctx)
	if err != nil {
		return err
	}
	s.replay.Copy = job
	s.phase = loadingCopy
	return s.haltMissing(ctx, job.Manifest)
}

// handleFailure prepares the next session for what ended this one. It returns the fault to show, if there is one.
func (s *stream) handleFailure(ctx context.Context, err error) error {
	if need, ok := errors.AsType[table.NeedsCopyError](err); ok && !slices.Contains(s.tables.wanted, need.OID) {
		s.tables.wanted = append(s.tables.wanted, need.OID)
	}
	if need, ok := errors.AsType[catalog.NeedValuesError](err); ok && !s.tables.values.Add(need.Values) {
		s.discardCopy()
		return need.Unanswered(s.origin)
	}
	if failover, ok := errors.AsType[receive.FailoverError](err); ok {
		return s.followFailover(ctx, failover.Failover)
	}
	if told, ok := errors.AsType[receive.MovesError](err); ok {
		s.learn(ctx, told.History)
		return nil
	}
	if start, ok := errors.AsType[receive.StartError](err); ok {
		return s.startAt(ctx, start.Position)
	}
	revoked, isRevoked := errors.AsType[receive.RevokedError](err)
	switch {
	case errors.Is(err, catalog.ErrNeedCopy):
		s.callForAttempt()
		s.discardCopy()
		s.phase = fetchingCopy
		return nil
	case errors.Is(err, receive.ErrUnusableCopy):
		s.discardCopy()
		return nil
	case isRevoked:
		s.log.Warn("tables stop flowing, as the two maps no longer agree on them", "count", len(revoked))
		s.callForAttempt()
		s.replay.ForgetLocks()
		s.discardCopy()
		s.replay.Inbox.Clear()
		return replica.Halt(ctx, s.db.DB, s.origin, revoked)
	case errors.Is(err, errRedirected):
		s.callForAttempt()
		s.Restart()
		return nil
	case errors.Is(err, table.ErrDropped), errors.Is(err, replay.ErrOutcomeUnknown):
		return nil // the database has the answer
	default:
		return err
	}
}

// followFailover has the next session go on in the origin's new epoch. If the tables hold commits that were
// lost, it takes a copy, which must adopt them.
func (s *stream) followFailover(ctx context.Context, f wire.Failover) error {
	followed, err := checkpoint.FollowFailover(ctx, s.db.DB, s.origin, f)
	if err != nil {
		return s.databaseFault(err)
	}
	s.callForAttempt()
	s.discardCopy()
	s.replay.Inbox.Clear()
	if !followed {
		s.phase = fetchingCopy
		return nil
	}
	s.log.Info("the origin has failed over, and has all that this replica holds")
	s.replay.ForgetLocks()
	s.Restart()
	return nil
}

// discardCopy has the next copy made anew.
func (s *stream) discardCopy() {
	if s.phase != streaming {
		s.db.removeCopy(s.origin)
		s.comparison.Clear()
	}
}

// endSession gives up a copy that was not loaded. Its files stay, so that the next session need not download it again.
func (s *stream) endSession() {
	s.requests.lendable.Store(false)
	if s.phase == loadingCopy {
		s.phase = fetchingCopy
	}
	if s.replay.Copy != nil {
		s.replay.Copy = nil
		s.replay.Inbox.Clear() // what has arrived was for the copy's tables
	}
}
