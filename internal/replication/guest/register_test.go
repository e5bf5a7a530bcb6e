package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
)

const (
	north peer.Run = "north@1@n:7400"
	south peer.Run = "south@1@s:7400"
)

// fixture is the member north, which feeds the guest dmz from hr. South feeds it from finance.
type fixture struct {
	*Register
	entry    peer.Guest
	rules    placement.Map
	link     peer.GuestLink
	mismatch error
	now      time.Time
}

func (*fixture) Run() peer.Run                       { return north }
func (f *fixture) GuestLink(peer.Key) peer.GuestLink { return f.link }
func (f *fixture) KeyMismatch() error                { return f.mismatch }

func rule(primary, replica string, match ...string) placement.Rule {
	return placement.Rule{Match: match, Primary: primary, Replicas: []string{replica}}
}

func newFixture() *fixture {
	f := &fixture{
		entry: peer.Guest{Name: "dmz", Key: peer.Key{1}, Databases: []string{"web"}},
		rules: placement.Map{
			{Match: []string{"public.news", "open.*"}, Exclude: []string{"open.secret_drafts"}, Primary: "hr", Replicas: []string{"web"}},
			rule("finance", "web", "public.fees"),
			rule("hr", "secret_db", "public.secret_salary"),
		},
		link: peer.GuestLink{Way: peer.Reversed, From: "10.0.0.9:5000"},
		now:  time.Unix(1e9, 0),
	}
	f.Register = NewRegister(RegisterOptions{
		Port: f, Node: "north", Databases: func() []string { return []string{"hr", "secret_db"} },
		Guests:  func() []peer.Guest { return []peer.Guest{f.entry} },
		Map:     func() placement.Map { return f.rules },
		InForce: func() placement.Map { return f.rules },
		Host:    func(string) (peer.Run, error) { return south, nil },
	})
	return f
}

// report is taken a second after the last.
func (f *fixture) report(t *testing.T, report Report) Answer {
	t.Helper()
	f.now = f.now.Add(reportEvery)
	answer, err := f.take(f.entry, report, f.now)
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func asking(match ...string) Report {
	return Report{Tables: &placement.Map{rule("hr", "web", match...)}}
}

func streaming(origin, replica string) status.Stream {
	return status.Stream{Origin: origin, Replica: replica, State: status.Streaming, StalenessSeconds: 1}
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("no %q in %q", word, text)
		}
	}
}

func TestAReportAgesAndEnds(t *testing.T) {
	f := newFixture()
	if v := f.View(f.now); v.Guests[0].State != status.Dead || v.Streams[0].WasCurrent() {
		t.Errorf("before any report: %+v", v)
	}
	f.report(t, Report{Streams: []status.Stream{streaming("hr", "web"), streaming("finance", "web")}})
	v := f.View(f.now.Add(2 * time.Second))
	if len(v.Streams) != 1 || v.Streams[0].State != status.Streaming || v.Streams[0].StalenessSeconds != 3 || v.Guests[0].Link != status.Reversed {
		t.Errorf("after a report: %+v", v)
	}
	if s := f.View(f.now.Add(reportLasts)).Streams[0]; s.State != status.Offline || s.StalenessSeconds != 11 {
		t.Errorf("after silence: %+v", s)
	}
	f.link = peer.GuestLink{}
	if s := f.View(f.now).Streams[0]; s.State != status.Offline {
		t.Errorf("without a link: %+v", s)
	}
}

func TestAGuestSpeaksOnlyOfItsOwnStreams(t *testing.T) {
	f := newFixture()
	f.report(t, Report{Streams: []status.Stream{streaming("hr", "secret_db")}})
	v := f.View(f.now)
	if len(v.Streams) != 1 || v.Streams[0].Replica != "web" || v.Streams[0].State != status.Offline {
		t.Errorf("got %+v", v.Streams)
	}
	mentions(t, fmt.Sprint(v.Disagreements), `database "secret_db"`, "[[guests]] entry")
}

