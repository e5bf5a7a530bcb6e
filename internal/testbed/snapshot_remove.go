package testbed

import (
	"os"
	"testing"
)

// Remove frees the snapshot's disk space before the test ends.
func (s Snapshot) Remove(t testing.TB) {
	t.Helper()
	Must(t, os.RemoveAll(s.server))
	Must(t, os.RemoveAll(s.dataDir))
}
