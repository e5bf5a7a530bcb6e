package publisher

import (
	"fmt"
	"testing"

	"satchel/internal/model/wire"
)

func TestRestlessAndLargeTablesAreLockedAhead(t *testing.T) {
	for room, want := range map[int]string{
		1: "4:true 2:false 5:false 3:false 1:false ",
		3: "4:true 2:true 5:false 3:false 1:true ",
		9: "4:true 2:true 5:true 3:true 1:true ",
	} {
		var readings []reading
		for _, oid := range []uint32{1, 4, 3, 2, 5} {
			table := &wire.Copied{}
			table.Table.OID = oid
			readings = append(readings, reading{Copied: table, rows: int64(10 - oid)})
		}
		orderReadings(readings, map[uint32]bool{2: true, 4: true}, room)
		got := ""
		for _, r := range readings {
			got += fmt.Sprintf("%d:%t ", r.Table.OID, r.lockedAhead)
		}
		if got != want {
			t.Errorf("with room for %d: %s, want %s", room, got, want)
		}
	}
}
