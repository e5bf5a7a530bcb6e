package capture

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// socketPair returns a detached socket and the server's end of it.
func socketPair(t *testing.T) (*socket, *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		err = unix.SetNonblock(fds[0], true)
	}
	if err != nil {
		t.Fatal(err)
	}
	s := &socket{detached: true, fd: fds[0], longestSilence: time.Millisecond, beforeWait: func() error { return nil }}
	server := os.NewFile(uintptr(fds[1]), "server")
	t.Cleanup(s.release)
	t.Cleanup(func() { _ = server.Close() })
	return s, server
}

func TestSilenceIsAFailureOnlyIfTheServerIsNotBusy(t *testing.T) {
	s, server := socketPair(t)
	silences := 0
	s.isServerBusy = func() bool {
		if s.isOverdue.Load() != (silences > 0) {
			t.Errorf("after %d silences, overdue is %t", silences, s.isOverdue.Load())
		}
		if silences++; silences == 3 {
			_, _ = server.WriteString("commit") // the read shows whether it arrived
		}
		return true
	}
	got := make([]byte, 16)
	if n, err := s.Read(got); err != nil || string(got[:n]) != "commit" || s.isOverdue.Load() {
		t.Errorf("from a busy server: %q, %v", got[:n], err)
	}
	s.isServerBusy = func() bool { return false }
	if _, err := s.Read(got); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("from a server that is gone: %v", err)
	}
}

func TestStatusesOutlastAServerThatDoesNotRead(t *testing.T) {
	s, server := socketPair(t)
	statuses := bytes.Repeat([]byte("status"), 1<<20)
	written := make(chan error)
	write := func() {
		_, err := s.Write(statuses)
		written <- err
	}
	go write()
	got := make([]byte, len(statuses))
	if _, err := io.ReadFull(server, got); err != nil || <-written != nil || !bytes.Equal(got, statuses) {
		t.Fatalf("the statuses did not arrive whole (%v)", err)
	}
	go write()
	if _, err := server.Read(got[:1]); err != nil {
		t.Fatal(err)
	}
	s.interrupt()
	if err := <-written; err == nil {
		t.Error("a write that was interrupted has succeeded")
	}
}
