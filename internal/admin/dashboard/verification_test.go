package dashboard

import (
	"strings"
	"testing"
	"time"

	"satchel/internal/model/status"
)

// addVerifiedTables adds one that is equal, one that differs and one that is overdue, all in finance.
func (f *fakeSource) addVerifiedTables(equalAt time.Time) {
	for name, v := range map[string]status.Verification{
		"audit.equal": {EqualAt: &equalAt}, "audit.wrong": {EqualAt: &equalAt, DiffersAt: new(time.Now())}, "audit.late": {IsOverdue: true},
	} {
		f.addTable(name, "hr", "finance")
		f.report.Tables[len(f.report.Tables)-1].Verification = &v
	}
}

func TestMetricsShowVerification(t *testing.T) {
	source := campuses()
	source.addVerifiedTables(time.Unix(1234, 0))
	text := scrape(t, source)
	for _, want := range []string{
		`found_equal_timestamp_seconds{origin="hr",replica="finance",table="audit.equal"} 1234`,
		`found_equal_timestamp_seconds{origin="hr",replica="finance",table="audit.late"} 0`,
		`differs{origin="hr",replica="finance",table="audit.wrong"} 1`,
		`differs{origin="hr",replica="finance",table="audit.equal"} 0`,
		`verification_overdue{origin="hr",replica="finance",table="audit.late"} 1`,
	} {
		if !strings.Contains(text, "\nsatchel_table_"+want) {
			t.Errorf("no %s", want)
		}
	}
}

func TestPageShowsVerification(t *testing.T) {
	source := campuses()
	source.addVerifiedTables(time.Now().Add(-72 * time.Hour))
	page := open(t, start(t, source, t.TempDir()))
	page.Await("#tables", "differs; found equal 3", "overdue; not found equal yet", "differs from its primary")
	page.AwaitCount("#tables tbody .found", 3)
	page.AwaitCount("#tables tbody .role.differs", 1)
	inEveryLook(t, page)
}
