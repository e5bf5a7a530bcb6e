package e2e

import (
	"testing"

	"golang.org/x/sys/unix"

	"satchel/internal/testbed"
)

func TestFullDiskAtTheReplicaIsNamed(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	s.hr.Exec(`CREATE TABLE padded (id int, pad char(1900))`)
	s.Start()
	s.converge()
	// A large transaction gets a new backend, which inherits the limit. A file of WAL still fits.
	var old unix.Rlimit
	postmaster := s.library.Server.PID()
	testbed.Must(t, unix.Prlimit(postmaster, unix.RLIMIT_FSIZE, nil, &old))
	testbed.Must(t, unix.Prlimit(postmaster, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 17 << 20, Max: old.Max}, nil))
	s.hr.Exec(`INSERT INTO padded SELECT n, '' FROM generate_series(1, 10000) n`)
	s.blocked("no room on its disk", "free space there")
	testbed.Must(t, unix.Prlimit(postmaster, unix.RLIMIT_FSIZE, &old, nil))
	s.converge()
}
