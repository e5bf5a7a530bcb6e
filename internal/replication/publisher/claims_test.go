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

func TestAGuestGetsOnlyProvenTables(t *testing.T) {
	sub := wire.Subscription{At: change.Position{LSN: 50}, Tables: []wire.ReplicaTable{{OID: 1}, {OID: 2}, {OID: 3}, {OID: 4}}}
	// 1 is unaltered, 2 was altered since, 3 was renamed into the rules since, 4 is another's, and 5 is not claimed.
	flowing := []wire.ReplicaTable{{OID: 1, Version: 10}, {OID: 2, Version: 60}, {OID: 3, Version: 60}, {OID: 5, Version: 10}}
	got := provenTables(sub, flowing, grant{Tables: map[uint32]uint64{2: 10, 3: 60, 4: 10}})
	if !maps.Equal(got, map[uint32]bool{1: true, 2: true}) {
		t.Fatal(got)
	}
}

func TestAGrantOutlivesTheNodeButNotItsRules(t *testing.T) {
	path := filepath.Join(t.TempDir(), "grants", "hr.json")
	m := placement.Map{{Match: []string{"public.news"}, Primary: "hr", Replicas: []string{"web"}}}
	since := change.Position{Epoch: 1, LSN: 5}
	g := loadGrants(path)
	if err := errors.Join(g.begin("web", m.Between("hr", "web"), since), g.add("web", map[uint32]uint64{1: 7}), g.add("web", map[uint32]uint64{1: 9})); err != nil {
		t.Fatal(err)
	}
	g = loadGrants(path)
	m = append(m, placement.Rule{Match: []string{"public.pay"}, Primary: "hr", Replicas: []string{"finance"}})
	if err := g.keepOnly("hr", m); err != nil || g.get("web").Since != since || g.get("web").Tables[1] != 7 {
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
		for _, claimed := range request.Tables {
			r.flows(claimed.Table)
		}
		chooseTables([]catalog.Entry{secret}, request, true)
		view := &guestView{mayName: r.mayName, names: namesOf(request.Tables), described: map[uint32]uint64{}}
		guest := filter{flows: r.flows, tables: provenTables(request.Subscription, nil, grant{}), retired: request.Retired, guest: view}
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
		_, _ = wire.ReceiveAtMost[wire.Ack](in(), limit)
		_, _ = wire.ReceiveAtMost[wire.SpoolRequest](in(), limit)
		if _, err := wire.ReceiveAtMost[wire.Question](in(), limit); err != nil {
			return
		}
		if kind, body, err := wire.Read(in()); err != nil || kind != wire.MessageFrame || len(body) > limit {
			t.Fatalf("took a frame %q of %d bytes: %v", kind, len(body), err)
		}
	})
}
