package dashboard

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"satchel/internal/admin/dashboard/browsertest"
	"satchel/internal/model/status"
)

// operator uses the page of one cluster. Its checks share a browser, which takes seconds to start.
type operator struct {
	t      *testing.T
	source *fakeSource
	server *Server
	page   *browsertest.Page
}

func TestPageAsAnOperatorUsesIt(t *testing.T) {
	source := campuses()
	for i := range 8 {
		name := fmt.Sprint("faculty_of_philosophy_letters_and_human_sciences_", i)
		source.addSite(name, name)
		source.addTable("public.news", "hr", name)
	}
	s := start(t, source, t.TempDir())
	o := operator{t: t, source: source, server: s, page: open(t, s)}
	o.recordWeek()
	o.sharesALink()
	o.readsAWeekByKeyboard()
	o.goesBack()
	o.keepsTheFocus()
	o.findsWhoHoldsALock()
	o.seesEveryTimeLabelWhole()
	o.noticesAFrozenNode()
}

// recordWeek gives library → finance a week of history. The first sample has a staleness of 7 s, and the third day is an outage.
func (o operator) recordWeek() {
	o.server.history.db.NoSync = true
	const samples, perDay = 335, 48
	first := time.Now().Add(-samples * 30 * time.Minute)
	for i := range samples {
		sample := healthy("library", "finance")
		sample.StalenessSeconds = float64(7 + i%5)
		if i/perDay == 2 {
			sample.State = status.Offline
			sample.StalenessSeconds = float64(i%perDay+1) * 1800
		}
		mustRecord(o.t, o.server.history, first.Add(time.Duration(i)*30*time.Minute), sample)
	}
}

func (o operator) awaitGraphsInView() {
	o.t.Helper()
	o.page.AwaitTrue(`(({ top, bottom }) => top >= 0 && bottom <= innerHeight)(document.querySelector('#history').getBoundingClientRect())`)
}

func (o operator) sharesALink() {
	page := o.page
	page.Resize(1360, 600)
	page.Type("#streams input", "library")
	page.AwaitCount("#streams tbody tr", 4)
	page.Click(`#streams a[href*="origin=library&replica=finance"]`)
	page.Click("#history button[value='168h']")
	page.Await("#history [aria-pressed=true]", "Week")
	link := browsertest.Eval[string](page, "location.href")

	page.Visit("http://" + o.server.Address() + "/#origin=hr&replica=%3Cb%3Egone&span=never&show=some")
	page.Await("#history", "hr → <b>gone", "There is no such stream")
	page.Await("#tables [aria-pressed=true]", "All")
	o.awaitGraphsInView()

	page.Visit(link)
	page.Await("#history h2", "library → finance")
	page.Await("#history [aria-pressed=true]", "Week")
	page.AwaitCount("#streams tbody tr", 4)
	o.awaitGraphsInView()
}

func (o operator) readsAWeekByKeyboard() {
	page := o.page
	const caption = "[data-field=staleness_seconds] figcaption"
	page.Await("#history .foot", "offline", "worst sample in 30 min")
	page.Until("a line across the week", func() bool { return page.Plotted("staleness_seconds") > 500 })
	page.Focus("#history button[value='168h']")
	page.Press(kb.Tab + kb.Home)
	page.Await(caption, "streaming", "7 s")
	page.Press(kb.Tab + kb.Tab + kb.ArrowRight)
	page.Await(caption, "streaming", "8 s")
	page.AwaitTrue(`document.activeElement.ariaLabel === 'Staleness over time' && document.activeElement.ariaValueText.startsWith('8 s, ')`)
	page.Press(kb.PageUp + kb.PageUp + kb.PageUp)
	page.Await(caption, "offline", "4 h")
	page.Screenshot("week")
	page.Press(kb.Escape)
	page.Await(caption, "the copy is no older than this")
}

func (o operator) goesBack() {
	page := o.page
	page.Click(`#streams a[href*="origin=hr&replica=library"]`)
	page.Await("#history h2", "hr → library")
	page.Click("#history button[value='24h']")
	page.Await("#history [aria-pressed=true]", "Day")
	browsertest.Eval[bool](page, "history.back(), true")
	page.Await("#history h2", "library → finance")
	page.Await("#history [aria-pressed=true]", "Week")
}

