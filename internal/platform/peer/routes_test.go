package peer

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func linkTo(run Run, address string, neighbours ...Run) *link {
	l := &link{run: run, address: address, neighbours: map[Run]time.Time{}}
	for _, neighbour := range neighbours {
		l.neighbours[neighbour] = time.Time{}
	}
	return l
}

func TestFindRoutes(t *testing.T) {
	const north, clone, south, hub, spare Run = "north@2@nat:1", "north@1@nat:1", "south@1@nat:1", "hub@1@hub:1", "spare@1@spare:1"
	for name, c := range map[string]struct {
		target Run
		links  []*link
		want   string
	}{
		"no links":                    {north, nil, ""},
		"best first":                  {north, []*link{linkTo(hub, "hub:1", north), linkTo(north, ""), linkTo(north, "nat:1")}, "direct north@2, reversed north@2, relayed north@2 hub"},
		"a relay that can be dialled": {north, []*link{linkTo(hub, "", north), linkTo(spare, "spare:1", north)}, "relayed north@2 spare, relayed north@2 hub"},
		"another name at the address": {north, []*link{linkTo(south, "nat:1")}, ""},
		"the run before its clone":    {north, []*link{linkTo(clone, ""), linkTo(hub, "hub:1", north, clone)}, "relayed north@2 hub"},
		"a later run":                 {"north@0@nat:1", []*link{linkTo(north, ""), linkTo(south, "")}, "reversed north@2"},
		"an address that was dialled": {At("alias:1"), []*link{linkTo(hub, "alias:1", north)}, "direct hub@1"},
		"the node's own socket":       {"@self@nat:1", []*link{linkTo(south, "")}, ""},
	} {
		var got []string
		for _, r := range findRoutes(c.target, c.links) {
			got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s@%s %s", r.way, r.to.Name(), r.to.Nonce(), r.relay().Name())))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	older, newer := linkTo(north, ""), linkTo(north, "")
	newer.opened = older.opened.Add(time.Second)
	if findRoutes(north, []*link{older, newer})[0].link != newer {
		t.Error("the older of two links comes first")
	}
}

func TestOnlyAFreshRelayIsUnsettled(t *testing.T) {
	now := time.Now()
	fresh := route{way: Relayed, offered: now}
	if settled(nil, now) || settled([]route{fresh}, now.Add(directFirst-1)) {
		t.Error("no direct dial is tried first")
	}
	if !settled([]route{fresh}, now.Add(directFirst)) || !settled([]route{{way: Reversed}, fresh}, now) {
		t.Error("a known route is not taken")
	}
}

func TestIsOutdated(t *testing.T) {
	direct, reversed := route{way: Direct}, route{way: Reversed}
	hub, spare := route{way: Relayed, link: linkTo("hub@1@a", "")}, route{way: Relayed, link: linkTo("spare@1@b", "")}
	for name, c := range map[string]struct {
		taken  route
		routes []route
		want   bool
	}{
		"an outage":                {hub, nil, false},
		"the best route":           {direct, []route{direct, hub}, false},
		"reversed is as short":     {reversed, []route{direct, reversed}, false},
		"another relay appears":    {spare, []route{hub, spare}, false},
		"no relay is needed":       {hub, []route{reversed, hub}, true},
		"its relay has gone":       {hub, []route{spare}, true},
		"the direct link has gone": {direct, []route{hub}, true},
	} {
		if got := isOutdated(c.taken, c.routes); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
