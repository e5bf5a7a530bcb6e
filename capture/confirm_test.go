package capture

import "testing"

func TestConfirmLimit(t *testing.T) {
	limit := &confirmLimit{lsn: 5}
	for _, step := range []struct {
		why   string
		probe probe
		want  uint64
	}{
		{"it never falls", probe{durable: 1, xid: 90, oldestRunning: 90}, 5},
		{"no commit waits without standbys", probe{durable: 10, xid: 100, oldestRunning: 95}, 10},
		{"nothing is running", probe{durable: 20, xid: 110, oldestRunning: 110, hasStandbys: true}, 20},
		{"an earlier transaction may be waiting", probe{durable: 30, xid: 120, oldestRunning: 115, hasStandbys: true}, 20},
		{"it still may", probe{durable: 40, xid: 130, oldestRunning: 115, hasStandbys: true}, 20},
		{"only later ones run", probe{durable: 50, xid: 140, oldestRunning: 125, hasStandbys: true}, 30},
		{"those hold the next step", probe{durable: 60, xid: 150, oldestRunning: 139, hasStandbys: true}, 30},
		{"a busy server moves on", probe{durable: 70, xid: 160, oldestRunning: 155, hasStandbys: true}, 50},
	} {
		limit.note(step.probe)
		if got, _ := limit.get(); got != step.want {
			t.Errorf("%s: the limit is %d, want %d", step.why, got, step.want)
		}
	}
}

func TestConfirmLimitHoldsUntilAStoppingServerAsks(t *testing.T) {
	limit := &confirmLimit{lsn: 5}
	for _, step := range []struct {
		why     string
		event   func()
		removed bool
	}{
		{"a running server may ask", limit.noteStatusRequest, false},
		{"sessions outlast the start of a smart shutdown", limit.noteShutdown, false},
		{"the sessions have ended", limit.noteStatusRequest, true},
	} {
		step.event()
		if got, _ := limit.get(); (got > 5) != step.removed {
			t.Errorf("%s: the limit is %d", step.why, got)
		}
	}
}

func TestNothingIsConfirmedUntilTheHeadIsFound(t *testing.T) {
	limit := &confirmLimit{isSeekingHead: true}
	for _, want := range []uint64{0, 10} {
		limit.note(probe{durable: 10, xid: 90, oldestRunning: 90})
		if got, _ := limit.get(); got != want {
			t.Errorf("the limit is %d, want %d", got, want)
		}
		limit.noteHead()
	}
}
