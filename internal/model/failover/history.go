package failover

import (
	"fmt"
	"strings"
)

// SwitchPoint reads a timeline's history file, and returns the LSN at which that history left an earlier
// timeline. It returns 0 if the history does not lead through that one.
func SwitchPoint(history string, timeline uint32) uint64 {
	for line := range strings.Lines(history) {
		var parent, high, low uint32
		if _, err := fmt.Sscanf(line, "%d %X/%X", &parent, &high, &low); err == nil && parent == timeline {
			return uint64(high)<<32 | uint64(low)
		}
	}
	return 0
}

// Ancestors has the epochs that failovers have ended since a database's history last broke, each with its
// switch point. Up to there, such an epoch's log is the present one's.
type Ancestors map[uint64]uint64

// LastSwitch returns the latest switch point, or 0.
func (a Ancestors) LastSwitch() (lsn uint64) {
	for _, at := range a {
		lsn = max(lsn, at)
	}
	return lsn
}
