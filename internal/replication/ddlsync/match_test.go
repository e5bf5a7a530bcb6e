package ddlsync

import (
	"slices"
	"testing"
)

func TestPartsAreMatchedByOIDAndThenByDefinition(t *testing.T) {
	old := []part{{1, "a", "x"}, {2, "b", "x"}}
	for _, c := range []struct {
		name string
		now  []part
		want []int
	}{
		{"names swapped", []part{{2, "a", "x"}, {1, "b", "x"}}, []int{1, 0}},
		{"both rebuilt", []part{{3, "b", "x"}, {4, "a", "x"}}, []int{1, 0}},
		{"rebuilt and renamed", []part{{1, "a", "x"}, {3, "c", "x"}}, []int{0, 1}},
		{"one dropped", []part{{2, "b", "x"}}, []int{unmatched, 0}},
		{"a name reused", []part{{1, "a", "x"}, {3, "b", "y"}}, []int{0, unmatched}},
	} {
		if got := matchParts(old, c.now); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
