package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"satchel/internal/admin/dashboard/browsertest"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

func fetchDashboard(t *testing.T, node *testbed.Node, path string) (code int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(testbed.Context(t), http.MethodGet, "http://"+node.Config.Dashboard+path, nil)
	testbed.Must(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	testbed.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	testbed.Must(t, err)
	return response.StatusCode, string(text)
}

func awaitDashboard(t *testing.T, node *testbed.Node, path string, wantCode int, words ...string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		code, body := fetchDashboard(t, node, path)
		if code != wantCode {
			return fmt.Errorf("%s answers %d: %s", path, code, body)
		}
		return testbed.Mentions(body, words...)
	})
}

// threeCampuses is four databases at three nodes, with six streams.
func threeCampuses(t *testing.T) (c *testbed.Cluster, hr, library *testbed.DB) {
	t.Helper()
	c = testbed.New(t, testbed.Options{Faults: true, ServerPerNode: true})
	c.Voters("sao-paulo", "ribeirao", "sao-carlos")
	saoPaulo := c.Node("sao-paulo")
	hr, library = saoPaulo.Database("hr"), c.Node("ribeirao").Database("library")
	saoPaulo.Database("finance").Exec(`CREATE TABLE invoice (id serial PRIMARY KEY)`)
	c.Node("sao-carlos").Database("courses").Exec(`CREATE TABLE enrolment (id serial PRIMARY KEY)`)
	hr.Exec(`CREATE TABLE person (id serial PRIMARY KEY, name text); CREATE TABLE salary (id int)`)
	hr.Exec(`CREATE TABLE visit (campus int) PARTITION BY LIST (campus); CREATE TABLE visit_1 PARTITION OF visit FOR VALUES IN (1)`)
	library.Exec(`CREATE TABLE fine (id serial PRIMARY KEY); CREATE TABLE shelf (id int)`)
	c.Map(
		testbed.Rule("public.person", "hr", "finance", "library", "courses"),
		testbed.Rule("public.visit_1", "hr", "library"),
		testbed.Rule("public.enrolment", "courses", "finance", "library"),
		testbed.Rule("public.fine", "library", "finance"),
	)
	c.Start()
	c.Sync()
	return c, hr, library
}

func TestDashboardThroughAnOutage(t *testing.T) {
	t.Parallel()
	c, hr, library := threeCampuses(t)
	saoPaulo, ribeirao := c.Nodes[0], c.Nodes[1]
	load := hr.StartWrites(`INSERT INTO person (name) VALUES (md5(random()::text))`)
	page := browsertest.Open(t, "http://"+saoPaulo.Config.Dashboard+"/#origin=hr&replica=library")
	page.Await("h1", "All 6 streams are current")
	page.Await("#picture", "sao-paulo", "ribeirao", "sao-carlos")
	page.Await("#tables tbody", "public.person", "primary", "replica of hr", "public.salary", "unique")
	page.Until("a latency graph", func() bool { return page.Plotted("latency_seconds") > 0 })

	page.Await(`#tables [data-id="public.visit"]`, "by partition", "hr: partitions: 1 primary", "library: partitions: 1 replica")
	page.AwaitCount(`#tables [data-id="public.visit"] .unique`, 0)
	awaitTablesText(t, saoPaulo, "by partition", "partitions: 1 replica")

	release := inOpenTransaction(t, library, `SELECT satchel.lock('<b>payroll</b>')`)
	granted := make(chan error, 1)
	go func() { granted <- hr.Try(`SELECT satchel.lock('<b>payroll</b>', '2 min')`) }()
	page.Await("#locks tbody", "<b>payroll</b>")
	page.Await("#locks .holds", "library at ribeirao")
	page.Await("#locks .waits", "hr at sao-paulo")
	release()
	testbed.Must(t, <-granted)
	page.Await("#locks", "No lock is held")

	release = inOpenTransaction(t, library, `SELECT satchel.lock('stranded')`)
	ribeirao.Kill()
	killed := time.Now()
	saoPaulo.AwaitStream("hr", "library", status.Offline)
	missed := time.Now()
	page.Await("h1", "3 of 6 streams are not current")
	page.AwaitCount("#picture .stream.offline", 3)
	page.Await("#locks .stranded", "stranded", "library at ribeirao", "site down")
	awaitRibeiraoAway(t, page, saoPaulo, missed)
	page.Until("the outage in the history", func() bool { return firstOffline(t, saoPaulo, killed) != 0 })
	recorded := firstOffline(t, saoPaulo, killed)
	page.Await("#history .legend", "offline")
	page.Screenshot("outage")

	// The page outlives its own node, which forgets nothing of the outage.
	c.Nodes[2].AwaitMember("ribeirao", status.Dead)
	saoPaulo.Kill()
	page.Await("h1", "State unknown")
	page.Await("#lost", "does not answer")
	saoPaulo.Start()
	page.AwaitCount("#lost", 0)
	page.Reload()
	awaitRibeiraoAway(t, page, saoPaulo, missed)
	if first := firstOffline(t, saoPaulo, killed); first != recorded {
		t.Errorf("the outage was on record at %d, and after a restart is at %d", recorded, first)
	}

	release()
	ribeirao.Start()
	page.Await("h1", "All 6 streams are current")
	page.AwaitCount("#troubles", 0)
	page.AwaitCount("#tables .last-known", 0)
	load.Stop()
	hr.AwaitEqual(library, "public.person")
	page.Screenshot("recovered")

	saoPaulo.Server.Stop()
	page.Await("#troubles", "finance, hr at sao-paulo", "start the server", "hr → library", "courses → finance")
	page.AwaitCount("#troubles .trouble", 1)
	page.Await("#sites tbody tr:first-child td:last-child", "unknown")
	page.Await(".summary", "at least")
	page.Await("#tables .absence", "finance, hr", "last known")
	page.Screenshot("stopped")
	awaitTablesText(t, saoPaulo, "unknown", "(last known)", "satchel: 1 problem")
}

