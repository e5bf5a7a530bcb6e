package capture

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"
)

// socket is a connection that can leave Go's poller during a burst. The server
// writes each row by itself, and waking the poller for each one costs both
// processes more than decoding does. Until detach it is an ordinary connection.
type socket struct {
	net.Conn
	detached bool
	fd       int
	// polled is the same socket, registered with the poller; nil during a burst.
	polled *os.File
	// burst is set by the reader when it expects more data at once.
	burst bool
	// beforeWait is called when a Read may have to wait for long.
	beforeWait func() error
	// A Read fails after so long a silence, unless isServerBusy says that the server is still working for this connection.
	longestSilence time.Duration
	isServerBusy   func() bool
	// isOverdue is set while a Read has outlasted that silence.
	isOverdue atomic.Bool
}

// burstPause lets messages gather during a burst. A Unix socket holds about a millisecond's worth.
const burstPause = 400 * time.Microsecond

// dialSocket wraps each connection that dial makes in a socket, and stores the latest in *last.
func dialSocket(dial pgconn.DialFunc, last **socket) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		*last = &socket{Conn: conn}
		return *last, nil
	}
}

func duplicate(fd uintptr) (int, error) { return unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }

// detach takes the file descriptor over from the net.Conn. It must be called before more than one
// goroutine uses the socket.
func (s *socket) detach() error {
	conn, ok := s.Conn.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { s.fd, err = duplicate(fd) })
	if controlErr != nil || err != nil {
		return errors.Join(controlErr, err)
	}
	s.detached = true
	return s.Close()
}

func (s *socket) Read(p []byte) (int, error) {
	if !s.detached {
		return s.Conn.Read(p)
	}
	for pauses := 0; s.burst && pauses < 2; pauses++ {
		s.leavePoller()
		_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(burstPause.Nanoseconds()))) // Go's timers are too coarse
		n, err := unix.Read(s.fd, p)
		if n > 0 {
			return n, nil
		}
		if err == nil {
			return 0, io.EOF
		}
	}
	if err := s.beforeWait(); err != nil {
		return 0, err
	}
	if s.polled == nil {
		fd, err := duplicate(uintptr(s.fd))
		if err != nil {
			return 0, err
		}
		s.polled = os.NewFile(uintptr(fd), "replication")
	}
	for {
		if err := s.polled.SetReadDeadline(time.Now().Add(s.longestSilence)); err != nil {
			return 0, err
		}
		n, err := s.polled.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !s.isServerBusy() {
			s.isOverdue.Store(false)
			return n, err
		}
		s.isOverdue.Store(true)
	}
}

func (s *socket) leavePoller() {
	if s.polled != nil {
		_ = s.polled.Close() // the socket stays open
		s.polled = nil
	}
}

// Write waits while the server is too busy to read.
func (s *socket) Write(p []byte) (written int, _ error) {
	if !s.detached {
		return s.Conn.Write(p)
	}
	for written < len(p) {
		n, err := unix.Write(s.fd, p[written:])
		if errors.Is(err, unix.EAGAIN) {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLOUT}}, -1)
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return written, err
		}
		written += max(n, 0)
	}
	return written, nil
}

// interrupt ends a Read and a Write, from any goroutine.
func (s *socket) interrupt() { _ = unix.Shutdown(s.fd, unix.SHUT_RDWR) } // fails if it has ended already

// release frees a detached socket that is out of use.
func (s *socket) release() {
	s.leavePoller()
	_ = unix.Close(s.fd) // nothing is left to lose
}
