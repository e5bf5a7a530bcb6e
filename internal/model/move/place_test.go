package move

import "testing"

func TestACopyPrecedesALaterTableOfItsName(t *testing.T) {
	past := []Place{{Primary: "hr", Term: 5}, {Primary: "finance", Term: 9}}
	for term, want := range map[uint64]bool{0: false, 3: true, 5: false, 7: false} {
		if got := (Place{Primary: "hr", Term: term}).Precedes(past); got != want {
			t.Errorf("term %d: got %v", term, got)
		}
	}
	if (Place{Term: 3}).Precedes(nil) {
		t.Error("a copy precedes a table that has never moved")
	}
}
