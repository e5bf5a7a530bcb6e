package verify

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"satchel/internal/model/catalog"
	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/scan"
	"satchel/internal/replication/spool"
)

const (
	// A table that both ends read in smallTable steps can be compared under one snapshot.
	smallTable = 3
	// patience bounds the wait for the stream to catch up, and stepPatience that for any other answer.
	patience, stepPatience = time.Minute, 10 * time.Minute
)

var (
	errNotStreaming = errors.New("the stream is not running")
	errSuperseded   = errors.New("the table was altered, copied or compared meanwhile")
)

// roundState is what a restart must not lose of a round. Each end keeps its own place in the pass.
type roundState struct {
	Subject subject   `json:"subject"`
	Began   time.Time `json:"began"`
	Salt    string    `json:"salt"`
	// Pass counts from 0. Suspects is nil until the first has ended.
	Pass     int       `json:"pass"`
	Suspects *suspects `json:"suspects,omitempty"`
}

// subject is a table, and all that its hashes depend on.
type subject struct {
	Local   uint32   `json:"local"`
	Epoch   uint64   `json:"epoch"`
	OID     uint32   `json:"oid"`
	Columns []string `json:"columns"`
	Key     []int    `json:"key"`
}

func subjectOf(t *catalog.ReplicaTable) subject {
	source := digest.Whole(&t.Table)
	return subject{Local: t.Local, Epoch: t.Epoch, OID: t.Table.OID, Columns: source.Columns, Key: source.Key}
}

func (s subject) equal(other subject) bool {
	return s.Local == other.Local && s.Epoch == other.Epoch && s.OID == other.OID && slices.Equal(s.Columns, other.Columns) && slices.Equal(s.Key, other.Key)
}

// round is the background comparison of one table, in passes; see suspects.
type round struct {
	*Stream
	roundState
	isKnownToDiffer bool
	// rest pauses after a step that took so long.
	rest func(ctx context.Context, step time.Duration) error
	// steps counts those that have succeeded since the round was opened.
	steps     int
	isResumed bool
	// busyKeys has those of some rows that keep changing, by their texts.
	busyKeys map[string][]string
}

// openRound goes on with the stored round if that is of the same table.
func openRound(ctx context.Context, s *Stream, t *catalog.ReplicaTable) (*round, error) {
	stored, err := spool.ReadHeader[roundState](s.RoundFiles)
	if err == nil && stored.Subject.equal(subjectOf(t)) {
		r := &round{Stream: s, roundState: stored, isResumed: true}
		if err := r.checkStanding(ctx); !errors.Is(err, errSuperseded) {
			return r, err
		}
	}
	began, err := replica.Now(ctx, s.DB)
	if err != nil {
		return nil, err
	}
	r := &round{Stream: s, roundState: roundState{Subject: subjectOf(t), Began: began, Salt: rand.Text()}}
	return r, errors.Join(r.save(), r.checkStanding(ctx))
}

func (r *round) checkStanding(ctx context.Context) error {
	isSuperseded, differs, err := replica.Standing(ctx, r.DB, r.Subject.Local, r.Began)
	r.isKnownToDiffer = differs
	if isSuperseded {
		return errSuperseded
	}
	return err
}

func (r *round) save() error { return spool.WriteHeader(r.RoundFiles, r.roundState) }

// close removes the files at both ends. The origin's are replaced by the next round's in any case.
func (r *round) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = r.Source.Scan(ctx, wire.ScanRequest{Route: r.Route()})
	return errors.Join(r.RoundFiles.Remove(), r.ScanFiles.Remove())
}

// table returns the table as the stream has it now, and all the others.
func (r *round) table() (*catalog.ReplicaTable, catalog.ReplicaTables, error) {
	now := r.Progress.Snapshot()
	if now.State() != status.Streaming {
		return nil, nil, errNotStreaming
	}
	if !now.Tables.IsLive(r.Subject.OID) || !subjectOf(now.Tables[r.Subject.OID]).equal(r.Subject) {
		return nil, nil, errSuperseded
	}
	return now.Tables[r.Subject.OID], now.Tables, nil
}

func (r *round) run(ctx context.Context) (outcome, error) {
	if isBroken, err := r.isStructureBroken(ctx); isBroken || err != nil {
		return differs, err
	}
	for {
		found, err := r.pass(ctx)
		if found == equalAtRest {
			return r.compareBusyRows(ctx), nil
		}
		if found != undecided || err != nil {
			return found, err
		}
		r.Pass++
		if err := r.save(); err != nil {
			return undecided, err
		}
	}
}

// isStructureBroken looks twice, as the stream may be in the middle of a migration.
func (r *round) isStructureBroken(ctx context.Context) (bool, error) {
	before, isBroken, err := r.checkStructure(ctx)
	if !isBroken || err != nil {
		return false, err
	}
	if err := r.catchUp(ctx); err != nil {
		return false, err
	}
	after, isBroken, err := r.checkStructure(ctx)
	if err == nil && after != before {
		return false, errSuperseded
	}
	return isBroken, err
}

func (r *round) checkStructure(ctx context.Context) (version uint64, isBroken bool, _ error) {
	t, all, err := r.table()
	if err != nil {
		return 0, false, err
	}
	err = pgx.BeginTxFunc(ctx, r.DB, yieldingLocks, func(tx pgx.Tx) error {
		here, err := describe(ctx, tx, t)
		if err != nil {
			return err
		}
		_, columns := sourceHere(t, here)
		parents, err := missingParents(ctx, tx, t, all)
		isBroken = len(columns)+len(parents) > 0
		return err
	})
	return t.Version, isBroken, err
}

