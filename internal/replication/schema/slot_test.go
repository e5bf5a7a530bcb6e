package schema

import (
	"errors"
	"testing"

	"satchel/internal/testbed/testdb"
)

func TestWhoIsUsingTheSlot(t *testing.T) {
	ctx := testdb.Context(t)
	db := testdb.New(t)
	conn := db.Connect()
	// A session has a temporary slot in use until it ends.
	_, err := conn.Exec(ctx, `SELECT pg_create_logical_replication_slot(`+SlotName+`, 'pgoutput', true)`)
	testdb.Must(t, err)
	pid := conn.PgConn().PID()
	for asked, want := range map[uint32]bool{pid: true, pid + 1: false} {
		if got, err := IsSlotInUseBy(ctx, db.Pool(), asked); err != nil || got != want {
			t.Errorf("the slot is with process %d, and for %d the answer is %t, %v", pid, asked, got, err)
		}
	}
	_, err = conn.Exec(ctx, `SELECT pg_drop_replication_slot(`+SlotName+`)`)
	testdb.Must(t, errors.Join(err, conn.Close(ctx)))
}
