package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed"
)

// tickPair is one stream of the table tick, from hr to library, not yet started.
func tickPair(t *testing.T, o testbed.Options) (c *testbed.Cluster, hr, library testbed.Site) {
	t.Helper()
	c = testbed.New(t, o)
	hr, library = c.Site("hr"), c.Site("library")
	hr.Exec(`CREATE TABLE tick (id int PRIMARY KEY); CREATE TABLE bulk (id int PRIMARY KEY, filler text)`)
	c.Map(testbed.Rule("public.*", "hr", "library"))
	return c, hr, library
}

// figures are a stream's three figures, in seconds.
type figures struct{ latency, commitAge, staleness float64 }

// figuresInSQL gives -1 for what is not known yet.
func figuresInSQL(t *testing.T, replica testbed.Site) (f figures) {
	t.Helper()
	text := replica.Text(`SELECT coalesce(extract(epoch FROM latency), -1), coalesce(extract(epoch FROM commit_age), -1), extract(epoch FROM staleness)
		FROM satchel.streams WHERE origin = 'hr'`)
	if _, err := fmt.Sscanf(text, "%f|%f|%f", &f.latency, &f.commitAge, &f.staleness); err != nil {
		t.Fatalf("satchel.streams has %q: %v", text, err)
	}
	return f
}

func figuresInStatus(node *testbed.Node) figures {
	s := testbed.Stream(node.Status(), "hr", "library")
	return figures{s.LatencySeconds, s.CommitAgeSeconds, s.StalenessSeconds}
}

// awaitFresh waits for four seconds in a row in which staleness is under 3 s. A
// busy machine may spoil a try, but a stream without heartbeats passes none.
func awaitFresh(t *testing.T, replica testbed.Site) {
	t.Helper()
	since := time.Now()
	testbed.Eventually(t, func() error {
		text, err := replica.TryText(`SELECT extract(epoch FROM satchel.staleness('tick'))`)
		if seconds, _ := strconv.ParseFloat(text, 64); err != nil || seconds <= 0 || seconds >= 3 {
			since = time.Now()
		}
		if time.Since(since) < 4*time.Second {
			return fmt.Errorf("staleness is %q (%w), and has been under 3 s for only %v", text, err, time.Since(since))
		}
		return nil
	})
}

// timedCommit is bracketed by the test's own clock, whatever the servers' say.
type timedCommit struct{ sent, committed, seen time.Time }

// commitTimed runs sql at the origin together with a tick, calls meanwhile, and
// waits for the tick at the replica.
func commitTimed(origin, replica testbed.Site, sql string, meanwhile func()) (c timedCommit) {
	id := origin.Text(`SELECT coalesce(max(id), 0) + 1 FROM tick`)
	c.sent = time.Now()
	origin.Exec(`INSERT INTO tick VALUES (` + id + `);` + sql)
	c.committed = time.Now()
	meanwhile()
	replica.Await(`SELECT max(id) FROM tick`, id)
	c.seen = time.Now()
	return c
}

// offsetError allows for the error in the measured offset between two clocks. A
// node that is kept from running makes its figures larger, by up to stall.
const offsetError, stall = 0.5, 2.5

// expectFigures requires every source of latency and commit age to describe the
// commit, which was held up for at least the given time.
func expectFigures(t *testing.T, origin, replica testbed.Site, c timedCommit, held time.Duration) {
	t.Helper()
	for source, read := range map[string]func() figures{
		"satchel.streams":      func() figures { return figuresInSQL(t, replica) },
		"the replica's status": func() figures { return figuresInStatus(replica.Node) },
		"the origin's status":  func() figures { return figuresInStatus(origin.Node) },
	} {
		testbed.Eventually(t, func() error {
			youngest := time.Since(c.committed).Seconds()
			f := read()
			if oldest := time.Since(c.sent).Seconds(); f.commitAge < youngest-offsetError || f.commitAge > oldest+stall {
				return fmt.Errorf("%s gives a commit age of %v, want %v to %v", source, f.commitAge, youngest, oldest)
			}
			if most := c.seen.Sub(c.sent).Seconds(); f.latency < max(0, held.Seconds()-offsetError) || f.latency > most+stall {
				return fmt.Errorf("%s gives a latency of %v, want %v to %v", source, f.latency, held.Seconds(), most)
			}
			return nil
		})
	}
}