func TestOtherMembersAreNamedOnlyToAGuestThatDials(t *testing.T) {
	f := newFixture()
	if origins := f.report(t, Report{}).Origins; len(origins) != 2 || origins["hr"] != north || origins["finance"] != south {
		t.Errorf("a guest that dials got %v", origins)
	}
	f.entry.Address = "web:7400"
	if origins := f.report(t, Report{}).Origins; len(origins) != 1 {
		t.Errorf("a guest that is dialled got %v", origins)
	}
}

func TestAGuestLearnsOnlyWhatIsNotOffered(t *testing.T) {
	f := newFixture()
	answer := f.report(t, asking("open.secret_drafts", "open.x", "public.secret_salary", "public.nothing"))
	told := fmt.Sprint(answer.Disagreements)
	mentions(t, told, `asks for "public.nothing", "public.secret_salary" from hr to web`)
	if strings.Contains(told, "open.") || strings.Contains(told, "news") {
		t.Errorf("the guest was told %s", told)
	}
	mentions(t, fmt.Sprint(f.View(f.now).Disagreements), `"open.secret_drafts", "public.nothing"`, "sends open.*, public.news")

	f.report(t, asking("open.*", "public.*"))
	if got := f.View(f.now).Disagreements; len(got) != 1 || !strings.Contains(got[0], `asks for "public.*" from`) {
		t.Errorf("a wider wildcard gives %q", got)
	}
	f.report(t, asking("open.*", "public.news"))
	if got := f.View(f.now).Disagreements; got != nil {
		t.Errorf("a file without the origin's exclude gives %q", got)
	}
}

func TestProjectionsAreComparedByName(t *testing.T) {
	projection := func(as string) placement.Rule {
		r := rule("hr", "web", as)
		r.Projection = &placement.Projection{From: "public.person"}
		return r
	}
	f := newFixture()
	f.rules = placement.Map{projection("d.staff"), projection("d.rooms")}
	answer := f.report(t, Report{Tables: &placement.Map{projection("d.staff"), projection("d.pay")}})
	mentions(t, fmt.Sprint(answer.Disagreements), `asks for "d.pay" from`)
	mentions(t, fmt.Sprint(f.View(f.now).Disagreements), "sends d.rooms from")
}

func TestRulesAreAskedForAgainAfterAReload(t *testing.T) {
	f := newFixture()
	f.report(t, asking("public.more"))
	if answer := f.report(t, Report{}); answer.NeedsTables || answer.Disagreements == nil {
		t.Errorf("with nothing changed: %+v", answer)
	}
	f.rules = placement.Map{rule("hr", "web", "public.more")}
	if got := f.View(f.now).Disagreements; got != nil {
		t.Errorf("an outdated comparison shows: %q", got)
	}
	if !f.report(t, Report{}).NeedsTables || f.report(t, asking("public.more")).NeedsTables {
		t.Error("the rules are not asked for once after a reload")
	}
	if answer, _ := f.take(f.entry, asking("public.other"), f.now); !answer.NeedsTables {
		t.Error("rules were compared twice in one moment")
	}
}

func TestAbsenceNamesItsCause(t *testing.T) {
	for want, set := range map[string]func(*fixture){
		"its file needs a join":          func(*fixture) {},
		"has another key":                func(f *fixture) { f.link.Err = fmt.Errorf("handshake: %w", peer.ErrNotGuest) },
		"guest_of in its file":           func(f *fixture) { f.link.Err = peer.ErrNotHost },
		"connection refused":             func(f *fixture) { f.link.Err = errors.New("connection\nrefused") },
		"a handshake failed":             func(f *fixture) { f.mismatch = errors.New("a handshake failed") },
		"no report of it has been taken": func(f *fixture) { f.link.Way = peer.Direct },
	} {
		f := newFixture()
		f.link = peer.GuestLink{}
		set(f)
		mentions(t, f.View(f.now).Streams[0].Error, want)
	}
}

