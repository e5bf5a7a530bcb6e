package publisher

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
)

func entryOf(oid uint32, version uint64, name string) catalog.Entry {
	return catalog.Entry{Version: version, Table: catalog.Table{OID: oid, Schema: "public", Name: name, Table: placement.Named("public." + name)}}
}

func TestAGuestGetsOnlyProvenTables(t *testing.T) {
	// 1 was sent before its position and 2 after it, 3 is another's, and 4 is not claimed.
	given := grant{Tables: map[uint32]grantedTable{1: {10, placement.Named("public.a")}, 2: {60, placement.Named("public.b")}, 4: {First: 10}}}
	held := grantedClaims([]wire.ReplicaTable{{OID: 1, Table: placement.Named("public.guess")}, {OID: 1}, {OID: 2}, {OID: 3}}, given)
	if len(held) != 2 || held[0].Path[0] != "public.a" {
		t.Fatal(held)
	}
	at := change.Position{LSN: 50}
	flowing := []wire.ReplicaTable{{OID: 1}, {OID: 2}, {OID: 3}, {OID: 4}}
	if got, ok := provenTables(held, at, flowing, given); !ok || !maps.Equal(got, map[uint32]bool{1: true}) {
		t.Error(got, ok)
	}
	if _, ok := provenTables(held, at, flowing[1:], given); ok {
		t.Error("the stream goes on without the last changes of a table that has ended")
	}
}

func TestAGuestHearsOnlyOfItsOwnTablesEnds(t *testing.T) {
	mayName := func(t placement.Table) bool { return len(t.Path) > 0 && t.Path[0] != "public.payroll" }
	dropped := func(e catalog.Entry) catalog.Entry { e.Fate = catalog.Dropped; return e }
	ended := []catalog.Entry{entryOf(1, 0, "payroll"), entryOf(2, 0, "payroll_pkey"), dropped(entryOf(3, 0, "payroll")), dropped(entryOf(4, 0, "news"))}
	given := grant{Tables: map[uint32]grantedTable{1: {10, placement.Named("public.a")}}}
	var names []string
	for _, e := range vetEnded(ended, setOf([]uint32{1, 2, 3, 4}), given, mayName) {
		names = append(names, e.Table.Name)
	}
	if got := strings.Join(names, " "); got != "a_1 news" {
		t.Error(got)
	}
}

func TestAGrantOutlivesTheNodeButNotItsRules(t *testing.T) {
	path := filepath.Join(t.TempDir(), "grants", "hr.json")
	m := placement.Map{{Match: []string{"public.news"}, Primary: "hr", Replicas: []string{"web"}}}
	since := change.Position{Epoch: 1, LSN: 5}
	g := loadGrants(path)
	if err := errors.Join(g.begin("web", m.Between("hr", "web"), since), g.add("web", []catalog.Entry{entryOf(1, 7, "news"), entryOf(1, 9, "news")})); err != nil {
		t.Fatal(err)
	}
	g = loadGrants(path)
	m = append(m, placement.Rule{Match: []string{"public.pay"}, Primary: "hr", Replicas: []string{"finance"}})
	if err := g.keepOnly("hr", m); err != nil || g.get("web").Since != since || g.get("web").Tables[1].First != 7 {
		t.Fatal(err, g.get("web"))
	}
	m[0].Match = []string{"public.*"}
	if err := g.keepOnly("hr", m); err != nil || !loadGrants(path).get("web").Since.IsZero() {
		t.Fatal("the grant holds under wider rules", err)
	}
}

func TestAGuestIsToldNoFault(t *testing.T) {
	for _, err := range []error{errors.New("open /withheld"), &status.Fault{Cause: "withheld", Detail: "withheld", Remedy: "withheld"}} {
		if told := refusal("hr", toldToGuest("hr", err)); strings.Contains(told.Cause+told.Detail+told.Remedy, "withheld") {
			t.Error(told)
		}
	}
}

// FuzzGuestRequest covers subscriptions and routes too, as a CopyRequest holds them.
func FuzzGuestRequest(f *testing.F) {
	f.Add([]byte(`{"rules":[{"match":["public.*"],"primary":"hr","replicas":["web"]}],"tables":[{"oid":2,"path":["public.news"]}],"retired":[2],"want":[2]}`))
	secret := catalog.Entry{Version: 1, Table: catalog.Table{OID: 2, Schema: "public", Name: "withheld", Table: placement.Named("public.withheld")}}
	description, err := json.Marshal(secret)
	if err != nil {
		f.Fatal(err)
	}
	rules := placement.Map{{Match: []string{"public.news"}, Primary: "hr", Replicas: []string{"web"}}}
	f.Fuzz(func(t *testing.T, body []byte) {
		request, err := wire.Decode[wire.CopyRequest](body)
		if err != nil || request.Rules.CheckReceived() != nil || checkClaims(request) != nil {
			return
		}
		request.Replica = "web"
		r := &subscription{Origin: &Origin{Options: Options{Name: "hr"}}, Route: request.Route, originRules: rules}
		r.projectionRules()
		rules.IgnoredDefinitions("hr", "web", request.Rules)
		chooseTables([]catalog.Entry{secret}, request, true)
		proven, _ := provenTables(grantedClaims(request.Tables, grant{}), request.At, nil, grant{})
		guest := filter{flows: r.flows, tables: proven, retired: request.Retired, guest: &guestView{mayName: r.mayName}}
		told, err := guest.describe(description)
		isEcho := bytes.Contains(body, []byte("withheld"))
		if err != nil || guest.tables[2] || !isEcho && bytes.Contains(told, []byte("withheld")) {
			t.Fatalf("told %s, %v", told, err)
		}
	})
}

func FuzzGuestFrames(f *testing.F) {
	f.Add(wire.Append(nil, wire.MessageFrame, []byte(`{"oid":1,"of":4,"ranges":[1]}`)))
	f.Add(wire.AppendHeader(nil, wire.ChunkFrame, 1<<30))
	f.Fuzz(func(t *testing.T, frame []byte) {
		const limit = 256
		in := func() *bufio.Reader { return bufio.NewReader(bytes.NewReader(frame)) }
		_, _ = wire.ReceiveWithin[wire.Ack](in(), wire.AtMost(limit))
		_, _ = wire.ReceiveWithin[wire.SpoolRequest](in(), wire.AtMost(limit))
		if _, err := wire.ReceiveWithin[wire.Question](in(), wire.AtMost(limit)); err != nil {
			return
		}
		if kind, body, err := wire.Read(in()); err != nil || kind != wire.MessageFrame || len(body) > limit {
			t.Fatalf("took a frame %q of %d bytes: %v", kind, len(body), err)
		}
	})
}
