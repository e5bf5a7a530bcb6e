package ddlsync

import (
	"context"
	"fmt"
)

// freeName returns name, or a similar one if a relation or type has that name in schema or in one of the
// other schemas.
func (m *Migration) freeName(ctx context.Context, schema, name string, others ...string) (free string, err error) {
	err = m.Conn.QueryRow(ctx, `SELECT satchel_private.free_name($1, $2)`, name, append(others, schema)).Scan(&free)
	return free, err
}

const tempNamePrefix = "satchel_moving_"

// tempName is the name that an object has in the middle of a rename, so that objects can swap names.
func tempName(oid uint32) string { return fmt.Sprint(tempNamePrefix, oid) }
