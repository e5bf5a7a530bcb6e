package node

import (
	"fmt"
	"strings"
	"testing"

	"satchel/gossip"
	"satchel/internal/admin/config"
	"satchel/internal/model/placement"
	"satchel/internal/platform/peer"
)

func memberWith(name string, alive bool, database string) gossip.Member {
	var m gossip.Member
	m.Name = name
	m.Alive = alive
	m.Databases = []string{database}
	return m
}

func TestOnlyMembersThatFeedAGuestDialIt(t *testing.T) {
	c := &config.Config{
		Databases: map[string]string{"hr": "postgres:///hr"},
		Tables:    placement.Map{{Primary: "hr", Replicas: []string{"web"}}, {Primary: "finance", Replicas: []string{"shop"}}},
		Guests:    []peer.Guest{{Databases: []string{"web"}, Address: "w:1"}, {Databases: []string{"shop"}, Address: "s:1"}},
	}
	if got := accessOf(c, c.Tables).Guests; got[0].Address != "w:1" || got[1].Address != "" || c.Guests[1].Address == "" {
		t.Errorf("got %+v from %+v", got, c.Guests)
	}
}

func TestGuestsThatCollideWithMembers(t *testing.T) {
	guest := peer.Guest{Name: "dmz", Databases: []string{"web"}}
	for _, c := range []struct {
		member  gossip.Member
		isRival bool
		want    string
	}{
		{memberWith("north", true, "hr"), false, "[]"},
		{memberWith("north", true, "web"), true, "is not sent"},
		{memberWith("north", false, "web"), true, "satchel forget north"},
		{memberWith("dmz", true, "web"), true, "a running member"},
		{memberWith("dmz", false, "web"), false, "satchel forget dmz"},
	} {
		members := []gossip.Member{c.member}
		_, isRival := rivalOf(guest, "web", members)
		if got := fmt.Sprint(guestProblems([]peer.Guest{guest}, members)); isRival != c.isRival || !strings.Contains(got, c.want) {
			t.Errorf("%+v: rival %v, with %s", c.member, isRival, got)
		}
	}
}

func TestWhyAGuestsStreamIsUnreported(t *testing.T) {
	south := memberWith("south", true, "finance")
	south.GuestDatabases = []string{"web"}
	key := streamKey{"hr", "web"}
	for want, got := range map[string]error{
		"no known node has":        whyUnreported(key, nil, nil),
		"from the file at south":   whyUnreported(key, []gossip.Member{south}, nil),
		`reach the node beside "h`: whyUnreported(key, []gossip.Member{south}, map[string]string{"hr": "down", "web": "down"}),
		`reach the node beside "w`: whyUnreported(key, []gossip.Member{south}, map[string]string{"web": "down"}),
	} {
		if !strings.Contains(got.Error(), want) {
			t.Errorf("no %q in %v", want, got)
		}
	}
}
