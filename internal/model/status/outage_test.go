package status

import (
	"fmt"
	"slices"
	"testing"
)

func TestEachOutageTakesInItsOfflineStreams(t *testing.T) {
	offline := func(origin, replica string) Stream { return Stream{Origin: origin, Replica: replica, State: Offline} }
	down := func(name, remedy string) Database {
		return Database{Name: name, Node: "west", IsDown: true, Error: (&Fault{Cause: "cannot use " + name, Remedy: remedy}).Error()}
	}
	report := Report{
		Members: []Member{
			{Name: "former", State: Dead, Databases: []string{"hr"}},
			{Name: "north", State: Alive, Databases: []string{"hr", "web"}},
			{Name: "south", State: Alive, IsSilent: true, Databases: []string{"library"}},
			{Name: "west", State: Alive, Databases: []string{"a", "b", "c"}},
		},
		Databases: []Database{{Name: "hr", Node: "north"}, down("a", "start it"), down("b", "start it"), down("c", "create it")},
		Guests: []Guest{
			{Name: "dmz", Node: "north", State: Dead, Databases: []string{"shop"}},
			{Name: "dmz", Node: "west", State: Alive, Databases: []string{"shop"}},
			{Name: "lobby", Node: "north", State: Dead, Databases: []string{"kiosk"}},
			{Name: "lobby", Node: "west", State: Dead, Databases: []string{"kiosk"}},
		},
		Streams: []Stream{
			offline("hr", "library"), offline("library", "a"), offline("hr", "b"), offline("hr", "kiosk"),
			offline("hr", "shop"), offline("hr", "web"), {Origin: "library", Replica: "hr", State: Blocked},
		},
	}
	var got []string
	for _, o := range report.Outages() {
		got = append(got, fmt.Sprintln(o.Kind, o.Node, o.Databases, o.Streams))
	}
	want := []string{
		"member former [] []\n",
		"member south [library] [{hr library} {library a}]\n",
		"server west [a b] [{hr b}]\n",
		"server west [c] []\n",
		"guest lobby [kiosk] [{hr kiosk}]\n",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