func TestFiguresOfAnIdleOrigin(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{})
	c.Start()
	c.Sync()
	awaitFresh(t, library) // it takes several heartbeats to relate the two clocks closely
	commit := commitTimed(hr, library, "", func() {})
	awaitFresh(t, library)
	// Heartbeats have come since, and are not the last transaction.
	expectFigures(t, hr, library, commit, 0)
	if f := figuresInSQL(t, library); f.commitAge < 3 || f.latency <= 0 {
		t.Errorf("after four idle seconds the figures are %+v", f)
	}
	library.Await(`SELECT origin, state FROM satchel.streams`, "hr|streaming")
}

func TestStalenessIsThatOfTheRowsWhichTheQuerySees(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{})
	c.Start()
	c.Sync()
	holder := library.Connect()
	execOn(t, holder, `SELECT pg_advisory_lock(1)`)
	var ticks int
	var byFunction, byView time.Duration
	var query errgroup.Group
	query.Go(func() error {
		return library.Pool().QueryRow(testbed.Context(t), `
			SELECT (SELECT count(*) FROM tick), satchel.staleness(name), (SELECT staleness FROM satchel.streams)
			FROM (SELECT 'tick'::regclass, pg_advisory_xact_lock(1) OFFSET 0) AS held(name)`).Scan(&ticks, &byFunction, &byView)
	})
	library.Await(`SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND datname = current_database() AND locktype = 'advisory'`, "1")
	hr.Exec(`INSERT INTO tick VALUES (1)`)
	committed := time.Now()
	testbed.Eventually(t, func() error {
		if staleness := figuresInSQL(t, library).staleness; staleness > time.Since(committed).Seconds()-1 {
			return fmt.Errorf("staleness is %v s, which is not yet well past the tick", staleness)
		}
		return nil
	})
	missed := time.Since(committed)
	execOn(t, holder, `SELECT pg_advisory_unlock(1)`)
	testbed.Must(t, query.Wait())
	if ticks != 0 || min(byFunction, byView) < missed {
		t.Errorf("a query that began before a tick of %v ago sees %d ticks, and a staleness of %v and %v", missed, ticks, byFunction, byView)
	}
}

func TestTableThatIsNewerThanTheSnapshotIsNotCalledFresh(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	reader := s.library.Connect()
	execOn(t, reader, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT`)
	s.hr.Exec(`CREATE TABLE room (id int PRIMARY KEY); INSERT INTO room VALUES (1)`)
	s.converge()
	var rooms int
	var staleness time.Duration
	testbed.Must(t, reader.QueryRow(testbed.Context(t), `SELECT count(*), satchel.staleness('room') FROM room`).Scan(&rooms, &staleness))
	if rooms != 0 || staleness < 24*time.Hour {
		t.Errorf("the old snapshot shows %d rooms, with a staleness of %v", rooms, staleness)
	}
}

func TestWaitOutlastsALockOnThePositions(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	holder := s.library.Connect()
	execOn(t, holder, `BEGIN; SELECT FROM satchel_private.stream FOR UPDATE`)
	wait := s.library.Node.Command(testbed.Context(t), "wait", "--timeout", "80s")
	testbed.Must(t, wait.Start())
	// The command takes turns with the node's regular writes.
	for range 4 {
		s.library.Await(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
			AND query LIKE '%jsonb_to_recordset%' AND xact_start > `+pg.Literal(s.library.Text(`SELECT now()`)), "1")
	}
	execOn(t, holder, `COMMIT`)
	testbed.Must(t, wait.Wait())
}

