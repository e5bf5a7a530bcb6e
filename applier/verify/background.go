package verify

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/applier/progress"
	"satchel/applier/receive"
	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/scan"
	"satchel/internal/replication/spool"
)

// Stream is what the background verification needs of one.
type Stream struct {
	// Target and DB lead to the replica database.
	Target   *pg.Target
	DB       *pgxpool.Pool
	Route    func() wire.Route
	Source   receive.Source
	Progress *progress.Tracker
	// CatchUp returns once the replica has all that the origin had committed at the call.
	CatchUp func(context.Context) error
	// CompareBriefly reports whether a table differs at one position, if that can be told within a second. With keys, only those rows count.
	CompareBriefly func(ctx context.Context, oid uint32, keys [][]string) (bool, error)
	// RoundFiles and ScanFiles are the stream's own.
	RoundFiles, ScanFiles spool.Files
	Log                   *slog.Logger
}

// Background compares a node's replica tables with their primaries, one at a time. It repairs nothing.
type Background struct {
	// Period returns the time in which each table is to be compared, or 0 for never.
	Period func() time.Duration
	// Databases returns the streams into each database, by origin.
	Databases func() map[*pgxpool.Pool]map[string]*Stream

	setbacks map[tableKey]setback
	// resting has until when each stream is left alone after a failure, which may be its origin's.
	resting map[streamKey]time.Time
}

type streamKey struct {
	db     *pgxpool.Pool
	origin string
}

type tableKey struct {
	db    *pgxpool.Pool
	local uint32
}

// setback is what has gone wrong with a table since its last verdict.
type setback struct {
	// failures counts the rounds that came to nothing, and stalls the tries in a row that got no further.
	failures, stalls int
	retryAt          time.Time
	logged           string
}

// A round gives way to other tables after mostStalls, which loses its progress. After mostFailures it makes no pauses.
const mostStalls, mostFailures = 3, 5

type dueTable struct {
	replica.Verdict
	stream *Stream
}

func (t dueTable) key() tableKey { return tableKey{t.stream.DB, t.Local} }

var errReloaded = errors.New("verify_every has changed")

// Run works until ctx ends.
func (b *Background) Run(ctx context.Context) {
	b.setbacks = map[tableKey]setback{}
	b.resting = map[streamKey]time.Time{}
	for ctx.Err() == nil {
		period := b.Period()
		if due, work := b.findDue(ctx, period); due != nil {
			b.compare(ctx, *due, pace{period: period, work: work})
		} else {
			_ = b.sleep(ctx, lookEvery(period), period) // the loop sees either error for itself
		}
	}
}

// sleep ends early if the period is no longer the given one.
func (b *Background) sleep(ctx context.Context, d, period time.Duration) error {
	const look = time.Second
	done := time.After(d)
	for b.Period() == period {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-wake.Beat(look):
		}
	}
	return errReloaded
}

// findDue returns a table whose round is unfinished, or else the one that has been due for longest. It also
// estimates the time to read all. A database that does not answer is reported by its streams.
func (b *Background) findDue(ctx context.Context, period time.Duration) (first *dueTable, work time.Duration) {
	if period == 0 {
		return nil, 0
	}
	var longest time.Duration
	for db, streams := range b.Databases() {
		limited, cancel := context.WithTimeout(ctx, 5*time.Second)
		verdicts, _ := replica.Verdicts(limited, db)
		cancel()
		unfinished := b.unfinishedRounds(streams)
		for _, v := range verdicts {
			work += readingTime(v)
			inRound, isReady := unfinished[v.Origin]
			late := b.setbacks[tableKey{db, v.Local}].rank(lateness(v, period), inRound == v.Local, time.Now())
			if isReady && late >= 0 && (first == nil || late > longest) {
				first = &dueTable{Verdict: v, stream: streams[v.Origin]}
				longest = late
			}
		}
	}
	return first, work
}

// rank adjusts a table's lateness. One that keeps failing would otherwise always be the latest.
func (s setback) rank(late time.Duration, isUnfinished bool, now time.Time) time.Duration {
	switch {
	case late < 0:
		return late
	case now.Before(s.retryAt), s.stalls >= mostStalls:
		return min(late, now.Sub(s.retryAt))
	case isUnfinished:
		return late + status.NeverCurrent
	}
	return late
}

