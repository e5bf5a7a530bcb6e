package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"satchel/applier/receive"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
	"satchel/internal/platform/peer"
	"satchel/internal/testbed"
)

// scriptedGuest opens a port with the secret of a guest whose node is stopped.
func scriptedGuest(t *testing.T, guest, member *testbed.Node) (*peer.Port, peer.Run) {
	t.Helper()
	key, err := peer.ParseKey(member.Key())
	testbed.Must(t, err)
	port, err := peer.Listen("127.0.0.1:0", []byte(strings.TrimSpace(guest.Secret)), peer.Access{GuestOf: []peer.Key{key}}, slog.New(slog.DiscardHandler))
	testbed.Must(t, err)
	t.Cleanup(port.Close)
	testbed.Must(t, port.Guard(peer.NewRun(guest.Name, port.Addr().String()), func(context.Context, peer.Run) error { return nil }))
	return port, peer.At(member.Address())
}

// streamedUntil returns a stream's frames, decompressed, up to one that has the given text.
func streamedUntil(t *testing.T, source receive.Peer, sub wire.Subscription, text string) (all []byte) {
	t.Helper()
	conn, err := source.Subscribe(testbed.Context(t), sub)
	testbed.Must(t, err)
	defer func() { _ = conn.Close() }()
	for !bytes.Contains(all, []byte(text)) {
		kind, body, err := wire.Read(conn.Reader)
		if err != nil {
			t.Fatalf("no %q in %q: %v", text, all, err)
		}
		if kind == wire.ChunkFrame {
			chunk, err := change.ParseChunk(body)
			testbed.Must(t, err)
			body, err = chunk.Records()
			testbed.Must(t, err)
		}
		all = append(all, body...)
	}
	return all
}

func TestAGuestsClaimsGetItNothingMore(t *testing.T) {
	t.Parallel()
	ctx := testbed.Context(t)
	c := testbed.New(t, testbed.Options{})
	hr, finance, web := c.Site("hr"), c.Site("finance"), c.Guest("web", testbed.GuestDials)
	hr.Exec(`CREATE TABLE news (body text PRIMARY KEY); CREATE TABLE withheld (body text PRIMARY KEY)`)
	c.Voters("hr")
	everything := testbed.Rule("public.*", "hr", "finance", "web")
	c.Map(everything, testbed.Rule("public.withheld", "hr", "finance"))
	c.Start()
	c.Sync()
	web.Node.Stop()
	port, member := scriptedGuest(t, web.Node, hr.Node)
	source := receive.Peer{Origin: "hr", Port: port, Host: func(string) (peer.Run, error) { return member, nil }}
	route := wire.Route{Origin: "hr", Replica: "web", Rules: placement.Map{testbed.Rule("public.*", "hr", "web")}}
	var start wire.Barrier
	testbed.Eventually(t, func() (err error) { // the member may not have noticed yet that the guest's node has stopped
		start, err = source.Barrier(ctx, wire.Subscription{Route: route})
		return err
	})

	// It claims the tables around its own under its own table's name.
	sub := wire.Subscription{Route: route, At: start.At, Stored: start.At}
	for oid := start.Tables[0]; oid < start.Tables[0]+50; oid++ {
		sub.Tables = append(sub.Tables, wire.ReplicaTable{OID: oid, Table: placement.Named("public.news")})
	}
	hr.Exec(`INSERT INTO withheld VALUES ('withheld row'); ALTER TABLE withheld ADD withheld_column int`)
	hr.Exec(`INSERT INTO news VALUES ('open day')`)
	heard := streamedUntil(t, source, sub, "open day")
	var manifest *wire.Manifest
	for manifest == nil {
		state, err := source.Copy(ctx, wire.CopyRequest{Subscription: sub, ID: "a"})
		testbed.Must(t, err)
		manifest = state.Manifest
	}
	text, err := json.Marshal(manifest)
	testbed.Must(t, err)
	if heard = append(heard, text...); bytes.Contains(heard, []byte("withheld")) {
		t.Errorf("the guest heard %q", heard)
	}

	// A future position is not served, and no epoch starts.
	for _, at := range []change.Position{{Epoch: start.At.Epoch, LSN: 1 << 60, Time: 1}, {Epoch: start.At.Epoch + 1, LSN: 1}} {
		streamedUntil(t, source, wire.Subscription{Route: route, At: at, Stored: at}, `"gone":true`)
	}
	end, err := source.Barrier(ctx, wire.Subscription{Route: route})
	if err != nil || end.At.Epoch != start.At.Epoch {
		t.Errorf("the epoch went from %v to %v: %v", start.At, end.At, err)
	}
	if _, err := source.Barrier(ctx, wire.Subscription{Route: wire.Route{Origin: "hr", Replica: "finance"}}); err == nil {
		t.Error("it was served as a member's database")
	}

	for path, rule := range peer.Paths {
		if !rule.Guests {
			_, err := peer.Call[struct{}, struct{}](ctx, port, member, path, struct{}{})
			testbed.Must(t, testbed.Mentions(fmt.Sprint(path, err), "only members"))
		}
	}
	finance.Node.Wait()
	hr.Equal(finance.DB, "public.withheld")

	// Once it is given a table, it gets none of that table's earlier changes, although the queue has them.
	finance.Node.Stop()
	before, err := source.Barrier(ctx, wire.Subscription{Route: route})
	testbed.Must(t, err)
	hr.Exec(`INSERT INTO withheld VALUES ('withdrawn'); DELETE FROM withheld`)
	c.Map(everything)
	testbed.Eventually(t, func() error {
		now, err := source.Barrier(ctx, wire.Subscription{Route: route})
		if err == nil && len(now.Tables) != 2 {
			return fmt.Errorf("the guest has the tables %v", now.Tables)
		}
		return err
	})
	streamedUntil(t, source, wire.Subscription{Route: route, At: before.At, Stored: before.At}, `"gone":true`)
}

func TestAGuestThatWasAwayGetsPastATablesEnd(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, web := c.Site("hr"), c.Guest("web", testbed.GuestDials)
	hr.Exec(`CREATE TABLE news (id int PRIMARY KEY); CREATE TABLE draft (id int PRIMARY KEY); CREATE TABLE note (id int PRIMARY KEY); CREATE SCHEMA private`)
	c.Voters("hr")
	rule := testbed.Rule("*.*", "hr", "web")
	rule.Exclude = []string{"private.*"}
	c.Map(rule)
	web.Node.Config.Tables = placement.Map{testbed.Rule("*.*", "hr", "web")}
	c.Start()
	c.Sync()
	web.Node.Stop()
	for _, table := range []string{"draft", "note"} {
		hr.Exec(`INSERT INTO ` + table + ` VALUES (5)`)
		hr.Exec(`ALTER TABLE ` + table + ` ADD body text`)
		hr.Exec(`UPDATE ` + table + ` SET body = 'x'`)
	}
	hr.Exec(`DROP TABLE draft; ALTER TABLE note SET SCHEMA private; INSERT INTO news VALUES (1)`)
	web.Node.Start()
	web.Node.Wait()
	hr.Equal(web.DB, "public.news")
	web.Expect(`SELECT count(*) FROM pg_class WHERE relname IN ('draft', 'note')`, "0")
	web.Expect(`SELECT count(*) FROM pg_tables WHERE schemaname = 'satchel_left'`, "1")
}
