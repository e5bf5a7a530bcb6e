package publisher

import (
	"encoding/json"
	"reflect"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/testbed/testdb"
)

func TestAReplicaHearsOnlyOfDropsOfTablesThatItHad(t *testing.T) {
	f := filter{flows: func(placement.Table) bool { return false }, tables: map[uint32]bool{1: true}, retired: []uint32{2}}
	entry := func(oid uint32, fate catalog.Fate, gone bool) catalog.Entry {
		return catalog.Entry{Fate: fate, Gone: gone, Table: catalog.Table{OID: oid, Name: "secret"}}
	}
	gone := func(oid uint32) catalog.Entry {
		return catalog.Entry{Fate: catalog.Left, Gone: true, Table: catalog.Table{OID: oid}}
	}
	for _, c := range []struct{ logged, want catalog.Entry }{
		{entry(1, catalog.Left, false), entry(1, catalog.Left, false)},
		{entry(1, catalog.Left, true), gone(1)},
		{entry(2, "", false), catalog.Entry{}}, // it flows to another replica
		{entry(2, catalog.Dropped, false), gone(2)},
		{entry(3, catalog.Left, true), catalog.Entry{}},
	} {
		body, err := json.Marshal(c.logged)
		testdb.Must(t, err)
		sent, err := f.describe(body)
		testdb.Must(t, err)
		var got catalog.Entry
		if sent != nil {
			testdb.Must(t, json.Unmarshal(sent, &got))
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("for %+v: got %+v", c.logged, got)
		}
	}
}
