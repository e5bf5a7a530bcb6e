package retry

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Reconnect paces a stream's sessions. The delays have jitter, so that the
// many streams of a node that has come back do not all call at once.
type Reconnect struct {
	delays *backoff.ExponentialBackOff
}

// After returns the delay after a session of the given length. There is none after the first, or after a long one.
func (r *Reconnect) After(session time.Duration) time.Duration {
	if r.delays != nil && session <= Grace {
		return r.delays.NextBackOff()
	}
	r.delays = &backoff.ExponentialBackOff{
		InitialInterval:     firstDelay,
		MaxInterval:         800 * time.Millisecond,
		Multiplier:          2,
		RandomizationFactor: 0.25,
	}
	return 0
}
