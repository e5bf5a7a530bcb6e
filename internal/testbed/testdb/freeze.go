package testdb

import "syscall"

// Freeze suspends all of the server's processes, as a stalled machine does, and returns what ends that.
func (s *Server) Freeze() (thaw func()) {
	s.t.Helper()
	admin := s.Open("postgres")
	defer admin.pool.Close()
	conn, err := admin.pool.Acquire(Context(s.t))
	Must(s.t, err)
	defer conn.Release()

	// The postmaster stops first, so that the list is complete and no process on it is replaced.
	postmaster := s.PID()
	Must(s.t, syscall.Kill(postmaster, syscall.SIGSTOP))
	var pids []int
	err = conn.QueryRow(Context(s.t), `SELECT array_agg(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()`).Scan(&pids)
	signalAll := func(signal syscall.Signal) {
		for _, pid := range append(pids, postmaster) {
			_ = syscall.Kill(pid, signal) // a backend may have ended
		}
	}
	if err != nil {
		signalAll(syscall.SIGCONT)
		s.t.Fatal(err)
	}
	signalAll(syscall.SIGSTOP)
	return func() { signalAll(syscall.SIGCONT) }
}
