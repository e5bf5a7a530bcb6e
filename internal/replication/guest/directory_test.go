package guest

import (
	"errors"
	"fmt"
	"testing"

	"satchel/internal/platform/peer"
)

func TestDirectoryFindsOriginsOrSaysWhyNot(t *testing.T) {
	interrupted := ""
	d := NewDirectory(DirectoryOptions{Port: &peer.Port{}, Join: func() []string { return nil }, Interrupt: func(origin string) { interrupted += origin }})
	hear := func(run peer.Run, answer Answer, err error) {
		d.members[run] = &member{}
		d.note(run, d.members[run], answer, err)
	}
	whyNot := func(origin string) string {
		_, err := d.Host(origin)
		return fmt.Sprint(err)
	}
	mentions(t, whyNot("hr"), "no member has dialled this guest")

	hear(south, Answer{}, errors.New("another node with this guest's secret"))
	mentions(t, whyNot("hr"), `node "south": another node`)
	mentions(t, fmt.Sprint(d.Problems()), "another node")

	hear(north, Answer{Origins: map[string]peer.Run{"hr": north, "library": "west@1@w:7400"}, Disagreements: []string{"x"}}, nil)
	mentions(t, whyNot("finance"), "another node", `offers it "finance"`)
	mentions(t, whyNot("library"), `no link with node "west"`)
	if d.Problems() != nil || len(d.Disagreements()) != 1 {
		t.Errorf("got %q and %q", d.Problems(), d.Disagreements())
	}

	// A member's word for itself beats another's, which may be of an earlier run.
	hear(south, Answer{Origins: map[string]peer.Run{"hr": "north@0@n:7400"}}, nil)
	if host, err := d.Host("hr"); host != north {
		t.Errorf("got %q, %v", host, err)
	}

	hear("north@clone@n:7400", Answer{Origins: map[string]peer.Run{"hr": "north@clone@n:7400"}}, nil)
	mentions(t, whyNot("hr"), "one is a clone")
	mentions(t, fmt.Sprint(d.Problems()), "one is a clone")
	if interrupted != "hr" {
		t.Errorf("the streams from %q were ended", interrupted)
	}
}
