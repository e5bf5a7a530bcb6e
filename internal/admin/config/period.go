package config

import (
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// DefaultVerifyEvery applies when the file sets none.
const DefaultVerifyEvery = 7 * 24 * time.Hour

// period reads a duration that may have days and weeks. It returns 0 for "off".
func (r *reader) period(s section, key string, fallback time.Duration) time.Duration {
	value, given := s.values[key]
	if !given {
		return fallback
	}
	text, _ := value.(string)
	text = strings.Join(strings.Fields(text), "")
	if strings.EqualFold(text, "off") {
		return 0
	}
	period, err := str2duration.ParseDuration(text)
	if err != nil || period <= 0 {
		r.fail(s.at.key(key), `%s is not a length of time; write it as in "7d", "36h" or "90m", where m is minutes, or write "off"`, key)
	}
	return period
}
