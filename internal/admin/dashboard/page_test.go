package dashboard

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"satchel/internal/admin/dashboard/browsertest"
	"satchel/internal/model/status"
)

func open(t *testing.T, s *Server) *browsertest.Page {
	t.Helper()
	return browsertest.Open(t, "http://"+s.Address())
}

// inEveryLook checks that the page fits the window and can be read, wide and narrow.
func inEveryLook(t *testing.T, page *browsertest.Page) {
	t.Helper()
	for _, look := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", 390}, {"dark", "dark", 1300}, {"wide", "light", 1360}} {
		page.Scheme(look.scheme)
		page.Resize(look.width, 900)
		page.Screenshot(look.name)
		if width := browsertest.Eval[int64](page, "document.documentElement.scrollWidth"); width > look.width {
			t.Errorf("the page is %d wide in a window of %d", width, look.width)
		}
		page.CheckLegible()
	}
}

// recordHour gives a stream an hour's history, of which a quarter is missing.
func recordHour(t *testing.T, s *Server, stream status.Stream) {
	t.Helper()
	now := time.Now()
	for i := range 360 {
		if i >= 60 && i < 150 {
			continue
		}
		sample := healthy(stream.Origin, stream.Replica)
		sample.LatencySeconds = 0.004 + 0.002*math.Sin(float64(i*i))
		sample.CommitAgeSeconds = float64(1 + i%7)
		if stuck := float64(i - 300); stuck > 0 {
			sample.State = stream.State
			sample.QueuedBytes = int64(stuck) * 58_000
			sample.StalenessSeconds = 10 * stuck
			sample.CommitAgeSeconds = 10 * stuck
		}
		if err := s.history.record(now.Add(time.Duration(i-360)*10*time.Second), reportOf(sample)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPageShowsHomesAndTheKeysThatItLacks(t *testing.T) {
	source := campuses()
	source.report.Homes = []status.Home{{Database: "courses", Node: "sao-carlos", Keys: []string{"seat:*", "<b>*"}, State: status.Granting}}
	source.locks[0].Home = "courses"
	source.unlisted = []string{"keys without a home are not listed"}
	page := open(t, start(t, source, t.TempDir()))
	page.Await("#homes tbody", "courses", "sao-carlos", "granting", "seat:*, <b>*")
	page.Await("#locks", "home courses", "keys without a home are not listed")
	page.Screenshot("homes")
}

func TestPageFollowsTheCluster(t *testing.T) {
	source := campuses()
	s := start(t, source, t.TempDir())
	page := open(t, s)
	page.Await("h1", "All 7 streams are current")
	page.AwaitCount("#picture .stream.streaming", 7)
	page.AwaitCount("#troubles", 0)
	page.Await("#locks tbody", "seat:MAC0110", "courses", "pid 4242")
	page.Await("#tables tbody", "primary", "replica of hr", "unique")
	page.Screenshot("healthy")

	page.Type("#tables input", "MATRICULA")
	page.AwaitCount("#tables tbody tr", 1)
	got := page.Texts("#tables tbody td")
	want := []string{"primary", "replica of courses", "", "replica of courses"}
	if !slices.Equal(got, want) {
		t.Errorf("matrícula in courses, finance, hr and library is %q, want %q", got, want)
	}

	source.change(func() {
		block(source.stream("hr", "library"))
		source.stream("library", "finance").StalenessSeconds = 95
		*source.stream("hr", "courses") = status.Stream{
			Origin: "hr", Replica: "courses", State: status.Copying, StalenessSeconds: status.NeverCurrent.Seconds(),
			Copy: &status.Progress{Step: "receiving hr to courses", Done: 42, Total: 100},
		}
		source.report.Disagreements = []string{"ribeirao sends public.loan to hr, but sao-paulo does not expect it"}
		source.report.Notes = []string{"an old secret is still in use at ribeirao"}
	})
	page.Await("h1", "3 of 7 streams are not current")
	page.Await("#troubles", "hr → library", "lacks a row", "satchel resync public.person", "does not expect it")
	page.Await("#notes", "an old secret is still in use at ribeirao")
	page.Await("#copies", "hr → courses", "42%")
	page.Await("#streams tbody tr:nth-child(1)", "hr → library", "blocked", "1 h 6 min", "3.5 MB")
	page.Await("#streams tbody tr:nth-child(2)", "library → finance", "behind")
	page.Await("#streams tbody tr:nth-child(3)", "copying", "unknown")
	if focused := browsertest.Eval[string](page, "document.activeElement.value"); focused != "MATRICULA" {
		t.Errorf("after a refresh the focused field holds %q", focused)
	}

	recordHour(t, s, *source.stream("hr", "library"))
	page.Click("#streams tbody tr:nth-child(1)")
	page.Reload()
	page.Await("#history h2", "hr → library")
	for _, figure := range []string{"latency_seconds", "commit_age_seconds"} {
		page.Until("a line for "+figure, func() bool { return page.Plotted(figure) > 50 })
		width := browsertest.Eval[float64](page, "document.querySelector('.u-over').clientWidth")
		if share := float64(page.Plotted(figure)) / width; share < 0.7 || share > 0.8 {
			t.Errorf("the line for %s covers %.2f of the hour, of which 0.75 was measured", figure, share)
		}
	}
	page.Hover("[data-field=staleness_seconds] .u-over")
	page.Await("[data-field=staleness_seconds] figcaption", "streaming", "800 ms")
	page.Click("#history button[value='24h']")
	page.Await("#history .foot", "worst sample in 2 min")
	inEveryLook(t, page)

	source.change(func() { source.err = errors.New("the node is stopping") })
	page.Await("#lost", "the node is stopping")
	page.Await("h1", "State unknown")
	page.Screenshot("lost")
	source.change(func() { source.err = nil })
	page.AwaitCount("#lost", 0)
}

func TestPageAtThirtyTwoDatabases(t *testing.T) {
	source := university()
	source.report.Members[5].State = status.Dead
	source.report.Databases = slices.DeleteFunc(source.report.Databases, func(d status.Database) bool { return d.Node == "campus-5" })
	for i := range source.report.Streams {
		if s := &source.report.Streams[i]; slices.Contains(source.report.Members[5].Databases, s.Origin) || slices.Contains(source.report.Members[5].Databases, s.Replica) {
			s.State = status.Offline
			s.Cause = "campus-5 does not answer"
			s.Remedy = "start its node, or mend the link"
		}
	}
	block(source.stream("unit_30", "unit_02"))
	page := open(t, start(t, source, t.TempDir()))
	page.Await("h1", "237 of 992 streams are not current")
	page.AwaitCount("#picture .stream", 992)
	page.AwaitCount("#troubles .trouble", 2)
	page.Await("#troubles .trouble:last-child", "site down", "campus-5", "and 232 more")
	page.Await("#troubles .trouble:first-child", "unit_30 → unit_02")
	page.Await("#tables", "1,500 tables", "1–20 of 1,500")
	inEveryLook(t, page)

	page.Click("#picture .stream.offline")
	page.Await("#history h2", "unit_00 → unit_20")
	page.Click("#tables .pager button:last-child")
	page.Await("#tables", "21–40 of 1,500")
	page.Type("#tables input", "table_1499")
	page.AwaitCount("#tables tbody tr", 1)
	page.Await("#tables tbody th", "area_1.table_1499")
	page.Focus("#tables summary")
	page.Press(kb.Enter)
	page.Await("#tables details[open]", "unit_27: primary", "unit_19: replica of unit_27")
	page.Screenshot("opened")
	page.Type("#streams input", "unit_07 offline")
	page.AwaitCount("#streams tbody tr", 8)
}

func TestPageShowsNamesAsText(t *testing.T) {
	names := []string{`<img src=x onerror=alert(1)>`, `"><script>alert(1)</script>`, "__proto__", "a&b=c#d%", "\u202egnp.exe", strings.Repeat("long", 60)}
	source := &fakeSource{report: status.Report{Node: names[0], Version: names[1], RaftLeader: names[5], Problems: names[:1], Disagreements: names[5:]}}
	for i, name := range names {
		source.addSite(name, name)
		source.addTable(name, name, names[(i+1)%len(names)])
		source.locks = append(source.locks, status.Lock{Key: name, Holder: status.Claimer{Node: name, Database: name, Since: time.Now()}})
	}
	stuck := source.stream(names[3], names[4])
	stuck.State = status.Blocked
	stuck.Cause = names[0]
	stuck.Remedy = "`" + names[1] + "`"
	page := open(t, start(t, source, t.TempDir()))
	for _, panel := range []string{"#picture", "#streams", "#sites", "#locks", "#tables"} {
		page.Await(panel, names...)
	}
	page.Await("#troubles", names[0], names[1])
	page.Until("the history of a stream whose name needs escaping", func() bool { return page.Plotted("latency_seconds") > 0 })
	page.AwaitCount("main img, body script", 0)
	inEveryLook(t, page)
}

func TestPageOfAnEmptyCluster(t *testing.T) {
	page := open(t, start(t, &fakeSource{}, t.TempDir()))
	page.Await("h1", "No streams")
	page.Await("#locks", "No lock is held")
	page.Await("#tables", "0 tables")
}

func TestPageWritesFiguresForPeople(t *testing.T) {
	page := open(t, start(t, &fakeSource{}, t.TempDir()))
	for call, want := range map[string]string{
		"duration(0)": "0 s", "duration(0.00042)": "0.4 ms", "duration(0.9996)": "1 s", "duration(9.96)": "10 s",
		"duration(59.7)": "1 min", "duration(3599.6)": "1 h", "duration(3725)": "1 h 2 min", "duration(3 * 86400 + 7200)": "3 d 2 h",
		"bytes(0)": "0 B", "bytes(999)": "999 B", "bytes(999999)": "1 MB", "bytes(2.54e9)": "2.5 GB",
	} {
		if got := browsertest.Eval[string](page, "import('./ui.js').then((ui) => ui."+call+")"); got != want {
			t.Errorf("%s is %q, want %q", call, got, want)
		}
	}
}
