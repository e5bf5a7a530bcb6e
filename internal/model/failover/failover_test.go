package failover

import "testing"

func primary(name string, timeline uint32) Named {
	return Named{name, Server{System: 7, Database: 9, Timeline: timeline, IsUp: true}}
}

func standby(name string, timeline uint32) Named {
	s := primary(name, timeline)
	s.IsStandby = true
	return s
}

func down(s Named) Named {
	s.IsUp = false
	return s
}

func TestChoose(t *testing.T) {
	stranger := primary("other", 5)
	stranger.System = 8
	for name, c := range map[string]struct {
		hosts, remote []Named
		current, host string
		role          Role
		superseded    int
	}{
		"a server that has never answered": {hosts: []Named{{Name: "a"}}, remote: []Named{primary("n", 2)}, host: "a", role: Primary},
		"a standby":                        {hosts: []Named{standby("a", 1)}, remote: []Named{primary("n", 2)}, host: "a", role: Standby},
		"a promoted standby":               {hosts: []Named{primary("a", 2)}, remote: []Named{primary("n", 1)}, host: "a", role: Primary},
		"a former primary":                 {hosts: []Named{primary("a", 1)}, remote: []Named{down(primary("n", 2))}, host: "a", role: Fenced, superseded: 1},
		"its successor's standby":          {hosts: []Named{primary("a", 1)}, remote: []Named{standby("n", 2)}, host: "a", role: Fenced, superseded: 1},
		"another system's timeline":        {hosts: []Named{primary("a", 1)}, remote: []Named{stranger}, host: "a", role: Primary},
		"the standby is listed first":      {hosts: []Named{standby("a", 1), primary("b", 1)}, host: "b", role: Primary},
		"the primary is down":              {hosts: []Named{standby("a", 1), down(primary("b", 1))}, host: "b", role: Primary},
		"a split brain":                    {hosts: []Named{primary("a", 1), primary("b", 2)}, current: "a", host: "b", role: Primary, superseded: 1},
		"only the former primary is up":    {hosts: []Named{primary("a", 1), down(primary("b", 2))}, host: "b", role: Primary, superseded: 1},
		"two names of one server":          {hosts: []Named{primary("a", 1), primary("b", 1)}, current: "b", host: "b", role: Primary},
		"one host has never answered":      {hosts: []Named{{Name: "a"}, standby("b", 1)}, host: "b", role: Standby},
	} {
		got := Choose(c.hosts, c.remote, c.current)
		if got.Host.Name != c.host || got.Role != c.role || len(got.Superseded) != c.superseded {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestLatestNamesThePrimaryAndNotItsStandby(t *testing.T) {
	found, _ := Latest(primary("a", 1), nil, []Named{standby("b", 3), primary("c", 3), standby("d", 3), primary("e", 2)})
	if found.New.Name != "c" || !found.IsRemote {
		t.Fatalf("got %+v", found)
	}
}

func TestACloneDoesNotAnswerForItsOriginal(t *testing.T) {
	for other, want := range map[Named]bool{primary("", 1): true, standby("", 2): true, primary("", 2): false, standby("", 3): false, {}: false} {
		if got := primary("", 2).AnswersFor(other.Server); got != want {
			t.Errorf("for %+v: got %t", other, got)
		}
	}
}

func TestHavingBeenAStandbyEndsWithTheSystem(t *testing.T) {
	streaming := standby("", 1).Server
	streaming.IsStreaming = true
	promoted := Server{}.SeenAs(streaming).SeenAs(primary("", 2).Server)
	if replaced := promoted.SeenAs(Server{System: 8, Timeline: 1}); !promoted.WasStandby || replaced.WasStandby {
		t.Fatalf("got %+v, and then %+v", promoted, replaced)
	}
}

func TestSwitchPoint(t *testing.T) {
	const history = "1\t0/3000158\tno recovery target specified\n\n# a comment\n3\t1A/0000F0D8\tat restore point \"2\t0/1\"\n"
	for timeline, want := range map[uint32]uint64{0: 0, 1: 0x3000158, 2: 0, 3: 0x1A0000F0D8, 4: 0} {
		if got := SwitchPoint(history, timeline); got != want {
			t.Errorf("timeline %d: got %X, want %X", timeline, got, want)
		}
	}
}
