package catalog

// Sequence is the state of a sequence that a column of a table uses. A sequence that
// several columns use has one of these for each.
type Sequence struct {
	Column string `json:"column"`
	Schema string `json:"schema"`
	Name   string `json:"name"`
	// LastValue is the last value that was handed out, or that a session has in its cache.
	// If IsCalled is unset, it is the next value instead.
	LastValue int64 `json:"last_value"`
	IsCalled  bool  `json:"is_called"`
	Start     int64 `json:"start"`
	// Increment is negative for a descending sequence.
	Increment int64 `json:"increment"`
}
