package ddlsync

import (
	"context"
	"fmt"
)

// freeName returns name, or a name like it if a relation or type in the schema, or in the others, has that one.
func (c *Change) freeName(ctx context.Context, schema, name string, others ...string) (free string, err error) {
	err = c.Conn.QueryRow(ctx, `SELECT satchel_private.free_name($1, $2)`, name, append(others, schema)).Scan(&free)
	return free, err
}

const asidePrefix = "satchel_moving_"

// aside is the name of an object while others may take its own.
func aside(oid uint32) string { return fmt.Sprint(asidePrefix, oid) }
