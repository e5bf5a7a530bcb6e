package ddlsync

import (
	"context"
	"fmt"
)

// freeName returns name, or a name like it if a relation or type in the schema, or in the others, has that one.
func (m *Migration) freeName(ctx context.Context, schema, name string, others ...string) (free string, err error) {
	err = m.Conn.QueryRow(ctx, `SELECT satchel_private.free_name($1, $2)`, name, append(others, schema)).Scan(&free)
	return free, err
}

const tempNamePrefix = "satchel_moving_"

// tempName is the name of an object while others may take its own.
func tempName(oid uint32) string { return fmt.Sprint(tempNamePrefix, oid) }
