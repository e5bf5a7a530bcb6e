package progress

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
)

func at(lsn uint64) change.Position { return change.Position{Epoch: 1, LSN: lsn} }

func written(lsn uint64, batch int64) Checkpoint {
	return Checkpoint{At: at(lsn), Written: at(lsn), Commits: batch}
}

func neverFresh(c Checkpoint) Stored {
	return Stored{Checkpoint: c, Staleness: status.NeverCurrent.Seconds()}
}

// event is something that happens to a stream at position 10, and how it must look afterwards.
type event struct {
	name  string
	run   func(*Tracker)
	state status.StreamState
	// current says whether a lock at position 10 is granted.
	current bool
}

func heartbeat(lsn uint64, offset time.Duration) func(*Tracker) {
	return func(t *Tracker) { t.AddHeartbeat(Heartbeat{At: at(lsn), AsOf: time.Now().Add(offset)}) }
}

func advance(lsn uint64) func(*Tracker) {
	return func(t *Tracker) { t.Advance(written(lsn, 2), nil, change.Transaction{}) }
}

func TestWhenAStreamIsCurrent(t *testing.T) {
	offline := &wire.Refusal{State: status.Offline, Cause: "no link"}
	connect := func(t *Tracker) { t.Connected(0) }
	for name, events := range map[string][]event{
		"it takes a heartbeat that the stream has reached": {
			{"connected", connect, status.Streaming, false},
			{"a heartbeat further on", heartbeat(20, 0), status.Streaming, false},
			{"reached", advance(20), status.Streaming, true},
			{"the link is lost", func(t *Tracker) { t.SetFault(offline) }, status.Offline, true},
			{"and back", connect, status.Streaming, true},
		},
		"a copy holds locks back": {
			{"connected", connect, status.Streaming, false},
			{"a heartbeat", heartbeat(10, 0), status.Streaming, true},
			{"a copy is needed", func(t *Tracker) { t.SetCopying(true) }, status.Copying, false},
			{"and loaded", func(t *Tracker) { t.SetCopying(false) }, status.Streaming, true},
		},
		"only a commit ends a block": {
			{"refused", func(t *Tracker) { t.SetFault(errors.New("refused")) }, status.Blocked, false},
			{"connected", connect, status.Blocked, false},
			{"committed", func(t *Tracker) { t.SetFault(nil) }, status.Streaming, false},
		},
		"only a later heartbeat ends the origin's word of an uncaptured table": {
			{"connected", connect, status.Streaming, false},
			{"the word", func(t *Tracker) { t.SetUncaptured(&wire.Refusal{State: status.Blocked, Cause: "locked"}) }, status.Blocked, false},
			{"an earlier heartbeat", heartbeat(10, -time.Second), status.Blocked, false},
			{"a later one, further on", heartbeat(20, time.Millisecond), status.Blocked, false},
			{"reached", advance(20), status.Streaming, true},
		},
		"a restore to the same count of commits takes the freshness away": {
			{"connected", connect, status.Streaming, false},
			{"a commit", advance(20), status.Streaming, false},
			{"a heartbeat", heartbeat(20, 0), status.Streaming, true},
			{"a new session", func(t *Tracker) { t.Load(neverFresh(written(20, 2)), nil) }, status.Streaming, true},
			{"restored", func(t *Tracker) { t.Load(neverFresh(written(15, 2)), nil) }, status.Streaming, false},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tracker := NewTracker(slog.New(slog.DiscardHandler))
			tracker.Load(neverFresh(written(10, 1)), nil)
			for _, e := range events {
				e.run(tracker)
				if now := tracker.Snapshot(); now.State() != e.state || now.Reached(at(10)) != e.current {
					t.Fatalf("%s: the stream is %s, and current is %t", e.name, now.State(), now.Reached(at(10)))
				}
			}
		})
	}
}

func TestLaterPositionWithAnEarlierTimeNeedsRecentHeartbeats(t *testing.T) {
	wanted := change.Position{Epoch: 1, LSN: 10, Time: time.Minute.Microseconds()}
	for staleness, want := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		s := Snapshot{Checkpoint: written(20, 1), CheckpointReads: 1, FreshAt: time.Now().Add(-staleness)}
		if s.Reached(wanted) != want {
			t.Errorf("at a staleness of %s, reached is %t", staleness, !want)
		}
	}
}