func TestTheLargestRulesLeaveASmallView(t *testing.T) {
	f := newFixture()
	var names []string
	for i := range 500 {
		names = append(names, fmt.Sprintf("open.%d*", i), fmt.Sprintf("other.%0200d", i))
	}
	f.report(t, asking("x.y"))
	small := testing.AllocsPerRun(5, func() { f.View(f.now) })
	if _, err := f.take(f.entry, asking(names...), f.now.Add(reportEvery)); err != nil {
		t.Fatal(err)
	}
	if large := testing.AllocsPerRun(5, func() { f.View(f.now) }); large > small {
		t.Errorf("View allocates %v times after a large report, and %v after a small one", large, small)
	}
	if size := len(fmt.Sprint(f.View(f.now))); size > 4000 {
		t.Errorf("the view has %d bytes", size)
	}
}

func TestAReportOfTooManyValuesIsNotDecoded(t *testing.T) {
	var report Report
	err := json.Unmarshal([]byte(`{"streams":[`+strings.Repeat("{},", maxValues+1)+`{}]}`), &report)
	if err == nil || report.Streams != nil {
		t.Errorf("got %d streams, and %v", len(report.Streams), err)
	}
	data, err := json.Marshal(Report{Streams: shortened([]status.Stream{{Error: strings.Repeat(",", 2*maxValues)}})})
	if err := errors.Join(err, json.Unmarshal(data, &report)); err != nil {
		t.Errorf("an honest report with a long error: %v", err)
	}
}

func TestAFlappingGuestCannotFloodTheLog(t *testing.T) {
	logged := presenceLog{}
	now := time.Unix(1e9, 0)
	var lines []status.Guest
	see := func(state status.MemberState) {
		now = now.Add(time.Second)
		lines = append(lines, logged.news([]status.Guest{{Name: "dmz", State: state}}, now)...)
	}
	for range 300 {
		see(status.Dead)
		see(status.Alive)
	}
	if len(lines) > presenceBurst+10 || lines[0].State != status.Alive {
		t.Errorf("ten minutes gave %d lines, from %+v", len(lines), lines[0])
	}
	for range 61 {
		see(status.Alive)
	}
	if last := lines[len(lines)-1]; last.State != status.Alive {
		t.Errorf("the log ends with %+v", last)
	}
	if gone := logged.news(nil, now); len(gone) != 1 || gone[0].State != status.Dead {
		t.Errorf("removing the entry gives %+v", gone)
	}
}

func FuzzReport(f *testing.F) {
	f.Add([]byte(`{"streams":[{"origin":"hr","replica":"web","state":"x\n","error":"\u001b[2J","remedy":"a\u202e","missing":["x"],
		"staleness_seconds":-1,"commit_age_seconds":1e308,"queued_bytes":9,"copy":{"step":"\r","done":9,"total":1}},{"origin":"hr","replica":"\n"}]}`))
	f.Add([]byte(`{"tables":[{"match":["open.*","a.\u202e"],"exclude":["*"],"primary":"hr","replicas":["web"]},
		{"match":["d.s"],"primary":"hr","replicas":["web"],"projection":{"from":"p.p"}}]}`))
	f.Add([]byte(`{"tables":[{"primary":"hr","replicas":["web"],"projection":{}}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var report Report
		if json.Unmarshal(data, &report) != nil {
			return
		}
		member := newFixture()
		answer, err := member.take(member.entry, report, member.now)
		told := fmt.Sprint(answer, err)
		if strings.Contains(told, "secret") && !strings.Contains(fmt.Sprint(report.Tables), "secret") {
			t.Errorf("the guest was told %s", told)
		}
		v := member.View(member.now)
		if len(v.Streams) != 1 || len(v.Guests) != 1 || len(v.Disagreements) > 3 || v.Problems != nil {
			t.Fatalf("got %+v", v)
		}
		s := v.Streams[0]
		if s.Origin != "hr" || s.Replica != "web" || !slices.Contains(states, s.State) || s.StalenessSeconds < 0 || s.QueuedBytes != 0 || s.Missing != nil {
			t.Errorf("got %+v", s)
		}
		texts := append([]string{s.Error, s.Cause, s.Remedy}, v.Disagreements...)
		if s.Copy != nil {
			texts = append(texts, s.Copy.Step)
		}
		for _, text := range texts {
			if len(text) > 12_000 || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%q would be shown", text)
			}
		}
		if _, err := json.Marshal(v); err != nil {
			t.Error(err)
		}
	})
}
