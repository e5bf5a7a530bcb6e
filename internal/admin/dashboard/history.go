package dashboard

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
)

// historyVersion changes with the layout of frames, and with tiers.
const historyVersion = "1"

// tier is a ring of frames, one for each step. A frame overwrites the one a span
// before it, so the file is bounded whatever the clock does.
type tier struct{ step, span time.Duration }

var tiers = []tier{
	{step: 10 * time.Second, span: time.Hour},
	{step: 2 * time.Minute, span: 24 * time.Hour},
	{step: 30 * time.Minute, span: 7 * 24 * time.Hour},
}

// slot returns the bucket of the frame that covers t, and the key that the frame
// has there unless the slot holds one from another lap.
//
// A bucket for each frame keeps bbolt from rewriting a frame's large neighbours.
func (r tier) slot(t time.Time) (bucket, key []byte) {
	start := t.Truncate(r.step).Unix()
	bucket = fmt.Appendf(nil, "%s/%d", r.step, start%int64((r.span+r.step).Seconds()))
	return bucket, binary.AppendVarint(nil, start)
}

// history keeps every stream's figures in a file, and none in memory.
type history struct{ db *bolt.DB }

// openHistory sets aside a file that it cannot read: graphs are no reason to
// keep a node from replicating.
func openHistory(path string, log *slog.Logger) (*history, error) {
	var h *history
	err := disk.Survive(func() (err error) {
		h, err = openHistoryFile(path)
		return err
	})
	if err == nil {
		return h, nil
	}
	if _, denied := errors.AsType[*fs.PathError](err); denied {
		return nil, err
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use: give each node a data_dir of its own", path)
	}
	aside := path + ".unreadable"
	log.Warn("the dashboard starts a new history", "error", err, "old", aside)
	if err := os.Rename(path, aside); err != nil {
		return nil, err
	}
	return openHistoryFile(path)
}

func openHistoryFile(path string) (*history, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return nil, err
	}
	db.AllocSize = 1 << 20
	if hasCurrentVersion(db) {
		return &history{db: db}, nil // without a write, which a full disk would refuse
	}
	err = db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucketIfNotExists([]byte("meta"))
		if err != nil {
			return err
		}
		if found := meta.Get([]byte("version")); found != nil && string(found) != historyVersion {
			return fmt.Errorf("its format is version %q, and this Satchel reads version %s", found, historyVersion)
		}
		return meta.Put([]byte("version"), []byte(historyVersion))
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &history{db: db}, nil
}

func hasCurrentVersion(db *bolt.DB) (has bool) {
	_ = db.View(func(tx *bolt.Tx) error { // the function returns no error
		meta := tx.Bucket([]byte("meta"))
		has = meta != nil && string(meta.Get([]byte("version"))) == historyVersion
		return nil
	})
	return has
}

// guarded runs a transaction that may meet a damaged page.
func guarded(begin func(func(*bolt.Tx) error) error, f func(*bolt.Tx) error) error {
	err := disk.Survive(func() error { return begin(f) })
	if errors.Is(err, disk.ErrBroken) {
		return fmt.Errorf("history.db: %w; delete it and restart the node", err)
	}
	return err
}

func (h *history) close() error { return h.db.Close() }

// record folds one sample into every tier.
func (h *history) record(now time.Time, report status.Report) error {
	points := pointsOf(report)
	if len(points) == 0 {
		return nil
	}
	return guarded(h.db.Update, func(tx *bolt.Tx) error {
		for _, r := range tiers {
			if err := r.fold(tx, now, points); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r tier) fold(tx *bolt.Tx, now time.Time, points []point) error {
	name, key := r.slot(now)
	bucket, err := tx.CreateBucketIfNotExists(name)
	if err != nil {
		return err
	}
	if old, _ := bucket.Cursor().First(); old != nil && !bytes.Equal(old, key) {
		if err := bucket.Delete(old); err != nil {
			return err
		}
	}
	return bucket.Put(key, frame(bucket.Get(key)).merged(points))
}

// series is one stream's past, a column for each figure. Where nothing was
// measured a figure is null and the state is empty.
type series struct {
	StepSeconds float64              `json:"step_seconds"`
	Times       []int64              `json:"times"`
	States      []status.StreamState `json:"states"`
	Latency     []*float32           `json:"latency_seconds"`
	CommitAge   []*float32           `json:"commit_age_seconds"`
	Staleness   []*float32           `json:"staleness_seconds"`
	Queued      []*float32           `json:"queued_bytes"`
}

func (s *series) add(t time.Time, p point, found bool) {
	var state status.StreamState
	if found {
		state = byUrgency[p.urgency]
	}
	figure := func(i int) *float32 {
		if !found || p.figures[i] == unknown {
			return nil
		}
		return &p.figures[i]
	}
	s.Times = append(s.Times, t.Unix())
	s.States = append(s.States, state)
	s.Latency = append(s.Latency, figure(latency))
	s.CommitAge = append(s.CommitAge, figure(commitAge))
	s.Staleness = append(s.Staleness, figure(staleness))
	s.Queued = append(s.Queued, figure(queued))
}

// read returns the span before now from the finest tier that reaches so far
// back. The last tier must.
func (h *history) read(origin, replica string, now time.Time, span time.Duration) (s series, err error) {
	r := tiers[slices.IndexFunc(tiers, func(r tier) bool { return r.span >= span })]
	stream := streamID(origin, replica)
	s.StepSeconds = r.step.Seconds()
	err = guarded(h.db.View, func(tx *bolt.Tx) error {
		for t := now.Add(-span).Truncate(r.step); !t.After(now); t = t.Add(r.step) {
			var stored frame
			name, key := r.slot(t)
			if bucket := tx.Bucket(name); bucket != nil {
				stored = bucket.Get(key)
			}
			p, found := stored.find(stream)
			s.add(t, p, found)
		}
		return nil
	})
	return s, err
}
