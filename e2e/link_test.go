package e2e

import (
	"fmt"
	"testing"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

func TestCopyResumes(t *testing.T) {
	t.Parallel()
	const slow = 100 << 10
	for name, interrupt := range map[string]func(twoSites){
		"cut link":        func(s twoSites) { s.Isolate(s.hr.Node); s.Heal() },
		"origin killed":   func(s twoSites) { s.Crash(s.hr.Node); s.Start() },
		"replica killed":  func(s twoSites) { s.library.Node.Kill(); s.Start() },
		"replica stopped": func(s twoSites) { s.library.Node.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTwoSites(t, testbed.Options{Faults: true})
			s.hr.Exec(createNoise)
			addNoise(s.hr.DB, 4000)
			link := s.Link(s.hr.Node, s.library.Node)
			link.Limit(slow)
			s.Start()
			var size int64
			s.library.Node.AwaitStatus(func(report status.Report) error {
				stream := testbed.Stream(report, "hr", "library")
				if stream.State != status.Copying || stream.Copy == nil || stream.Copy.Done == 0 || stream.Copy.Total < 4_000_000 {
					return fmt.Errorf("no progress in bytes is shown: %+v", stream)
				}
				size = stream.Copy.Total
				return nil
			})
			link.Limit(1 << 20)
			testbed.Eventually(t, func() error {
				if link.Bytes() < size/2 {
					return fmt.Errorf("only %d bytes have crossed", link.Bytes())
				}
				return nil
			})
			link.Limit(slow)
			crossed := link.Bytes()
			s.library.Node.AwaitStatus(func(report status.Report) error {
				// What a busy node has yet to read from its socket would cross again.
				if copying := testbed.Stream(report, "hr", "library").Copy; copying != nil && copying.Total == size && copying.Done < crossed {
					return fmt.Errorf("the replica has stored only %d bytes", copying.Done)
				}
				return nil
			})
			// A slow link holds no snapshot and no lock at the origin.
			s.hr.Await(`SELECT count(*) FROM pg_locks WHERE relation = 'noise'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = 'hr')`, "0")
			s.hr.Exec(editPeople)

			interrupt(s)
			link.Limit(0)
			s.converge()
			// Starting again would take 3/2 of the size.
			if link.Bytes() > size*5/4 {
				t.Errorf("%d bytes crossed the link for a copy of %d", link.Bytes(), size)
			}
		})
	}
}

// A stream that stalls moves from the queue's memory to its file and back. The
// keyless table would take a repeated transaction without complaint.
func TestStallsRepeatNothing(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE visit (n float8)`)
	s.Start()
	s.converge()
	load := s.hr.StartWrites(`INSERT INTO visit SELECT random() FROM generate_series(1, 20);`)
	for i := range 12 {
		node := s.Nodes[i%2]
		target := s.hr.Int(`SELECT count(*) + 1000 FROM visit`)
		node.Freeze()
		s.hr.Await(fmt.Sprintf(`SELECT count(*) > %d FROM visit`, target), "t")
		node.Thaw()
		s.library.Node.Wait()
	}
	load.Stop()
	s.converge()
}

func TestHalfOpenConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{Faults: true})
	s.Link(s.hr.Node, s.library.Node).Strand()
	s.hr.Exec(editPeople)
	// Thirty seconds to notice, and some to connect again.
	testbed.Within(t, 45*time.Second, func() error { return testdb.Diff(s.hr.DB, s.library.DB, everyTable) })
}

func TestPartitionHeals(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{Faults: true})
	s.Blackhole(s.library.Node)
	s.hr.Exec(editPeople)
	s.library.Node.AwaitStream("hr", "library", status.Offline)
	s.hr.Node.AwaitStream("hr", "library", status.Offline)
	s.hr.Node.AwaitMember("library", status.Dead)
	s.library.Node.AwaitMember("hr", status.Dead)
	awaitSlot(s.hr.DB)

	s.Isolate(s.library.Node) // no old connection survives a long partition
	s.Heal()
	s.converge()
	s.hr.Node.AwaitMember("library", status.Alive)
	s.library.Node.AwaitMember("hr", status.Alive)
}

func TestNodeChangesAddress(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{Faults: true})
	s.hr.Node.Kill()
	s.hr.Node.Move()
	s.hr.Node.Start()
	s.flows()

	// With no usable join left, the nodes find each other from memory.
	for _, node := range s.Nodes {
		node.Stop()
		node.Config.Join = nil
	}
	s.Start()
	s.flows()
}

func TestLargeTransactionResumes(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(twoSites){
		"cut link":      func(s twoSites) { s.Isolate(s.hr.Node); s.Heal() },
		"origin killed": func(s twoSites) { s.Crash(s.hr.Node); s.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const kilobytes, size = 6000, 6_300_000
			s := newTwoSites(t, testbed.Options{Faults: true})
			s.hr.Exec(createNoise)
			s.Start()
			s.converge()
			link := s.Link(s.hr.Node, s.library.Node)
			link.Limit(1 << 20)
			addNoise(s.hr.DB, kilobytes)
			testbed.Eventually(t, func() error {
				if link.Bytes() < size*2/3 {
					return fmt.Errorf("only %d bytes have crossed", link.Bytes())
				}
				return nil
			})
			link.Limit(100 << 10)
			interrupt(s)
			link.Limit(0)
			s.converge()
			if link.Bytes() > size*4/3 {
				t.Errorf("%d bytes crossed the link for a transaction of %d", link.Bytes(), size)
			}
		})
	}
}
