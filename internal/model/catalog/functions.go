package catalog

import (
	"bytes"
	"fmt"
)

// functionsEntry stands in an origin's queue where a transaction has altered functions. It describes no table, and no replica gets it.
const functionsEntry = `{"functions_altered_by":%d}`

// FunctionsEntry returns that entry for a transaction.
func FunctionsEntry(xid uint32) []byte { return fmt.Appendf(nil, functionsEntry, xid) }

// ParseFunctionsEntry returns the transaction of such an entry, or false for a table's.
func ParseFunctionsEntry(entry []byte) (xid uint32, ok bool) {
	_, err := fmt.Fscanf(bytes.NewReader(entry), functionsEntry, &xid)
	return xid, err == nil
}
