package dashboard

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"pgregory.net/rapid"

	"satchel/internal/model/status"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func reportOf(streams ...status.Stream) status.Report { return status.Report{Streams: streams} }

func historyAt(t testing.TB, path string) *history {
	t.Helper()
	h, err := openHistory(path, quiet)
	if err != nil {
		t.Fatal(err)
	}
	h.db.NoSync = true
	t.Cleanup(func() { _ = h.close() })
	return h
}

func mustRecord(t testing.TB, h *history, at time.Time, streams ...status.Stream) {
	t.Helper()
	if err := h.record(at, reportOf(streams...)); err != nil {
		t.Fatal(err)
	}
}

func mustRead(t testing.TB, h *history, now time.Time, span time.Duration) series {
	t.Helper()
	s, err := h.read("hr", "library", now, span)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func measured(figures []*float32) (values []float32) {
	for _, figure := range figures {
		if figure != nil {
			values = append(values, *figure)
		}
	}
	return values
}

func TestHistoryKeepsADayAndAWeekAcrossARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history.db")
	h := historyAt(t, path)
	for ago := 8 * 24 * time.Hour; ago >= 0; ago -= 2 * time.Minute {
		stream := healthy("hr", "library")
		stream.CommitAgeSeconds = ago.Minutes()
		mustRecord(t, h, noon.Add(-ago), stream)
	}
	if err := h.close(); err != nil {
		t.Fatal(err)
	}
	h = historyAt(t, path)
	for span, points := range map[time.Duration]int{24 * time.Hour: 721, 7 * 24 * time.Hour: 337} {
		ages := measured(mustRead(t, h, noon, span).CommitAge)
		if len(ages) != points || ages[0] != float32(span.Minutes()) || ages[points-1] != 0 {
			t.Errorf("%s of history has %d points, want %d from %v to 0: %v", span, len(ages), points, span.Minutes(), ages)
		}
	}
}

// The clock jumps both ways and streams come and go, yet a point is only ever
// the worst of that stream's samples in its own step.
func TestHistoryShowsTheWorstOfEachStepAndGapsElsewhere(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		h := historyAt(t, filepath.Join(t.TempDir(), "history.db"))
		r := rapid.SampledFrom(tiers).Draw(rt, "tier")
		stale := healthy("hr", "library")
		stale.LatencySeconds = 1e6
		want := map[int64]float32{}
		for _, back := range rapid.SliceOfN(rapid.Int64Range(0, int64(r.span/time.Second)), 1, 20).Draw(rt, "seconds back") {
			at := noon.Add(-time.Duration(back) * time.Second)
			step := at.Truncate(r.step).Unix()
			if _, used := want[step]; !used {
				mustRecord(t, h, at.Add(time.Duration(rapid.SampledFrom([]int{-2, -1, 1}).Draw(rt, "laps"))*(r.span+r.step)), stale)
			}
			if rapid.Bool().Draw(rt, "absent") {
				mustRecord(t, h, at, healthy("library", "hr"))
				continue
			}
			stream := healthy("hr", "library")
			stream.LatencySeconds = float64(rapid.IntRange(1, 1000).Draw(rt, "latency"))
			mustRecord(t, h, at, healthy("h", "rlibrary"), stream)
			want[step] = max(want[step], float32(stream.LatencySeconds))
		}
		got := mustRead(t, h, noon, r.span)
		for i, step := range got.Times {
			if value, ok := want[step]; ok != (got.Latency[i] != nil) || ok && *got.Latency[i] != value {
				rt.Fatalf("at %d: got %v, want %v", step, measured(got.Latency[i:i+1]), value)
			}
		}
	})
}

func TestHistoryDoesNotPlotWhatIsUnknown(t *testing.T) {
	h := historyAt(t, filepath.Join(t.TempDir(), "history.db"))
	mustRecord(t, h, noon, status.Stream{Origin: "hr", Replica: "library", State: status.Offline, StalenessSeconds: status.NeverCurrent.Seconds()})
	got := mustRead(t, h, noon, 10*time.Second)
	if values := measured(slices.Concat(got.Latency, got.CommitAge, got.Staleness, got.Queued)); values != nil {
		t.Errorf("plotted %v", values)
	}
	mustRecord(t, h, noon, healthy("hr", "library"))
	got = mustRead(t, h, noon, 10*time.Second)
	if !slices.Equal(got.States, []status.StreamState{"", status.Offline}) || !slices.Equal(measured(got.Staleness), []float32{0.8}) {
		t.Errorf("got states %q and staleness %v", got.States, measured(got.Staleness))
	}
}

func TestHistoryOfAThousandStreamsStaysUnder50MB(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history.db")
	h := historyAt(t, path)
	streams := university().report.Streams
	now := noon
	for _, r := range tiers {
		for range 3 * r.span / r.step / 2 {
			now = now.Add(r.step)
			mustRecord(t, h, now, streams...)
		}
	}
	info, err := os.Stat(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%d bytes", info.Size())
	if info.Size() > 50e6 {
		t.Errorf("the file has %d bytes", info.Size())
	}
}

func TestUnreadableHistoryIsSetAside(t *testing.T) {
	rewrite := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			content, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			return os.WriteFile(path, change(content), 0o600)
		}
	}
	head := 2 * os.Getpagesize()
	for name, damage := range map[string]func(path string) error{
		"garbage":     rewrite(func([]byte) []byte { return bytes.Repeat([]byte("x"), 20_000) }),
		"cut short":   rewrite(func(b []byte) []byte { return b[:head] }),
		"overwritten": rewrite(func(b []byte) []byte { clear(b[head:]); return b }),
		"other version": func(path string) error {
			h := historyAt(t, path)
			defer func() { _ = h.close() }()
			return h.db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("version"), []byte("2")) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "history.db")
			h := historyAt(t, path)
			mustRecord(t, h, noon.Add(-time.Minute), healthy("hr", "library"))
			if err := h.close(); err != nil {
				t.Fatal(err)
			}
			if err := damage(path); err != nil {
				t.Fatal(err)
			}
			h = historyAt(t, path)
			mustRecord(t, h, noon, healthy("hr", "library"))
			if got := measured(mustRead(t, h, noon, time.Hour).Latency); len(got) != 1 {
				t.Errorf("the new history holds %v", got)
			}
			if _, err := os.Stat(path + ".unreadable"); err != nil {
				t.Error(err)
			}
		})
	}
}

// BenchmarkSample is what an unwatched dashboard does every ten seconds.
func BenchmarkSample(b *testing.B) {
	h := historyAt(b, filepath.Join(b.TempDir(), "history.db"))
	report := university().report
	now := noon
	h.db.NoSync = false
	for b.Loop() {
		now = now.Add(tiers[0].step)
		if err := h.record(now, presentable(report, 0)); err != nil {
			b.Fatal(err)
		}
	}
}
