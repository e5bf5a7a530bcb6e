// Package change owns the format in which an origin's commits are queued and
// shipped: positions, records and chunks. It does no I/O.
package change

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Position is a point in one origin database's history, just after a commit.
// The zero Position lies before every other.
type Position struct {
	// Epoch names one unbroken run of the origin's log. Later epochs are larger.
	Epoch uint64 `json:"epoch"`
	// LSN is the end of the commit record.
	LSN uint64 `json:"lsn"`
	// Time is the commit's time by the origin's clock, in Unix microseconds. It
	// takes no part in ordering: it tells two commits apart that a restored
	// server wrote at the same LSN.
	Time int64 `json:"time,omitempty"`
}

// Compare orders positions by epoch, then by LSN.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Epoch, q.Epoch), cmp.Compare(p.LSN, q.LSN))
}

// Before reports whether p lies strictly before q.
func (p Position) Before(q Position) bool { return p.Compare(q) < 0 }

// IsZero reports whether p is the position of a replica that holds nothing.
func (p Position) IsZero() bool { return p.Epoch == 0 }

// String gives "epoch/LSN" in hexadecimal, without the time.
func (p Position) String() string { return fmt.Sprintf("%X/%X", p.Epoch, p.LSN) }

// ParsePosition reads what String wrote.
func ParsePosition(s string) (Position, error) {
	first, second, _ := strings.Cut(s, "/")
	epoch, epochErr := strconv.ParseUint(first, 16, 64)
	lsn, lsnErr := strconv.ParseUint(second, 16, 64)
	if epochErr != nil || lsnErr != nil {
		return Position{}, fmt.Errorf("%.60q is not a position", s)
	}
	return Position{Epoch: epoch, LSN: lsn}, nil
}

// LockedCommit is that of a transaction which took a lock.
type LockedCommit struct {
	XID uint32
	At  Position
	// Needed is how far a replica must be to show the transaction. It is At, unless the log has no row of it. It is
	// then where tables were last described, as that may have taken some out of the log.
	Needed Position
}

// Heartbeat ties a position to a moment: At includes every commit before Asked.
type Heartbeat struct {
	At Position
	// Asked is by the origin node's monotonic clock.
	Asked time.Time
}
