package config

import (
	"math"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
)

// minSendLimit leaves room for rows beside the heartbeats of a few dozen streams.
const minSendLimit = 10_000

// A rate's unit ends in a capital B, as a small one is how bits are written.
var ratePattern = regexp.MustCompile(`^\s*([0-9.]+\s*[A-Za-z]{0,2}B)\s*/\s*s\s*$`)

// rate reads bytes a second. It returns 0 for "off", and if the setting is absent.
func (r *reader) rate(s section, key string) int64 {
	value, given := s.values[key]
	text, _ := value.(string)
	if !given || strings.EqualFold(text, "off") {
		return 0
	}
	var size string
	if match := ratePattern.FindStringSubmatch(text); match != nil {
		size = match[1]
	}
	bytes, err := humanize.ParseBytes(size)
	switch {
	case err != nil || bytes > math.MaxInt64:
		r.fail(s.at.key(key), `%s is not a rate in bytes; write it as in "500kB/s" or "1.5MB/s", with a capital B and no comma (8 Mbit/s are "1MB/s")`, key)
	case bytes < minSendLimit:
		r.fail(s.at.key(key), `%s is only %d bytes a second; give at least "10kB/s", or remove the line for no limit`, key, bytes)
	default:
		return int64(bytes)
	}
	return 0
}