var yieldingLocks = pgx.TxOptions{BeginQuery: `BEGIN; SET LOCAL lock_timeout = '100ms'`}

func (r *round) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return r.CatchUp(ctx)
}

func (r *round) pass(ctx context.Context) (outcome, error) {
	if r.Pass > 0 {
		if err := errors.Join(r.catchUp(ctx), r.checkStanding(ctx)); err != nil {
			return undecided, err
		}
	}
	ours, theirs, err := r.scanBothEnds(ctx)
	if err != nil {
		return undecided, err
	}
	if ours == theirs {
		return equal, nil
	}
	if r.Pass == 0 && r.steps <= smallTable && !r.isResumed {
		if found := r.compareAtOnePosition(ctx, nil); found != undecided {
			return found, nil
		}
	}
	return r.judge(ctx, max(ours.Rows, theirs.Rows))
}

// compareAtOnePosition leaves no row out. It fails harmlessly if the link is too slow or the stream behind.
func (r *round) compareAtOnePosition(ctx context.Context, keys [][]string) outcome {
	// This has the origin audit its catalog, so that an unannounced migration is followed and not reported.
	if r.catchUp(ctx) != nil {
		return undecided
	}
	isDifferent, err := r.CompareBriefly(ctx, r.Subject.OID, keys)
	switch {
	case err != nil:
		return undecided
	case isDifferent:
		return differs
	}
	return equal
}

func (r *round) scan() scan.Scan {
	return scan.Scan{Files: r.ScanFiles, ID: fmt.Sprint(r.Salt, "-", r.Pass)}
}

// scanBothEnds has the ends keep step, so that they read most rows at nearly the same time.
func (r *round) scanBothEnds(ctx context.Context) (_, _ ranges.Total, _ error) {
	request := wire.ScanRequest{
		Route: r.Route(), ID: r.scan().ID, Salt: r.Salt, AwaitCommits: r.Pass > 0,
		Epoch: r.Subject.Epoch, OID: r.Subject.OID, Columns: r.Subject.Columns, Key: r.Subject.Key,
	}
	var ours, theirs *ranges.Total
	for ours == nil || theirs == nil {
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, stepPatience)
		var stepping errgroup.Group
		if ours == nil {
			stepping.Go(func() (err error) {
				ours, err = r.scan().Step(limited, r.Target, r.Salt, r.find)
				return err
			})
		}
		if theirs == nil {
			stepping.Go(func() error {
				state, err := r.Source.Scan(limited, request)
				theirs = state.Total
				return err
			})
		}
		err := stepping.Wait()
		cancel()
		if err != nil {
			return ranges.Total{}, ranges.Total{}, err
		}
		r.steps++
		request.AwaitCommits = false
		if err := r.rest(ctx, time.Since(began)); err != nil {
			return ranges.Total{}, ranges.Total{}, err
		}
	}
	return *ours, *theirs, nil
}

func (r *round) find(ctx context.Context, conn *pgx.Conn) (scan.Table, error) {
	t, _, err := r.table()
	if err != nil {
		return scan.Table{}, err
	}
	here, err := describe(ctx, conn, t)
	if err != nil {
		return scan.Table{}, err
	}
	source, missing := sourceHere(t, here)
	if len(missing) > 0 {
		return scan.Table{}, pg.ErrTableChanged
	}
	scanned := scan.Whole(t.Local, source, hasVersions(t))
	if r.Suspects != nil && len(source.Key) > 0 && !t.Table.Projected {
		scanned.Watched = r.Suspects.changing()
		scanned.Watch = r.noteBusyRow
	}
	return scanned, nil
}

// hasVersions is false for a projection, whose rows are also written for the sake of columns that are not compared.
func hasVersions(t *catalog.ReplicaTable) bool {
	return !t.Table.Projected && scan.HasRoomForVersions(catalog.Names(t.Table.Columns))
}

// judge follows a pass in which the totals differed.
func (r *round) judge(ctx context.Context, rows int64) (outcome, error) {
	ends := ranges.Ends{
		Here: func(ctx context.Context, q ranges.Question) (ranges.Sums, error) {
			return r.scan().Read(func(hashes io.Reader) (ranges.Sums, error) { return q.Answer(ctx, hashes) })
		},
		There: r.askOrigin,
	}
	if r.Suspects == nil {
		found, isAll, err := ranges.Locate(ctx, ends, rows, mostSuspects(rows, r.isKnownToDiffer))
		if err != nil {
			return undecided, err
		}
		r.Suspects = newSuspects(found, isAll)
	}
	ours, theirs, err := ends.Ask(ctx, ranges.Question{Ranges: r.Suspects.Ranges, Versions: true})
	if err != nil {
		return undecided, err
	}
	t, _, err := r.table()
	if err != nil {
		return undecided, err
	}
	return r.Suspects.judge(ours, theirs, hasVersions(t) && len(r.Subject.Key) > 0), nil
}

// askOrigin pauses afterwards, as each answer takes a reading of all the hashes.
func (r *round) askOrigin(ctx context.Context, q ranges.Question) (ranges.Sums, error) {
	began := time.Now()
	limited, cancel := context.WithTimeout(ctx, stepPatience)
	defer cancel()
	sums, err := r.Source.Sums(limited, wire.SumsRequest{Route: r.Route(), ID: r.scan().ID, Question: q})
	if err != nil {
		return sums, err
	}
	return sums, r.rest(ctx, time.Since(began))
}
