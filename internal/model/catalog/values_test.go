package catalog

import (
	"strings"
	"testing"
)

func TestRowsFitADescriptionWithValues(t *testing.T) {
	origin := Table{Schema: "s", Name: "t", SendsGenerated: true, Full: true, Columns: []Column{
		{Num: 1, Name: "a"}, {Num: 2, Name: "stored", Generated: "s", Default: "f(a)"}, {Num: 3, Name: "virtual", Generated: "v"},
	}}
	here := origin.WithValues([]string{"a", "stored", "virtual"})
	if got := strings.Join(Names(here.Stored()), " "); got != "a stored" || len(origin.Stored()) != 1 {
		t.Errorf("a copy has %q, and the origin's description %v", got, origin.Stored())
	}
	if here.Fingerprint() != origin.Fingerprint() {
		t.Error("the log's rows do not fit")
	}
	var asked Values
	needed := ReplicaTables{1: {Table: here}}.Values()
	if !asked.Add(needed) || asked.Add(needed) {
		t.Errorf("only the first request for %v is new", needed)
	}
	if cause := (NeedValuesError{needed}).Unanswered("hr").Cause; !strings.Contains(cause, `stored of "s"."t"`) {
		t.Errorf("got %q", cause)
	}
}
