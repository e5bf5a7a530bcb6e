package digest

import (
	"reflect"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

func TestSampleFitsTheLists(t *testing.T) {
	ranges := make([]int, 60)
	for rows, want := range map[int64]int{1000: 60, 30_000_000: 27, 10_000_000_000: 1} {
		if got := len(Sample(ranges, Answer{}, Answer{Count: rows, Sums: make([]uint64, maxRanges)})); got != want {
			t.Errorf("with %d rows, %d ranges are asked for, want %d", rows, got, want)
		}
	}
}

func TestCutListsNeverMakeATableEqualOrARowWrong(t *testing.T) {
	one := []Row{{"1", 1}}
	two := []Row{{"1", 1}, {"2", 2}}
	extra := []status.Difference{{Key: "(id)=(2)", Kind: status.Extra}}
	for name, c := range map[string]struct {
		replica, primary Answer
		want             []status.Difference
		more             bool
	}{
		"whole lists":          {Answer{Count: 2, Rows: two}, Answer{Count: 1, Rows: one}, extra, false},
		"equal as far as cut":  {Answer{Count: maxRows + 1, Rows: one}, Answer{Count: maxRows + 2, Rows: one}, nil, true},
		"the primary's is cut": {Answer{Count: 2, Rows: two}, Answer{Count: maxRows + 1, Rows: one}, nil, true},
		"the replica's is cut": {Answer{Count: maxRows + 1, Rows: one}, Answer{Count: 2, Rows: two}, nil, true},
	} {
		if got, more := (Source{Columns: []string{"id"}}).Differences(c.replica, c.primary); !reflect.DeepEqual(got, c.want) || more != c.more {
			t.Errorf("%s: got %v and more %t, want %v and %t", name, got, more, c.want, c.more)
		}
	}
}

func TestOnlyPlainKeysAreLookedUp(t *testing.T) {
	table := &catalog.Table{Schema: "s", Name: "t", Key: []int16{1}, Columns: []catalog.Column{{Num: 1, Name: "k", TypeOID: pgtype.TextOID}, {Num: 2, Name: "v"}}}
	key := KeyOf([]byte("it's\\t\\\\\tvalue\n"), []int{0})
	source, fits := Whole(table).Only(table, [][]string{key})
	_ = source.EachQuery(func(query string) error {
		if want := `SELECT "k", "v" FROM ONLY "s"."t" WHERE ("k") IN ((` + pg.Literal("it's\t\\") + `))`; !fits || query != want {
			t.Errorf("got %s, want %s", query, want)
		}
		return nil
	})
	for _, keys := range [][][]string{nil, {{"a", "b"}}, slices.Repeat([][]string{key}, MostKeys+1)} {
		if _, fits := Whole(table).Only(table, keys); fits {
			t.Errorf("%d unfit keys are taken", len(keys))
		}
	}
	table.Columns[0].TypeOID = pgtype.TextArrayOID
	if _, fits := Whole(table).Only(table, [][]string{key}); fits {
		t.Error("an array is taken for a key")
	}
}