func awaitTablesText(t *testing.T, node *testbed.Node, words ...string) {
	t.Helper()
	testbed.Eventually(t, func() error { return testbed.Mentions(node.Run("status", "--tables").Output(), words...) })
}

// awaitRibeiraoAway waits until the page and the node show one outage, and all that was known before it.
// Ribeirao was gone by the time missed.
func awaitRibeiraoAway(t *testing.T, page *browsertest.Page, node *testbed.Node, missed time.Time) {
	t.Helper()
	node.AwaitMember("ribeirao", status.Dead)
	testbed.Eventually(t, func() error {
		least := time.Since(missed).Seconds()
		report := node.Status()
		s := testbed.Stream(report, "hr", "library")
		if !s.WasCurrent() {
			return fmt.Errorf("the staleness is unknown: %+v", s)
		}
		if s.StalenessSeconds < least {
			t.Fatalf("the staleness is %v s, and the replica has been away for %v s", s.StalenessSeconds, least)
		}
		if seen := report.Outages()[0].LastSeen; seen.After(missed) {
			t.Fatalf("ribeirao was gone by %v, and is said to have been seen at %v", missed, seen)
		}
		return nil
	})
	awaitTablesText(t, node, "satchel: 1 problem", "public.shelf", "last known, at")
	page.Await("#troubles .trouble:only-child", "site down", "ribeirao", " ago, at ", "hr → library", "courses → library", "library → finance")
	page.Await("#tables .absence", "library", "last known")
	page.Await(`#tables [data-id="public.shelf"] .last-known`, "unique")
	page.Await(`#tables [data-id="public.fine"] .last-known`, "primary")
}

// firstOffline returns the first time after since at which the history shows hr to
// library offline with a queue, or 0.
func firstOffline(t *testing.T, node *testbed.Node, since time.Time) int64 {
	t.Helper()
	var past struct {
		Times  []int64
		States []status.StreamState
		Queued []float64 `json:"queued_bytes"`
	}
	_, body := fetchDashboard(t, node, "/api/history?origin=hr&replica=library&span=1h")
	testbed.Must(t, json.Unmarshal([]byte(body), &past))
	for i, state := range past.States {
		if past.Times[i] > since.Unix() && state == status.Offline && past.Queued[i] > 0 {
			return past.Times[i]
		}
	}
	return 0
}