func TestFiguresIgnoreWritesThatTheReplicaDoesNotTake(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{})
	library.Node.Database("finance")
	c.Map(testbed.Rule("public.tick", "hr", "library"), testbed.Rule("public.bulk", "hr", "finance"))
	c.Start()
	c.Sync()
	commit := commitTimed(hr, library, "", func() {})
	load := hr.StartWrites(`INSERT INTO bulk VALUES (1) ON CONFLICT (id) DO UPDATE SET filler = random()`)
	awaitFresh(t, library)
	expectFigures(t, hr, library, commit, 0)
	load.Stop()
}

func TestStalenessForEveryRoleAndTable(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{})
	library.Exec(`CREATE ROLE clerk LOGIN; CREATE SCHEMA local CREATE TABLE own (id int); GRANT USAGE ON SCHEMA local TO clerk; CREATE TABLE tick (id int PRIMARY KEY)`)
	library.Node.Start()
	clerk := library.As("clerk")
	clerk.Await(`SELECT satchel.staleness('tick') > '10 years'`, "t")
	clerk.Await(`SELECT origin, staleness > '10 years' FROM satchel.streams`, "hr|t")
	if f := figuresInStatus(library.Node); f.staleness < status.NeverCurrent.Seconds() {
		t.Errorf("before the first copy, status gives %+v", f)
	}

	c.Start()
	c.Sync()
	clerk.Await(`SELECT satchel.staleness('tick') < '3 s', staleness < '3 s' FROM satchel.streams`, "t|t")
	clerk.Expect(`SELECT satchel.staleness('local.own')`, "00:00:00")
	hr.As("clerk").Expect(`SELECT satchel.staleness('tick')`, "00:00:00")
	hr.As("clerk").Expect(`SELECT count(*) FROM satchel.streams`, "0")
}

func TestStalenessOfATableThatIsNotCopiedYet(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{})
	hr.Exec(`INSERT INTO bulk VALUES (1)`)
	library.Exec(`CREATE TABLE bulk (id int PRIMARY KEY, filler text)`)
	c.Map(testbed.Rule("public.tick", "hr", "library"))
	c.Start()
	c.Sync()
	// The stream is current, but the origin does not send this table yet.
	library.Node.Map(testbed.Rule("public.*", "hr", "library"))
	library.Await(`SELECT satchel.staleness('bulk') > '10 years', satchel.staleness('tick') < '3 s'`, "t|t")
	hr.Node.Map(testbed.Rule("public.*", "hr", "library"))
	library.Await(`SELECT satchel.staleness('bulk') < '3 s', count(*) FROM bulk`, "t|1")
}

func TestStalenessGrowsWithinASnapshot(t *testing.T) {
	t.Parallel()
	c, _, library := tickPair(t, testbed.Options{})
	c.Start()
	c.Sync()
	awaitFresh(t, library)
	library.Exec(`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SELECT count(*) FROM tick; SELECT pg_sleep(3);
		DO $$ BEGIN ASSERT satchel.staleness('tick') >= '3 s', satchel.staleness('tick')::text; END $$;
		COMMIT`)
}

func TestFiguresOfALargeTransaction(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{Faults: true})
	c.Start()
	c.Sync()
	// 4 MB that does not compress takes the link four seconds.
	const filler = `(SELECT string_agg(md5(id || '.' || n), '') FROM generate_series(1, 20) n)`
	const large = `INSERT INTO bulk SELECT id, ` + filler + ` FROM generate_series(1, 13500) id`
	c.Link(hr.Node, library.Node).Limit(1e6)
	expectFigures(t, hr, library, commitTimed(hr, library, large, func() {}), 3*time.Second)

	witness := startWitness(t, hr, library)
	c.Link(hr.Node, library.Node).Limit(100 << 10)
	hr.Exec(`UPDATE bulk SET filler = reverse(filler) WHERE id <= 5000`)
	witness.awaitLag(2 * time.Second)
	c.Link(hr.Node, library.Node).Limit(0)
	c.Sync()
	awaitFresh(t, library)
}

