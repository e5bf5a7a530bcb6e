package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"satchel/internal/platform/peer"
)

var (
	guestEntry = "\n[[guests]]\nname = \"dmz\"\nkey = \"" + peer.Key{1}.String() + "\"\ndatabases = [\"library\"]\naddress = \"web:7400\"\n"
	hostSample = sample + guestEntry
	guestFile  = "name = \"dmz\"\nguest_of = [\"" + peer.Key{2}.String() + "\"]\n[databases]\nlibrary = \"postgres:///library\"\n" +
		"[[tables]]\nmatch = [\"public.*\"]\nprimary = \"finance\"\nreplicas = [\"library\"]\n"
)

func TestGuestMistakes(t *testing.T) {
	edit := func(text, old, with string) string { return strings.Replace(text, old, with, 1) }
	headless := edit(guestEntry, "[[guests]]", "")
	for _, c := range []struct{ text, want string }{
		{edit(hostSample, peer.Key{1}.String(), "hunter2"), ":17: key needs the line that `satchel key` prints at the guest"},
		{edit(guestFile, peer.Key{2}.String(), "hunter2"), ":2: guest_of needs the line"},
		{sample + headless, `unknown key "name"; put a [[guests]] line above`},
		{"name = \"n\"\n[databases]" + headless, "key is inside [databases]; put a [[guests]] line above"},
		{sample + `address = "web:7400"`, "move it below a [[guests]] line"},
		{edit(hostSample, "[[guests]]", "[guests]"), "double brackets"},
		{edit(hostSample, "[[guests]]", "[[guest]]"), `did you mean "guests"`},
		{edit(hostSample, "databases = ", "database = "), `did you mean "databases"`},
		{edit(hostSample, "address", "listen"), `address = "host:port"`},
		{hostSample + `secret = "hunter2"`, "stays at the guest"},
		{hostSample + `guest_of = ["x"]`, "the guest's own file"},
		{hostSample + `send_limit = "1MB/s"`, "move it above the first [section]"},
		{edit(hostSample, `["library"]`, `["librasy"]`), `did you mean "librasy", as in [[guests]]`},
		{edit(hostSample, `["library"]`, `["Library"]`), `did you mean "Library", as in [[guests]]`},
		{edit(hostSample, `["library"]`, `["finance"]`), "cannot be a guest's"},
		{edit(hostSample, `["library"]`, `[]`), "missing or empty"},
		{edit(hostSample, `"dmz"`, `"south"`), "a voter"},
		{edit(hostSample, "web:7400", "web"), "not an address"},
		{"advertise = \"web:7400\"\n" + hostSample, "this node's own address"},
		{hostSample + guestEntry, "the same key"},
		{hostSample + guestEntry, "the same address"},
		{hostSample + guestEntry, "both have a database"},
		{"guest_of = []\n" + sample, "guest_of is empty"},
		{guestFile + "[[tables]]\nmatch = [\"a.b\"]\nprimary = \"library\"\nreplicas = []", "cannot be a primary"},
	} {
		_, err := Load(write(t, c.text))
		requireError(t, err, c.want)
	}
}

func TestGuestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		hostSample: "",
		guestFile:  "",
		strings.Replace(hostSample, `["library"]`, `["shop"]`, 1): `no rule names database "shop"`,
		"join = [\"web:7400\"]\n" + hostSample:                    "join is for members",
		"voters = [\"north\"]\n" + guestFile:                      "voters does nothing",
		"advertise = \"web:7400\"\n" + guestFile:                  "announces no address",
		guestFile + guestEntry:                                    "has no guests",
	} {
		got := strings.Join(load(t, write(t, text)).Warnings, "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSendLimits(t *testing.T) {
	for text, want := range map[string]int64{"500kB/s": 500_000, "1.5 MB / s": 1_500_000, "1MiB/s": 1 << 20, "10KB/s": 10_000, "Off": 0} {
		if got := load(t, write(t, `send_limit = "`+text+"\"\n"+sample)).SendLimit; got != want {
			t.Errorf("%q is %d, want %d", text, got, want)
		}
	}
	for _, value := range []string{`"8Mb/s"`, `"8Mbit/s"`, `"8Mbps"`, `"1,5MB/s"`, `"1MB"`, `"-1MB/s"`, `"1.2.3MB/s"`, `"10EB/s"`, `"9kB/s"`, `"0B/s"`, `""`, `500000`} {
		_, err := Load(write(t, "send_limit = "+value+"\n"+sample))
		requireError(t, err, ":1: send_limit is")
	}
}

func TestKeyOfAnUnfinishedFile(t *testing.T) {
	secret := NewSecret()
	want, _ := peer.PublicKey([]byte(secret))
	keyOf := func(text, secret string) ([]peer.Key, error) {
		path := write(t, "secret_file = \"own\"\n"+text)
		if err := os.WriteFile(filepath.Join(filepath.Dir(path), "own"), []byte(secret), 0o600); err != nil {
			t.Fatal(err)
		}
		return LoadKeys(path)
	}
	for _, text := range []string{"", "guest_of = []", `guest_of = ["..."]`, "[[guests]]\nkey = \"\"", "[[guests]]", hostSample} {
		if got, err := keyOf(text, secret); !slices.Equal(got, []peer.Key{want}) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	_, err := LoadKeys(write(t, `secretfile = "own"`))
	requireError(t, err, `did you mean "secret_file"`)
	_, err = keyOf(guestFile, "hunter2")
	requireError(t, err, "never the cluster's")
	_, err = keyOf(guestFile, want.String())
	requireError(t, err, "holds a public key")
}
