package release

import "time"

const (
	// MinPollInterval and MaxPollInterval bound the time between two polls. Capture announces
	// most commits. Rollbacks, and commits that are not flushed or not decoded, are found only
	// by polling: often just after a transaction was active, and then less so.
	MinPollInterval = 5 * time.Millisecond
	MaxPollInterval = 50 * time.Millisecond
	// ThoroughEvery is how often a poll also checks whether a transaction ID has been reused.
	ThoroughEvery = time.Second
	// DecoderWait is how long capture gets to announce a commit that a poll found first.
	DecoderWait = 2 * time.Millisecond
)

// Schedule is what the time of a database's next poll depends on.
type Schedule struct {
	// Watched counts the transactions that the node watches there.
	Watched int
	// EndExpected is set if, since the last poll began, capture has announced the commit of one, or its session has asked for its key again.
	EndExpected bool
	// LastActivity is when a transaction last did something that its end may soon follow.
	LastActivity time.Time
	LastPoll     time.Time
}

// NextPoll says how long after now the next poll is due, which is zero if it is due already.
// If idle is set, none is needed until the schedule changes.
func (s Schedule) NextPoll(now time.Time) (wait time.Duration, idle bool) {
	if s.EndExpected {
		return 0, false
	}
	if s.Watched == 0 {
		return 0, true
	}
	from := s.LastPoll
	if s.Watched == 1 && s.LastActivity.After(from) {
		from = s.LastActivity // the only transaction was still running then
	}
	quiet := from.Sub(s.LastActivity)
	interval := min(max(quiet/4, MinPollInterval), MaxPollInterval)
	return max(from.Add(interval).Sub(now), 0), false
}
