// Package memory keeps the garbage of huge values from adding up.
package memory

import "runtime/debug"

// Huge is the size from which a value is worth not copying. One row can be a gigabyte.
const Huge = 16 << 20

// Allocate returns a buffer. Before a huge one it gives all garbage back to the system. Left to itself, the
// collector would let the heap grow to twice what was last in use, and that is often the last huge value.
func Allocate(size int) []byte {
	if size >= Huge {
		debug.FreeOSMemory()
	}
	return make([]byte, size)
}
