package verify

import (
	"math"
	"time"

	"satchel/internal/replication/replica"
)

const (
	// leastDuty is the share of the time for which the background verification reads, unless the period needs more.
	leastDuty = 0.01
	// These estimate the time to read a table once.
	bytesPerSecond, timePerTable = 50e6, 50 * time.Millisecond
	// recheckAfter is for a table that differs, as it may have been mended by hand.
	recheckAfter = time.Hour
)

// lateness is how long ago a table became due, which it does when between a half and three quarters of the
// period have passed. That leaves time to compare it, and spreads the tables that one copy has brought.
func lateness(v replica.Verdict, period time.Duration) time.Duration {
	_, spread := math.Modf(float64(v.Local) * math.Phi)
	due := time.Duration(float64(period) * (0.5 + spread/4))
	if v.DiffersAt != nil {
		due = min(due, recheckAfter)
	}
	return v.Age - due
}

// IsOverdue reports whether a table has gone without a verdict for so long that something must be in the way.
func IsOverdue(v replica.Verdict, period time.Duration) bool {
	return period > 0 && v.Age/2 > period
}

func readingTime(v replica.Verdict) time.Duration {
	return timePerTable + time.Duration(float64(v.Bytes)/bytesPerSecond*float64(time.Second))
}

// pace decides the pauses in the comparison of one table.
type pace struct {
	period time.Duration
	// work estimates the time to read all of the node's tables once.
	work time.Duration
	// failures counts the tries at this table that came to nothing. A quicker one meets fewer writes, cuts and migrations.
	failures int
}

// pause follows a step. Spent is the time since the comparison began: if that gets long, the estimate was too low.
func (p pace) pause(step, spent time.Duration) time.Duration {
	duty := max(leastDuty, 8*p.work.Seconds()/p.period.Seconds())
	duty *= math.Pow(max(1, 4*spent.Seconds()/p.period.Seconds()), 4)
	duty *= math.Pow(3, float64(p.failures))
	return min(time.Duration(float64(step)*(1/min(duty, 1)-1)), p.period/16)
}

// lookEvery is how often the tables are listed while none is due.
func lookEvery(period time.Duration) time.Duration {
	if period == 0 {
		return time.Minute
	}
	return max(200*time.Millisecond, min(period/16, time.Minute))
}
