package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/platform/peer"
)

const (
	including = `name = "north"
include = ["map.toml"]
join = ["a.example.edu:7400"]
[databases]
finance = "postgres://u:hunter2@/finance"
[[tables]]
match = ["own.*"]
primary = "finance"
replicas = ["library"]
`
	sharedSettings = `join = ["b.example.edu:7400"]
voters = ["north", "south"]
`
)

var sharedEntries = `[[tables]]
match = ["public.*"]
primary = "finance"
replicas = [
  "library",
]
[[projections]]
from = "pay.slip"
primary = "finance"
replicas = ["web"]
where = "amount > 0"
[[guests]]
name = "dmz"
key = "` + peer.Key{1}.String() + `"
databases = ["web"]
[[locks]]
match = ["course:*"]
home = "finance"
`

// writeBoth returns the paths of a node's file and of map.toml beside it.
func writeBoth(t *testing.T, own, shared string) (ownPath, sharedPath string) {
	t.Helper()
	ownPath = write(t, own)
	sharedPath = filepath.Join(filepath.Dir(ownPath), "map.toml")
	if err := os.WriteFile(sharedPath, []byte(shared), 0o600); err != nil {
		t.Fatal(err)
	}
	return ownPath, sharedPath
}

func TestIncludedSettingsCountAsTheFilesOwn(t *testing.T) {
	inline := load(t, write(t, strings.Replace(including, `include = ["map.toml"]`, `voters = ["south", "north"]`, 1)+sharedEntries))
	for name, variant := range encodings(sharedSettings + sharedEntries) {
		own, shared := writeBoth(t, including, variant)
		c := load(t, own)
		if !c.Tables.Equal(inline.Tables) || c.Sums() != inline.Sums() || !slices.Equal(c.Join, []string{"a.example.edu:7400", "b.example.edu:7400"}) {
			t.Errorf("%s: got %+v", name, c)
		}
		places := []string{c.WhereRule(0), c.WhereTable(placement.Named("public.x")), c.Tables[2].Projection.Lines.Where, c.Where("voters"), c.Where("locks", "0", "home")}
		if want := []string{own + ":6", shared + ":3", shared + ":13", shared + ":2", shared + ":20"}; !slices.Equal(places, want) {
			t.Errorf("%s: got the places %q, want %q", name, places, want)
		}
	}
}

func TestEachPartOfTheMapHasItsSum(t *testing.T) {
	sums := map[string]bool{}
	edits := [][2]string{{"", ""}, {"south", "west"}, {"public.*", "public.a"}, {"> 0", "> 1"}, {"dmz", "shop"}, {"course:*", "room:*"}}
	for _, edit := range edits {
		own, _ := writeBoth(t, including, strings.Replace(sharedSettings+sharedEntries, edit[0], edit[1], 1))
		sums[load(t, own).Sums().String()] = true
	}
	if len(sums) != len(edits) {
		t.Errorf("%d maps have the sums %v", len(edits), sums)
	}
}

func TestMistakesInAnIncludedFileHaveItsNameAndLine(t *testing.T) {
	for _, c := range []struct {
		old, new string
		line     int
		words    string
	}{
		{`"library",`, `"library`, 7, "not valid TOML"},
		{`"library",`, `"finance",`, 7, "take it out of replicas"},
		{"b.example.edu:7400", "b.example.edu", 1, "not an address"},
		{`["north", "south"]`, `"north"`, 2, "must be a list"},
		{"voters", "votes", 2, `did you mean "voters"?`},
		{"voters", "name = 'north'\nvoters", 2, "a setting of one node"},
		{"voters", "include = ['more.toml']\nvoters", 2, "cannot include others"},
		{"[[tables]]", "[databases]\nhr = 'postgres://u:hunter2@/hr'\n[[tables]]", 3, "a setting of one node"},
		{"[[tables]]", "[tables]", 3, "double brackets"},
		{"[[tables]]\n", "", 3, "below a [[tables]] line"},
		{"where", "data_dir = 'x'\nwhere", 13, "satchel.toml, where the node's own settings go"},
		{`home = "finance"`, `home = "Finance"`, 20, "did you mean"},
		{"[[locks]]", "[[tables]]\nmatch = ['own.*']\nprimary = 'library'\nreplicas = ['finance']\n[[locks]]", 18, "satchel.toml:6)"},
	} {
		t.Run(c.words, func(t *testing.T) {
			own, shared := writeBoth(t, including, strings.Replace(sharedSettings+sharedEntries, c.old, c.new, 1))
			_, err := Load(own)
			requireError(t, err, fmt.Sprintf("%s:%d: ", shared, c.line), c.words)
		})
	}
}

func TestFilesThatCannotBeIncluded(t *testing.T) {
	for list, words := range map[string]string{
		`"map.toml"`:                 "must be a list",
		`["gone.toml"]`:              "copy the file there",
		`["*.toml"]`:                 "wildcards do not work",
		`[""]`:                       "is empty",
		`["~/map.toml"]`:             "only a shell expands",
		`["."]`:                      "not a plain file",
		`["pipe"]`:                   "not a plain file",
		`["satchel.toml"]`:           "own file or its secret",
		`["cluster.secret"]`:         "own file or its secret",
		`["map.toml", "./map.toml"]`: "named twice",
		"[" + strings.Repeat(`"map.toml",`, maxIncludes+1) + "]": "limit of 100",
	} {
		own, _ := writeBoth(t, strings.Replace(including, `["map.toml"]`, list, 1), sharedSettings)
		dir := filepath.Dir(own)
		if err := syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, DefaultSecretFile), []byte("hunter2=1"), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Load(own)
		requireError(t, err, own+":2: ", words)
	}
}

func TestVotersInTwoFilesMustAgree(t *testing.T) {
	own, _ := writeBoth(t, "voters = ['south', 'north']\n"+including, sharedSettings)
	if got := load(t, own).Voters; len(got) != 2 {
		t.Errorf("got the voters %q", got)
	}
	own, shared := writeBoth(t, "voters = ['north']\n"+including, sharedSettings)
	_, err := Load(own)
	requireError(t, err, shared+":2: these are other voters than at "+own+":1")
}

func TestAnIncludedFileMustNotBeEmpty(t *testing.T) {
	own, _ := writeBoth(t, including, "\n")
	_, err := Load(own)
	requireError(t, err, own+":2: ", "map.toml is empty")
	own, _ = writeBoth(t, including, "# No rules yet.")
	load(t, own)
}

func TestAGuestMayIncludeTheMembersMap(t *testing.T) {
	own, _ := writeBoth(t, fmt.Sprintf("name = 'dmz'\ninclude = ['map.toml']\nguest_of = ['%s']\ndatabases.web = 'dbname=web'", peer.Key{2}), sharedSettings+sharedEntries)
	if c := load(t, own); c.Warnings != nil || c.Voters != nil || c.Guests != nil || c.Locks != nil || len(c.Tables) != 2 {
		t.Errorf("got %+v", c)
	}
}

func TestDataDirOfABrokenFile(t *testing.T) {
	for text, want := range map[string]string{
		"[[\n# data_dir = '/old'\r\n  data_dir = \"/srv/new\" # moved\r\n": "/srv/new",
		"name = \ndata_dir = '/srv/cut":                                    DefaultDataDir,
	} {
		if got := GuessDataDir(write(t, text)); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
