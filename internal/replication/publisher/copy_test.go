package publisher

import (
	"testing"
	"time"
)

func TestAFailingCopyIsTriedLessAndLessOften(t *testing.T) {
	const short = 20 * time.Millisecond
	for _, c := range []struct{ lastTry, failing, want time.Duration }{
		{short, short, 10 * short},
		{short, time.Minute, 6 * time.Second},
		{short, 24 * time.Hour, time.Minute},
		{time.Minute, 24 * time.Hour, 10 * time.Minute},
		{time.Hour, time.Hour, time.Hour},
	} {
		if got := retryDelay(c.lastTry, c.failing); got != c.want {
			t.Errorf("after a try of %v and %v of failures the delay is %v, want %v", c.lastTry, c.failing, got, c.want)
		}
	}
}
