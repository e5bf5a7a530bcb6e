package config

import (
	"testing"
	"time"
)

func TestVerifyEvery(t *testing.T) {
	const day = 24 * time.Hour
	if got := load(t, write(t, sample)).VerifyEvery; got != 7*day {
		t.Errorf("the default is %v", got)
	}
	for text, want := range map[string]time.Duration{"7d": 7 * day, "1d 12h": 36 * time.Hour, "1.5h": 90 * time.Minute, "2w": 14 * day, "500ms": time.Second / 2, "Off": 0} {
		if got := load(t, write(t, `verify_every = "`+text+"\"\n"+sample)).VerifyEvery; got != want {
			t.Errorf("%q is %v, want %v", text, got, want)
		}
	}
	for _, value := range []string{`"7"`, `7`, `"0s"`, `"-1d"`, `""`, `"1M"`, `"7 days"`, `"1,5h"`, `false`, `"999999999d"`} {
		_, err := Load(write(t, "verify_every = "+value+"\n"+sample))
		requireError(t, err, ":1: verify_every is not a length of time")
	}
}
