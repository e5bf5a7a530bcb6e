package dashboard

import (
	"strings"
	"testing"
	"time"

	"satchel/internal/model/status"
)

// withGuests has a guest that two members feed, and one that is away.
func withGuests() *fakeSource {
	f := campuses()
	f.report.Members[1].Link = status.Reversed
	f.report.Members[2].Link = status.Relayed
	f.report.Members[2].Via = "ribeirao"
	f.addTable("public.news", "hr", "web")
	f.addTable("public.book", "library", "web", "kiosk")
	f.report.Guests = []status.Guest{
		{Name: "dmz", State: status.Alive, Node: "sao-paulo", Link: status.Direct, LastSeen: time.Now(), Databases: []string{"web"}},
		{Name: "dmz", State: status.Alive, Node: "ribeirao", Link: status.Reversed, LastSeen: time.Now(), Databases: []string{"web"}},
		{Name: "lobby", State: status.Dead, Node: "ribeirao", Databases: []string{"kiosk"}},
	}
	f.stream("library", "kiosk").State = status.Offline
	f.stream("library", "kiosk").Cause = `guest "lobby" is not connected`
	return f
}

func guestReport() status.Report {
	return status.Report{
		Node: "dmz", IsGuest: true,
		Members:   []status.Member{{Name: "sao-paulo", State: status.Alive, Link: status.Reversed, Databases: []string{"hr"}}},
		Guests:    []status.Guest{{Name: "dmz", State: status.Alive, Node: "dmz", Databases: []string{"web"}}},
		Databases: []status.Database{{Name: "web", Node: "dmz"}},
		Streams:   []status.Stream{healthy("hr", "web")},
	}
}

func TestMetricsOfGuestsAndLinks(t *testing.T) {
	check := func(text string, wanted map[string]bool) {
		t.Helper()
		for series, want := range wanted {
			if strings.Contains(text, "\n"+series) != want {
				t.Errorf("%s is exported: %v", series, !want)
			}
		}
	}
	check(scrape(t, withGuests()), map[string]bool{
		`satchel_member_link{link="relayed",member="sao-carlos",via="ribeirao"} 1`:  true,
		`satchel_guest_up{guest="dmz"} 1`:                                           true,
		`satchel_guest_up{guest="lobby"}`:                                           false,
		`satchel_guest_stream_state{origin="hr",replica="web",state="streaming"} 1`: true,
		`satchel_guest_stream_staleness_seconds{origin="hr",replica="web"}`:         true,
		`satchel_guest_stream_staleness_seconds{origin="library"`:                   false,
		`satchel_stream_staleness_seconds{origin="hr",replica="web"}`:               false,
	})
	check(scrape(t, &fakeSource{report: guestReport()}), map[string]bool{
		`satchel_stream_staleness_seconds{origin="hr",replica="web"}`: true,
		"satchel_raft_": false,
		"satchel_guest": false,
	})
}

func TestPageShowsGuestsAndLinks(t *testing.T) {
	const markup = "the guest says: <img src=x onerror=alert(1)>"
	source := withGuests()
	source.stream("hr", "web").State = status.Blocked
	source.stream("hr", "web").Cause = markup
	page := open(t, start(t, source, t.TempDir()))
	page.AwaitCount("#picture .site.guest", 2)
	page.AwaitCount("#picture .site", 5)
	page.Await("#sites", "relayed through ribeirao", "direct, reversed at ribeirao")
	page.Await("#troubles", "guest down", "lobby", "last seen never", markup)
	page.AwaitCount("main img", 0)
	inEveryLook(t, page)

	source.change(func() { source.report = guestReport() })
	page.Await("header", "the guest dmz")
	page.Await("h1", "The stream is current")
	page.AwaitCount("#picture .site", 2)
	page.AwaitCount("#locks", 0)
	page.Screenshot("guest")
}