func TestDashboardShowsACopyAndABlockWithoutRowData(t *testing.T) {
	t.Parallel()
	const private = "123.456.789-00"
	c, hr, library := tickPair(t, testbed.Options{Faults: true})
	hr.Exec(`INSERT INTO bulk SELECT i, md5(i::text) FROM generate_series(1, 100000) i`)
	library.Node.Config.Databases["library"] = library.Server.TCPURL("library")
	link := c.Link(hr.Node, library.Node)
	link.Limit(20_000)
	c.Start()
	page := browsertest.Open(t, "http://"+library.Node.Config.Dashboard)
	page.Await("#copies", "hr → library", "%")
	page.Screenshot("copying")
	link.Limit(0)
	page.Await("h1", "The stream is current")

	unlock := inOpenTransaction(t, library.DB, `LOCK TABLE tick`)
	hr.Exec(`INSERT INTO tick VALUES (1)`)
	page.Await("#troubles", "blocked", "another transaction holds a lock on public.tick", "In the way: pid")
	unlock()
	page.Await("h1", "The stream is current")

	// A function may put a row's values into any field of its error.
	library.Exec(`
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN RAISE unique_violation USING CONSTRAINT = NEW.filler, TABLE = NEW.filler; END $$;
		CREATE TRIGGER refuse BEFORE INSERT ON bulk FOR EACH ROW EXECUTE FUNCTION refuse();
		ALTER TABLE bulk ENABLE REPLICA TRIGGER refuse`)
	hr.Exec(`INSERT INTO bulk VALUES (0, $1)`, private+" too")
	page.Await("#troubles", "public.bulk", "unique violation in a function")
	if _, body := fetchDashboard(t, library.Node, "/api/status"); strings.Contains(body, private) {
		t.Errorf("the page is sent row data: %s", body)
	}
	library.Exec(`DROP TRIGGER refuse ON bulk`)
	page.Await("h1", "The stream is current")

	library.Exec(`CREATE UNIQUE INDEX one_each ON bulk (filler)`)
	hr.Exec(`UPDATE bulk SET filler = $1 WHERE id < 3`, private)
	library.Node.AwaitStream("hr", "library", status.Blocked, private)
	page.Await("#troubles", "blocked", "hr → library", "unique violation on one_each of public.bulk", "Remedy", "run satchel status at library")
	page.Screenshot("blocked")
	for _, node := range c.Nodes {
		awaitDashboard(t, node, "/api/status", http.StatusOK, `"blocked"`)
		for _, path := range []string{"/api/status", "/api/tables", "/api/locks", "/metrics", "/healthz"} {
			if _, body := fetchDashboard(t, node, path); strings.Contains(body, private) || strings.Contains(body, library.Server.Password) {
				t.Errorf("%s at %s shows row data or a password: %s", path, node.Name, body)
			}
		}
	}
	library.Exec(`DROP INDEX one_each`)
	page.Await("h1", "The stream is current")
}

func TestMetricsAndHealthFollowTheServers(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{ServerPerNode: true})
	c.Start()
	c.Sync()
	const stream = `{origin="hr",replica="library"`
	awaitDashboard(t, library.Node, "/metrics", http.StatusOK,
		"satchel_stream_latency_seconds"+stream, "satchel_stream_commit_age_seconds"+stream, stream+`,state="streaming"} 1`)
	awaitDashboard(t, hr.Node, "/metrics", http.StatusOK, "satchel_stream_queued_bytes"+stream, `satchel_database_up{database="hr"} 1`)
	awaitDashboard(t, hr.Node, "/healthz", http.StatusOK)

	hr.Node.Server.Stop()
	awaitDashboard(t, hr.Node, "/healthz", http.StatusServiceUnavailable, "hr")
	awaitDashboard(t, hr.Node, "/metrics", http.StatusOK, `satchel_database_up{database="hr"} 0`)
	awaitDashboard(t, library.Node, "/metrics", http.StatusOK, stream+`,state="offline"} 1`)
	awaitDashboard(t, library.Node, "/healthz", http.StatusOK)
	if _, metrics := fetchDashboard(t, hr.Node, "/metrics"); strings.Contains(metrics, "satchel_database_slot_bytes{") {
		t.Error("the WAL of a stopped server is exported")
	}

	hr.Node.Server.Start()
	awaitDashboard(t, hr.Node, "/healthz", http.StatusOK)
	awaitDashboard(t, library.Node, "/metrics", http.StatusOK, stream+`,state="streaming"} 1`)
}
