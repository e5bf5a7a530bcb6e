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
	"satchel/internal/platform/wake"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/scan"
	"satchel/internal/replication/spool"
)

// Stream is what the background verification needs of one.
type Stream struct {
	// URL and DB lead to the replica database.
	URL      string
	DB       *pgxpool.Pool
	Route    func() wire.Route
	Source   receive.Source
	Progress *progress.Tracker
	// CatchUp returns once the replica has all that the origin had committed at the call.
	CatchUp func(context.Context) error
	// CompareBriefly reports whether a table differs at one position, if that can be told within a second.
	CompareBriefly func(ctx context.Context, oid uint32) (bool, error)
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

// A round gives way to other tables after mostStalls, which loses its progress.
const mostStalls = 3

type dueTable struct {
	replica.Verdict
	stream *Stream
}

func (t dueTable) key() tableKey { return tableKey{t.stream.DB, t.Local} }

var errReloaded = errors.New("verify_every has changed")

// Run works until ctx ends.
func (b *Background) Run(ctx context.Context) {
	b.setbacks = map[tableKey]setback{}
	for ctx.Err() == nil {
		period := b.Period()
		if period > 0 {
			if due, work := b.findDue(ctx, period); due != nil && b.compare(ctx, *due, pace{period: period, work: work}) {
				continue
			}
		}
		_ = b.sleep(ctx, lookEvery(period), period) // either error is seen above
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
	var longest time.Duration
	for db, streams := range b.Databases() {
		limited, cancel := context.WithTimeout(ctx, 5*time.Second)
		verdicts, _ := replica.Verdicts(limited, db)
		cancel()
		unfinished := unfinishedRounds(streams)
		for _, v := range verdicts {
			work += readingTime(v)
			t := dueTable{Verdict: v, stream: streams[v.Origin]}
			late := lateness(v, period)
			if _, isRunning := unfinished[v.Origin]; late < 0 || !isRunning || time.Now().Before(b.setbacks[t.key()].retryAt) {
				continue
			}
			if unfinished[v.Origin] == v.Local && b.setbacks[t.key()].stalls < mostStalls {
				late += status.NeverCurrent
			}
			if first == nil || late > longest {
				first = &t
				longest = late
			}
		}
	}
	return first, work
}

// unfinishedRounds has an entry for each stream that is running: the table of its stored round, or 0.
func unfinishedRounds(streams map[string]*Stream) map[string]uint32 {
	tables := map[string]uint32{}
	for origin, s := range streams {
		if s.Progress.Snapshot().State() == status.Streaming {
			stored, _ := spool.ReadHeader[roundState](s.RoundFiles) // mostly there is none
			tables[origin] = stored.Subject.Local
		}
	}
	return tables
}

// compare reports whether it has come to a verdict.
func (b *Background) compare(ctx context.Context, t dueTable, p pace) bool {
	s := b.setbacks[t.key()]
	p.failures = s.failures
	found, steps, err := b.runRound(ctx, t, p)
	if ctx.Err() != nil || errors.Is(err, errReloaded) {
		return false
	}
	if err == nil && found != tooBusy {
		// If the verdict could not be stored, the table must not be taken again at once.
		b.setbacks[t.key()] = setback{retryAt: time.Now().Add(lookEvery(p.period))}
		return true
	}
	s.stalls++
	if steps > 1 && err != nil {
		s.stalls = 0
	}
	if found == tooBusy || errors.Is(err, errSuperseded) || errors.Is(err, scan.ErrRewritten) {
		s.failures = min(s.failures+1, 5)
	}
	if s.stalls >= mostStalls {
		s.retryAt = time.Now().Add(p.period / 8)
		s.logged = logSetback(t, err, s.logged)
	}
	b.setbacks[t.key()] = s
	return false
}

// logSetback logs each cause once. The log gets no row data, which an error's detail may have.
func logSetback(t dueTable, err error, logged string) string {
	cause := "too many of its rows were written meanwhile"
	if fault := status.AsFault(err); fault != nil {
		cause = fault.Cause
	} else if err != nil {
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
	r.isKnownToDiffer = t.DiffersAt != nil
	began := time.Now()
	r.rest = func(ctx context.Context, step time.Duration) error {
		return b.sleep(ctx, p.pause(step, time.Since(began)), p.period)
	}
	found, err := r.run(ctx)
	if err != nil {
		return undecided, r.steps, err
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
	switch {
	case found == equal, found == equalAtRest && !r.isKnownToDiffer:
		return replica.RecordVerdicts(ctx, r.DB, r.Began, tables, nil)
	case found == tooBusy && !r.isKnownToDiffer:
		return nil
	case !r.isKnownToDiffer:
		r.Log.Error("a table differs from its primary", "table", t.Name, "remedy", status.RepairRemedy(r.Route().Replica, t.Name))
	}
	return replica.RecordVerdicts(ctx, r.DB, r.Began, nil, tables)
}
