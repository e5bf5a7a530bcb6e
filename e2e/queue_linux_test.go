package e2e

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// limitFiles makes a node's writes fail beyond a size in any file, as on a full
// disk, without the root that mounting a small file system would need. Its log is one of the files.
func limitFiles(t *testing.T, node *testbed.Node, size uint64) (lift func()) {
	var old unix.Rlimit
	pid := node.Process().PID()
	testbed.Must(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &old))
	testbed.Must(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: old.Max}, nil))
	return func() { testbed.Must(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &old, nil)) }
}

func TestFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(createNoise)
	s.Start()
	s.converge()
	untouched := s.library.Text(`SELECT xmin FROM person WHERE id = 99`)

	lift := limitFiles(t, s.hr.Node, 512<<10)
	addNoise(s.hr.DB, 2000)
	written := s.hr.Text(`SELECT pg_current_wal_lsn()`)
	s.hr.Exec(editPeople)
	s.hr.Node.AwaitStatus(func(report status.Report) error {
		return testbed.Mentions(fmt.Sprint(report), unix.EFBIG.Error())
	})
	s.hr.Expect(`SELECT confirmed_flush_lsn < '`+written+`' FROM pg_replication_slots`, "t")
	lift()
	s.converge()
	s.library.Expect(`SELECT xmin FROM person WHERE id = 99`, untouched)
}

func TestResyncDestroysNothingThatItCannotSave(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	tamper(s.library.DB, `INSERT INTO person SELECT n, md5(n::text) FROM generate_series(1001, 21000) n`)
	lift := limitFiles(t, s.library.Node, 100<<10)
	s.library.Node.Exits(1, "resync")
	s.library.Expect(`SELECT count(*) FROM person`, "20100")
	lift()
	s.library.Node.Exits(0, "resync")
	s.flows()
}
