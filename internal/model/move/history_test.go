package move_test

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"satchel/internal/model/move"
)

// randomHistory draws from few names and terms, so that two histories often differ about the same move.
func randomHistory(r *rand.Rand) move.History {
	name := func() string { return sites[r.IntN(len(sites))].String() }
	var h move.History
	for range r.IntN(6) {
		h = h.With(move.Move{
			Table:     []string{"public.t", "public.u"}[r.IntN(2)],
			Term:      r.Uint64N(4),
			To:        name(),
			Databases: []string{name(), name()},
			Lost:      r.IntN(2) == 0,
			Declined:  r.Uint64N(3),
		})
	}
	for range r.IntN(3) {
		h = h.Opening(name(), r.Uint64N(4))
	}
	return h
}

// encoded is what nodes compare their histories by.
func encoded(h move.History) string {
	text, _ := json.Marshal(h)
	return string(text)
}

func TestHistoriesMergeInAnyOrder(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		f, g, h := randomHistory(r), randomHistory(r), randomHistory(r)
		before := encoded(f) + encoded(g) + encoded(h)
		both := f.Merge(g)
		for _, law := range []struct {
			name        string
			left, right move.History
		}{
			{"commutative", both, g.Merge(f)},
			{"associative", both.Merge(h), f.Merge(g.Merge(h))},
			{"idempotent", f.Merge(f), f},
			{"idempotent for a part", both.Merge(g), both},
		} {
			if encoded(law.left) != encoded(law.right) {
				t.Fatalf("Merge is not %s for %s:\n%s\n%s", law.name, before, encoded(law.left), encoded(law.right))
			}
		}
		if after := encoded(f) + encoded(g) + encoded(h); after != before {
			t.Fatalf("Merge has changed its arguments from %s to %s", before, after)
		}
	}
}
