package cli

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/testbed/testdb"
)

func TestSettingUpAGuest(t *testing.T) {
	t.Chdir(t.TempDir())
	edit := func(path, old, with string) {
		text, err := os.ReadFile(path)
		testdb.Must(t, err)
		testdb.Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), old, with)), 0o600))
	}
	exits(t, ExitOK, "init -c member.toml")
	printed := exits(t, ExitOK, "init --guest -c guest.toml", "Wrote guest.secret")
	memberKey := strings.TrimSuffix(exits(t, ExitOK, "key -c member.toml"), "\n")
	guestKey := strings.TrimSuffix(exits(t, ExitOK, "key -c guest.toml"), "\n")
	secret, err := os.ReadFile("guest.secret")
	testdb.Must(t, err)
	if memberKey == guestKey || !strings.Contains(printed, fmt.Sprintf("key = %q", guestKey)) || strings.Contains(printed, string(secret[:20])) {
		t.Fatalf("the keys are %s and %s, and init printed:\n%s", memberKey, guestKey, printed)
	}
	for _, path := range []string{"member.toml", "guest.toml"} {
		edit(path, "0.0.0.0:7400", "127.0.0.1:0")
		edit(path, "127.0.0.1:7401", "off")
	}
	exits(t, ExitFailure, "check -c guest.toml", "guest_of needs the line")
	edit("guest.toml", `"..."`, `"`+guestKey+`"`)
	exits(t, ExitFailure, "check -c guest.toml", "this node's own key")
	edit("guest.toml", guestKey, memberKey)
	exits(t, ExitOK, "check -c guest.toml", "ok: guest", "needs an address")

	edit("member.toml", "[databases]", fmt.Sprintf("[[guests]]\nname = \"a-guest\"\nkey = %q\ndatabases = [\"web\"]\n[databases]", memberKey))
	exits(t, ExitFailure, "check -c member.toml", "the cluster's own key")
	edit("member.toml", memberKey, guestKey)
	exits(t, ExitOK, "check -c member.toml", "and 1 guest")
}

func TestStatusShowsLinksAndGuests(t *testing.T) {
	report := status.Report{
		Node: "north", Version: "1",
		Members: []status.Member{{Name: "west", State: status.Alive, Address: "w:7400", Link: status.Relayed, Via: "hub"}},
		Guests: []status.Guest{
			{Name: "shop", State: status.Dead, Node: "north", Databases: []string{"shop"}},
			{Name: "dmz", State: status.Alive, Node: "west", Address: "d:7400", Link: status.Direct, Databases: []string{"web"}},
		},
	}
	var out bytes.Buffer
	printStatus(&out, report, false, time.Now())
	const want = `Node north, version 1. Raft leader: none.

MEMBER  STATE  LAST SEEN  ADDRESS  DATABASES  LINK
west    alive  now        w:7400   -          relayed through hub

GUEST  STATE  LAST SEEN  ADDRESS  DATABASES  FED BY  LINK
dmz    alive  now        d:7400   web        west    direct
shop   dead   never      -        shop       north   -
`
	if out.String() != want {
		t.Errorf("got:\n%s", out.String())
	}
	report.Guests[1].Clone = "e:5000"
	serveScript(t, scriptedNode{report: report})
	exits(t, ExitFailure, "status --json", `"via": "hub"`, `"clone": "e:5000"`, "one guest's secret")
}