// keepsTheFocus moves a row to the top of its list, and then to the second page.
func (o operator) keepsTheFocus() {
	page := o.page
	const isFocused = `document.activeElement.matches('#streams a') && document.activeElement.textContent === 'library → finance'`
	o.source.change(func() { block(o.source.stream("library", "finance")) })
	page.Visit("http://" + o.server.Address())
	page.Await("#streams tbody tr:first-child", "library → finance")
	page.Focus("#streams th:last-child button")
	page.Press(kb.Tab)
	page.AwaitTrue(isFocused)

	o.source.change(func() {
		block(o.source.stream("hr", "library"))
		block(o.source.stream("hr", "finance"))
		block(o.source.stream("courses", "finance"))
	})
	page.Await("#streams tbody tr:nth-child(4)", "library → finance")
	page.AwaitTrue(isFocused)

	o.source.change(func() { *o.source.stream("library", "finance") = healthy("library", "finance") })
	page.Await("#streams .pager", "11–15 of 15")
	page.AwaitTrue(isFocused)
}

func (o operator) findsWhoHoldsALock() {
	page := o.page
	o.source.change(func() {
		stranded := status.Lock{Key: "payroll", Holder: status.Claimer{Node: "ribeirao", Database: "library", PID: 25118, Since: time.Now()}}
		for pid := range int32(5) {
			stranded.Waiters = append(stranded.Waiters, status.Claimer{Node: "sao-paulo", Database: "finance", PID: 900 + pid, Since: time.Now().Add(-3 * time.Hour)})
		}
		o.source.locks = append(slices.Clone(o.source.locks), stranded)
		for i, d := range o.source.report.Databases {
			o.source.report.Databases[i].IsDown = d.Name == "library"
		}
	})
	page.Await("#locks tbody:first-of-type.stranded", "payroll", "server down")
	o.source.change(func() { o.source.report.Members[1].IsSilent = true })
	page.Await("#locks tbody:first-of-type.stranded", "payroll", "library at ribeirao pid 25118", "site down", "All 5 waiters")
	page.Await("#locks .stranded .waits", "finance at sao-paulo pid 900", "3 h")
	page.AwaitCount("#locks .stranded", 1)
	page.AwaitCount("#locks .stranded .waits", 3)
	inEveryLook(o.t, page)
	page.Click("#locks .stranded button")
	page.AwaitCount("#locks .stranded .waits", 5)

	page.Type("#locks input", "sao-paulo 904")
	page.AwaitCount("#locks tbody", 1)
	page.Await("#locks tbody", "payroll", "pid 904")
}

// seesEveryTimeLabelWhole draws graphs that end right on a label, which the page's own do only now and then.
func (o operator) seesEveryTimeLabelWhole() {
	type label struct {
		Text string
		Room float64
	}
	labels := browsertest.Eval[[]label](o.page, `(async () => {
		const [{ h, render }, { Graph }] = await Promise.all([import('./lib/preact/preact.module.js'), import('./graph.js')]);
		const labels = [];
		const midnight = new Date(2026, 2, 25).getTime() / 1000;
		for (const step of [10, 120, 1800, 43200]) {
			const times = Array.from({ length: 13 }, (_, i) => midnight - (12 - i) * step);
			const series = { times, states: times.map(() => 'streaming'), values: times.map(() => 1) };
			const box = document.createElement('div');
			render(h(Graph, { figure: { field: 'values', format: String, least: 2 }, series, width: 600, point: null }), box);
			const context = box.querySelector('canvas').getContext('2d');
			context.fillText = (text, x) => context.textAlign === 'center' && labels.push({ text, room: 600 - x - context.measureText(text).width / 2 });
			await new Promise(requestAnimationFrame);
			render(null, box);
		}
		return labels;
	})()`)
	if len(labels) < 12 {
		o.t.Errorf("four graphs have only the labels %v", labels)
	}
	for _, l := range labels {
		if l.Room < 0 {
			o.t.Errorf("the edge cuts %.1f px off the label %q", -l.Room, l.Text)
		}
	}
}

// noticesAFrozenNode looks for words that the page has only for a request that is overdue and still open.
func (o operator) noticesAFrozenNode() {
	o.source.change(func() {
		o.page.Await("#lost", "It last did at")
		o.page.Await("h1", "State unknown")
	})
	o.page.AwaitCount("#lost", 0)
}