// unfinishedRounds has an entry for each stream that is ready: the table of its stored round, or 0.
func (b *Background) unfinishedRounds(streams map[string]*Stream) map[string]uint32 {
	tables := map[string]uint32{}
	for origin, s := range streams {
		if s.Progress.Snapshot().State() == status.Streaming && time.Now().After(b.resting[streamKey{s.DB, origin}]) {
			stored, _ := spool.ReadHeader[roundState](s.RoundFiles) // mostly there is none
			tables[origin] = stored.Subject.Local
		}
	}
	return tables
}

func (b *Background) compare(ctx context.Context, t dueTable, p pace) {
	s := b.setbacks[t.key()]
	p.failures = s.failures
	found, steps, err := b.runRound(ctx, t, p)
	if ctx.Err() != nil || errors.Is(err, errReloaded) {
		return
	}
	if err == nil && found != tooBusy {
		// If the verdict could not be stored, the table must not be taken again at once.
		b.setbacks[t.key()] = setback{retryAt: time.Now().Add(lookEvery(p.period))}
		return
	}
	b.resting[streamKey{t.stream.DB, t.Origin}] = time.Now().Add(lookEvery(p.period))
	s.stalls++
	if found == tooBusy || errors.Is(err, errSuperseded) || errors.Is(err, scan.ErrRewritten) {
		s.failures = min(s.failures+1, mostFailures)
	} else if steps > 1 {
		s.stalls = 0
	}
	if s.stalls >= mostStalls {
		s.retryAt = time.Now().Add(p.period / 8)
		s.logged = logSetback(t, err, s.logged)
	}
	b.setbacks[t.key()] = s
}

// logSetback logs each cause once. The log gets no row data, which the detail of any fault but an outage may have.
func logSetback(t dueTable, err error, logged string) string {
	cause := "too many of its rows were written meanwhile"
	fault := status.AsFault(err)
	switch {
	case fault != nil && progress.StateOf(err) == status.Offline:
		cause = fault.Cause + " (" + fault.Detail + "); that node must be running, and be upgraded from the first release"
	case fault != nil:
		cause = fault.Cause
	case err != nil:
		cause = err.Error()
	}
	if cause != logged {
		t.stream.Log.Warn("a table cannot be verified for now, and is tried again later", "table", t.Name, "cause", cause)
	}
	return cause
}

func (b *Background) runRound(ctx context.Context, t dueTable, p pace) (_ outcome, steps int, _ error) {
	live := catalog.Find(t.stream.Progress.Snapshot().Tables.Live(), func(live *catalog.ReplicaTable) bool { return live.Local == t.Local })
	if live == nil {
		return undecided, 0, errSuperseded
	}
	r, err := openRound(ctx, t.stream, *live)
	if err != nil {
		return undecided, 0, err
	}
	began := time.Now()
	r.rest = func(ctx context.Context, step time.Duration) error {
		return b.sleep(ctx, p.pause(step, time.Since(began)), p.period)
	}
	found, err := r.run(ctx)
	if err != nil {
		return undecided, r.steps, err
	}
	if took := time.Since(began); took > p.period {
		r.Log.Warn("a table took longer than verify_every to compare, so others are overdue", "table", t.Name, "took", took.Round(time.Second))
	}
	if found == equalAtRest {
		r.Log.Info("no difference was found in a table, but some rows kept changing; `satchel verify` compares those too", "table", t.Name)
	}
	if err := record(ctx, t, r, found); err != nil {
		return undecided, r.steps, err
	}
	return found, r.steps, r.close(ctx)
}

// record keeps a known difference unless every row was found equal.
func record(ctx context.Context, t dueTable, r *round, found outcome) error {
	if _, _, err := r.table(); err != nil {
		return err
	}
	tables := []uint32{t.Local}
	if found == equal || found == equalAtRest && !r.isKnownToDiffer {
		_, err := replica.RecordVerdicts(ctx, r.DB, r.Began, tables, nil)
		return err
	}
	if found == tooBusy && !r.isKnownToDiffer {
		return nil
	}
	recorded, err := replica.RecordVerdicts(ctx, r.DB, r.Began, nil, tables)
	if recorded > 0 && !r.isKnownToDiffer {
		r.Log.Error("a table differs from its primary", "table", t.Name, "remedy", status.RepairRemedy(r.Route().Replica, t.Name))
	}
	return err
}
