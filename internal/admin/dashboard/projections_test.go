package dashboard

import (
	"slices"
	"testing"

	"satchel/internal/model/status"
)

func TestPageShowsProjections(t *testing.T) {
	source := campuses()
	source.report.Tables[0].Projections = []status.Projection{{As: "directory.staff", Replicas: []string{"courses", "library"}}}
	for _, database := range []string{"courses", "library"} {
		source.report.Tables = append(source.report.Tables, status.Table{
			Name: "directory.staff", Database: database, Role: status.Replica, Origin: "hr",
			ProjectionOf: "public.person", LocalColumns: []string{"visits", "<img src=x>"},
		})
	}
	page := open(t, start(t, source, t.TempDir()))
	page.Await("#tables", "hr: projected as directory.staff to courses, library", "projection: some columns and rows",
		"courses, library: projection of public.person in hr (local columns: visits, <img src=x>)")
	page.AwaitCount("main img", 0)
	inEveryLook(t, page)

	page.Type("#tables input", "staff")
	page.AwaitCount("#tables tbody tr", 2)
	got := page.Texts("#tables tbody td")
	want := []string{"projection from hr", "", "", "projection from hr", "replica of hr", "replica of hr", "primary", "replica of hr"}
	if !slices.Equal(got, want) {
		t.Errorf("the projection and its table are %q, want %q", got, want)
	}
}
