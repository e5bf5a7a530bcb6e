package dashboard

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"satchel/internal/model/status"
)

func scrape(t *testing.T, source *fakeSource) string {
	t.Helper()
	return get(t, start(t, source, t.TempDir()), "/metrics").body
}

// withEveryMetric is a cluster in which sao-paulo has something for each metric.
func withEveryMetric() *fakeSource {
	source := withGuests()
	source.addVerifiedTables(time.Now())
	block(source.stream("library", "finance"))
	source.stream("courses", "finance").Copy = &status.Progress{Done: 1, Total: 4}
	return source
}

func TestMetricsShowTheReport(t *testing.T) {
	text := scrape(t, withEveryMetric())
	for _, want := range []string{
		`satchel_stream_latency_seconds{origin="hr",replica="finance"} 0.004`,
		`satchel_stream_commit_age_seconds{origin="hr",replica="finance"} 7`,
		`satchel_stream_staleness_seconds{origin="library",replica="finance"} 400`,
		`satchel_stream_state{origin="library",replica="finance",state="blocked"} 1`,
		`satchel_stream_state{origin="library",replica="finance",state="streaming"} 0`,
		`satchel_stream_copy_progress_ratio{origin="courses",replica="finance"} 0.25`,
		`satchel_stream_queued_bytes{origin="hr",replica="library"} 100`,
		`satchel_database_slot_bytes{database="hr"} 56000`,
		`satchel_member_up{member="ribeirao"} 1`,
		"satchel_raft_has_leader 1", "satchel_raft_is_leader 0", "go_memstats_heap_alloc_bytes ", "process_cpu_seconds_total ",
	} {
		if !strings.Contains(text, "\n"+want) {
			t.Errorf("no %s", want)
		}
	}
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v %v", problems, err)
	}
}

func TestScrapingEveryNodeCountsEachSeriesOnce(t *testing.T) {
	seen := map[string]int{}
	for _, member := range campuses().report.Members {
		source := campuses()
		source.report.Node = member.Name
		for _, series := range regexp.MustCompile(`(?m)^satchel_(stream|database)_.*}`).FindAllString(scrape(t, source), -1) {
			seen[series]++
			if seen[series] > 1 {
				t.Errorf("%s is exported twice", series)
			}
		}
	}
	// A stream has four states and four figures, and a database four.
	if want := 7*8 + 4*4; len(seen) != want {
		t.Errorf("%d series, want %d", len(seen), want)
	}
}

func TestWALOfAStoppedServerIsNotExportedAsZero(t *testing.T) {
	source := campuses()
	source.report.Databases[0] = status.Database{Name: "hr", Node: "sao-paulo", IsSlotUnknown: true}
	text := scrape(t, source)
	if strings.Contains(text, `slot_bytes{database="hr"}`) || !strings.Contains(text, `slot_bytes{database="finance"} 56000`) {
		t.Errorf("got:\n%s", text)
	}
}

func TestFailedReportLeavesNoFigures(t *testing.T) {
	source := campuses()
	source.err = errors.New("stopping")
	if text := scrape(t, source); !strings.Contains(text, "\nsatchel_status_up 0") || strings.Contains(text, "satchel_stream") {
		t.Errorf("got:\n%s", text)
	}
}

func TestAlertsAndManualAgreeWithTheMetrics(t *testing.T) {
	names := regexp.MustCompile(`satchel_[a-z_]+`)
	text := scrape(t, withEveryMetric())
	alerts, alertsErr := os.ReadFile("../../../packaging/alerts.yml")
	manual, manualErr := os.ReadFile("../../../docs/monitoring.md")
	if err := errors.Join(alertsErr, manualErr); err != nil {
		t.Fatal(err)
	}
	for _, name := range names.FindAllString(string(alerts), -1) {
		if !strings.Contains(text, "# TYPE "+name+" ") {
			t.Errorf("an alert uses %s, which is not exported", name)
		}
	}
	for _, name := range names.FindAllString(text, -1) {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("the manual lacks %s", name)
		}
	}
}
