package catalog

import (
	"maps"
	"testing"

	"satchel/internal/model/move"
)

func TestColumnsAreFollowedThroughMoves(t *testing.T) {
	// The replica last saw gross and memo. Memo is then dropped at hr, and bonus at finance.
	old := &Table{OID: 10, Columns: []Column{{Num: 1, Name: "id"}, {Num: 2, Name: "gross"}, {Num: 3, Name: "memo"}, {Num: 4, Name: "bonus"}}}
	atHR := Table{OID: 10, Columns: []Column{{Num: 1, Name: "id"}, {Num: 2, Name: "net"}, {Num: 4, Name: "bonus"}}}
	atFinance := Table{OID: 20, Columns: []Column{{Num: 1, Name: "net"}, {Num: 2, Name: "bonus"}, {Num: 3, Name: "id"}}}
	atFinance.Lineage = (&ReplicaTable{Local: 20, Table: atHR}).Succeed(move.Place{Primary: "hr"}, &atFinance)
	atFinance.Columns = []Column{{Num: 1, Name: "pay"}, {Num: 3, Name: "id"}}
	atLibrary := Table{OID: 10, Columns: []Column{{Num: 5, Name: "id"}, {Num: 6, Name: "pay"}}}
	atLibrary.Lineage = (&ReplicaTable{Local: 10, Table: atFinance}).Succeed(move.Place{Primary: "finance"}, &atLibrary)

	got, ok := atLibrary.NumbersFrom(old, "hr", "library")
	if want := map[int16]int16{1: 5, 2: 6, 4: 0}; !ok || !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	atLibrary.OID = 11
	if got, ok := atLibrary.NumbersFrom(old, "hr", "library"); ok {
		t.Errorf("a restored table has the numbers %v", got)
	}
}