func TestCheckpointIsCoveredBy(t *testing.T) {
	ours := Checkpoint{At: at(30), Written: at(20), Commits: 5}
	for name, test := range map[string]struct {
		stored Checkpoint
		want   bool
	}{
		"the same commit":               {written(20, 5), true},
		"idle progress":                 {written(30, 5), true},
		"a commit that is under way":    {written(40, 6), true},
		"a commit was lost":             {written(25, 4), false},
		"a dump with the same count":    {written(15, 5), false},
		"a dump with a higher count":    {written(15, 9), false},
		"a dump from an earlier epoch ": {Checkpoint{At: change.Position{LSN: 99}, Commits: 5}, false},
	} {
		if got := ours.IsCoveredBy(test.stored); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestLatencyGoesByTheOriginsClock(t *testing.T) {
	tracker := NewTracker(slog.New(slog.DiscardHandler))
	tracker.Load(neverFresh(written(10, 1)), nil)
	// The origin's clock is decades behind. It committed a minute before a heartbeat that it sends now.
	const heartbeatTime = 1e9
	tracker.Advance(written(20, 2), nil, change.Transaction{Time: heartbeatTime - time.Minute.Microseconds()})
	tracker.AddHeartbeat(Heartbeat{At: change.Position{Epoch: 1, LSN: 20, Time: heartbeatTime}, AsOf: time.Now(), RoundTrip: time.Millisecond})
	if latency := tracker.Snapshot().Latency; latency.Round(time.Minute) != time.Minute {
		t.Errorf("the latency is %s", latency)
	}
}

func TestBacklogKeepsHeartbeatsFromAllAlongIt(t *testing.T) {
	tracker := NewTracker(slog.New(slog.DiscardHandler))
	tracker.Load(neverFresh(written(1, 1)), nil)
	for lsn := uint64(2); lsn < 1000; lsn++ {
		heartbeat(lsn, 0)(tracker)
	}
	if len(tracker.pending) > maxPendingHeartbeats {
		t.Errorf("%d heartbeats are kept", len(tracker.pending))
	}
	advance(500)(tracker)
	if tracker.Snapshot().FreshAt.IsZero() || len(tracker.pending) == 0 {
		t.Error("halfway through, no heartbeat has been reached or none is left")
	}
}

func TestFindUnfed(t *testing.T) {
	table := func(name string, local uint32, live bool, unlogged ...placement.Table) catalog.ReplicaTables {
		return catalog.ReplicaTables{1: {Local: local, Live: live, Table: catalog.Table{Schema: "s", Name: name, UnloggedPartitions: unlogged}}}
	}
	accepts := func(t placement.Table) bool { return t.Path[0] != "s.excluded" }
	for name, test := range map[string]struct {
		halted            map[uint32]string
		tables            catalog.ReplicaTables
		guarded, unlogged string
	}{
		"all fed":             {tables: table("a", 11, true)},
		"never copied":        {halted: map[uint32]string{12: "s.b"}, guarded: "feeds s.b,"},
		"copied since":        {halted: map[uint32]string{11: "s.a"}, tables: table("a", 11, true)},
		"halted since":        {tables: table("a", 11, false), guarded: "feeds s.a,"},
		"named once":          {halted: map[uint32]string{11: "s.here"}, tables: table("a", 11, false), guarded: "feeds s.here,"},
		"unlogged partition":  {tables: table("p", 11, true, placement.Named("s.p1")), unlogged: "of s.p1 are"},
		"excluded by the map": {tables: table("p", 11, true, placement.Named("s.excluded"))},
	} {
		found := FindUnfed("hr", test.halted, test.tables, accepts)
		for i, fault := range []*status.Fault{found.guarded, found.unlogged} {
			want := []string{test.guarded, test.unlogged}[i]
			if (fault == nil) != (want == "") || fault != nil && !strings.Contains(fault.Cause, want) {
				t.Errorf("%s: got %v, want %q", name, fault, want)
			}
		}
	}
}

func TestPositionThatHasFollowedAFailoverCountsOnceItIsAsFarAsTheOrigin(t *testing.T) {
	wanted := change.Position{Epoch: 1, LSN: 30}
	for now, want := range map[change.Position]bool{{Epoch: 3, LSN: 20}: false, {Epoch: 3, LSN: 40}: true, {Epoch: 4, LSN: 5}: true, {Epoch: 2, LSN: 5}: true} {
		s := Snapshot{Checkpoint: Checkpoint{At: now}, CheckpointReads: 1, FreshAt: time.Now(), inherited: change.Position{Epoch: 3, LSN: 40}}
		if s.Reached(wanted) != want {
			t.Errorf("at %s, reached is %t", now, !want)
		}
	}
}

func TestStoredAgesCountFromWhenTheyWereAsked(t *testing.T) {
	asked := time.Now().Add(-time.Minute)
	tracker := NewTracker(slog.New(slog.DiscardHandler))
	tracker.Load(Stored{Checkpoint: written(10, 1), Staleness: 5, Latency: new(1.0), CommitAge: new(7.0), Asked: asked}, nil)
	now := tracker.Snapshot()
	if fresh, committed := asked.Sub(now.FreshAt), asked.Sub(now.CommittedAt); fresh < 5*time.Second || committed != 7*time.Second {
		t.Errorf("when they were asked, the staleness was %v and the commit's age %v", fresh, committed)
	}
}
