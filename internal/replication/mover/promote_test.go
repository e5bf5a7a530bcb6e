package mover

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestWhichAttemptExplainsATimeout(t *testing.T) {
	for name, c := range map[string]struct {
		err    error
		lasted time.Duration
		want   bool
	}{
		"a query that had just begun":      {context.DeadlineExceeded, time.Millisecond, false},
		"a short wait for a sound stream":  {errors.New("the stream is streaming"), time.Second, false},
		"a long wait for a sound stream":   {errors.New("the stream is streaming"), time.Minute, true},
		"a short wait for a broken stream": {streamError{errors.New("the stream is blocked")}, time.Millisecond, true},
	} {
		if got := explainsTimeout(c.err, c.lasted); got != c.want {
			t.Errorf("%s: got %t, want %t", name, got, c.want)
		}
	}
}
