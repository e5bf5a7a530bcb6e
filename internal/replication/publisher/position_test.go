package publisher

import (
	"errors"
	"log/slog"
	"path/filepath"
	"testing"

	"satchel/capture"
	"satchel/internal/model/change"
	"satchel/internal/testbed/testdb"
	"satchel/store"
)

func position(epoch, lsn uint64, time int64) change.Position {
	return change.Position{Epoch: epoch, LSN: lsn, Time: time}
}

func TestJudgePosition(t *testing.T) {
	head := position(2, 100, 10)
	for name, c := range map[string]struct {
		at, found change.Position
		want      positionVerdict
	}{
		"at the head":                         {head, head, positionValid},
		"at an earlier commit":                {position(2, 50, 5), position(2, 50, 5), positionValid},
		"between two commits":                 {position(2, 55, 0), position(2, 50, 5), positionValid},
		"where the queue was restarted":       {position(2, 50, 5), position(2, 50, 0), positionValid},
		"at a commit of an ended epoch":       {position(1, 500, 5), position(1, 500, 5), positionValid},
		"beyond the head":                     {position(2, 101, 11), change.Position{}, positionDiverged},
		"beyond the head, and at no commit":   {position(2, 101, 0), change.Position{}, positionDiverged},
		"in a later epoch":                    {position(3, 1, 1), change.Position{}, positionDiverged},
		"another commit at the same LSN":      {position(2, 50, 6), position(2, 50, 5), positionDiverged},
		"a commit where the queue has none":   {position(2, 55, 6), position(2, 50, 5), positionDiverged},
		"an unknown commit after a restart":   {position(2, 55, 6), position(2, 50, 0), positionDiverged},
		"an unknown commit of an ended epoch": {position(1, 505, 6), position(1, 500, 5), positionGone},
	} {
		if got := judgePosition(c.at, head, c.found); got != c.want {
			t.Errorf("%s: the position is %s, want %s", name, got, c.want)
		}
	}
}

func TestCheckPosition(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	queue, err := store.Open(filepath.Join(t.TempDir(), "queue"), func(int64) int64 { return 1 << 40 }, log)
	testdb.Must(t, err)
	defer queue.Close()
	start := position(2, 40, 0)
	commit := position(2, 50, 5)
	head := position(2, 100, 10)
	testdb.Must(t, queue.Restart(start))
	testdb.Must(t, queue.Append(t.Context(), change.Chunk{After: start, Last: commit}))
	testdb.Must(t, queue.Append(t.Context(), change.Chunk{After: commit, Last: head}))
	errDown := errors.New("the database is down")
	origin := NewService(nil, nil).Add(Options{Queue: queue, Capture: capture.New(capture.Options{Queue: queue}), Log: log})
	origin.SetFault(errDown)
	r := &subscription{Origin: origin}

	for name, c := range map[string]struct {
		at, found change.Position
		inQueue   bool
		err       error
	}{
		"a new replica":                  {},
		"a commit":                       {at: commit, found: commit, inQueue: true},
		"between two commits":            {at: position(2, 60, 0), found: commit, inQueue: true},
		"before the queue's start":       {at: position(2, 30, 3)},
		"an epoch that the queue lacks":  {at: position(1, 50, 5)},
		"another commit at the same LSN": {at: position(2, 50, 6), err: capture.ErrRewound},
		"ahead while capture is stopped": {at: position(2, 200, 20), err: errDown},
	} {
		found, inQueue, err := r.checkPosition(t.Context(), c.at)
		if found != c.found || inQueue != c.inQueue || !errors.Is(err, c.err) {
			t.Errorf("%s: got %v, %t, %v; want %v, %t, %v", name, found, inQueue, err, c.found, c.inQueue, c.err)
		}
	}
}