func TestStalenessNeverUnderstates(t *testing.T) {
	t.Parallel()
	type sites struct {
		*testbed.Cluster
		t           *testing.T
		hr, library testbed.Site
	}
	for name, fault := range map[string]func(sites) (mend func()){
		"cut link":    func(s sites) func() { s.Isolate(s.hr.Node); return s.Heal },
		"silent link": func(s sites) func() { s.Blackhole(s.hr.Node); return s.Heal },
		"slow link": func(s sites) func() {
			link := s.Link(s.hr.Node, s.library.Node)
			link.Delay(5 * time.Second)
			return func() { link.Delay(0) }
		},
		"dead origin node":     func(s sites) func() { s.hr.Node.Kill(); return s.hr.Node.Start },
		"dead replica node":    func(s sites) func() { s.library.Node.Kill(); return s.library.Node.Start },
		"frozen origin node":   func(s sites) func() { s.hr.Node.Freeze(); return s.hr.Node.Thaw },
		"frozen replica node":  func(s sites) func() { s.library.Node.Freeze(); return s.library.Node.Thaw },
		"locked replica table": func(s sites) func() { return inOpenTransaction(s.t, s.library.DB, `LOCK tick IN SHARE MODE`) },
		"blocked stream": func(s sites) func() {
			s.library.Exec(`ALTER TABLE tick ADD CONSTRAINT never CHECK (id < 0) NOT VALID`)
			return func() { s.library.Exec(`ALTER TABLE tick DROP CONSTRAINT never`) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, hr, library := tickPair(t, testbed.Options{Faults: true})
			c.Start()
			c.Sync()
			witness := startWitness(t, hr, library)
			mend := fault(sites{c, t, hr, library})
			witness.awaitLag(4 * time.Second)
			// Every node that can answer must own up to it as well.
			for _, node := range c.Nodes {
				if node.Running() && !strings.HasPrefix(name, "frozen") {
					if f := figuresInStatus(node); f.staleness < 4 {
						t.Errorf("%s reports %+v", node.Name, f)
					}
				}
			}
			mend()
			awaitFresh(t, library)
		})
	}
}

func inOpenTransaction(t *testing.T, db *testbed.DB, sql string) (end func()) {
	t.Helper()
	conn := db.Connect()
	_, err := conn.Exec(testbed.Context(t), "BEGIN; "+sql)
	testbed.Must(t, err)
	return func() { testbed.Must(t, conn.Close(testbed.Context(t))) }
}

func TestFiguresAfterAnOutage(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{Faults: true})
	c.Start()
	c.Sync()
	c.Isolate(hr.Node)
	library.Await(`SELECT state FROM satchel.streams`, "offline")
	commit := commitTimed(hr, library, "", func() {
		library.Exec(`SELECT pg_sleep(3)`)
		c.Heal()
	})
	expectFigures(t, hr, library, commit, 3*time.Second)

	// The figures are the database's, not the process's.
	library.Node.Kill()
	library.Await(`SELECT state FROM satchel.streams`, "offline")
	library.Node.Start()
	expectFigures(t, hr, library, commit, 3*time.Second)
}

func TestHeartbeatsLeaveNoBloat(t *testing.T) {
	t.Parallel()
	c, hr, library := tickPair(t, testbed.Options{})
	c.Start()
	c.Sync()
	// An update that is heap-only needs no vacuum, and its page is pruned when it fills.
	const growth = `SELECT coalesce(sum(n_tup_ins + n_tup_upd - n_tup_hot_upd), 0) FROM pg_stat_user_tables WHERE schemaname LIKE 'satchel%'`
	const size = `SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'satchel%' AND relkind = 'r'`
	measure := func() []int64 { return []int64{hr.Int(growth), hr.Int(size), library.Int(growth), library.Int(size)} }
	testbed.Eventually(t, func() error {
		before := measure()
		for range 3 {
			awaitFresh(t, library)
		}
		if after := measure(); !slices.Equal(before, after) {
			return fmt.Errorf("row versions and bytes at the origin and the replica went from %v to %v", before, after)
		}
		return nil
	})
}
