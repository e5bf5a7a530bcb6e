package scan

import (
	"time"

	"satchel/internal/model/ranges"
)

const firstSlice, largestSlice = 64, 2048

// cursor is how far a scan has come.
type cursor struct {
	ID     string       `json:"id"`
	Total  ranges.Total `json:"total"`
	IsDone bool         `json:"done"`
	// The parts are read in the order of their OIDs. Those below Part have been.
	Part uint32 `json:"part"`
	// Page is the next one of that part. Filenode and Pages are as when its first page was read.
	Page     int64  `json:"page"`
	Filenode uint32 `json:"filenode"`
	Pages    int64  `json:"pages"`
	// Slice is how many pages are read at once.
	Slice int64 `json:"slice"`
}

func newCursor(id string) cursor { return cursor{ID: id, Slice: firstSlice} }

func (c cursor) isInNewPages() bool { return !c.IsDone && c.Page > 0 && c.Page >= c.Pages }

// advance moves past a slice of a part that now has so many pages, and sizes the next to take stepTime.
func (c *cursor) advance(pages int64, took time.Duration) {
	c.Page += c.Slice
	if c.Page >= pages {
		c.Part++
		c.Page = 0
		c.Slice = firstSlice
		return
	}
	fitting := int64(float64(c.Slice) * float64(stepTime) / float64(max(took, 1)))
	c.Slice = max(1, min(fitting, 4*c.Slice, largestSlice))
}

// shrink follows a slice that has timed out, as one with many large values does.
func (c *cursor) shrink() { c.Slice = max(1, c.Slice/8) }

// timeout is none for a single page, which cannot be split.
func (c cursor) timeout() time.Duration {
	if c.Slice == 1 {
		return 0
	}
	return sliceTimeout
}
