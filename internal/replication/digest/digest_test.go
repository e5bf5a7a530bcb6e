package digest

import (
	"reflect"
	"testing"

	"satchel/internal/model/status"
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
