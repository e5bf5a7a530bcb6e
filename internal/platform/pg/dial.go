package pg

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// dialer returns the way to open a socket that the keywords ask for.
func (k keywords) dialer() (pgconn.DialFunc, error) {
	numbers := map[string]int{"keepalives": 1}
	for _, name := range []string{"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"} {
		if k[name] == "" {
			continue
		}
		number, err := strconv.ParseInt(k[name], 10, 32)
		if err != nil {
			return nil, badKeyword(name, "is not a whole number", "correct it, or take it out")
		}
		numbers[name] = max(0, int(number))
	}
	dialer := net.Dialer{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable:   numbers["keepalives"] != 0,
		Idle:     time.Duration(numbers["keepalives_idle"]) * time.Second,
		Interval: time.Duration(numbers["keepalives_interval"]) * time.Second,
		Count:    numbers["keepalives_count"],
	}}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if network == "unix" && k["requirepeer"] != "" {
			err = withDescriptor(conn, func(fd int) error { return requirePeer(fd, k["requirepeer"]) })
		} else if network != "unix" && numbers["tcp_user_timeout"] > 0 {
			err = withDescriptor(conn, func(fd int) error { return setUserTimeout(fd, numbers["tcp_user_timeout"]) })
		}
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	}, nil
}

func withDescriptor(conn net.Conn, use func(fd int) error) error {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(controlErr, err)
}

// requirePeer fails unless the other end of a Unix socket runs as the named user.
func requirePeer(fd int, name string) error {
	id, err := peerUser(fd)
	if err != nil {
		return fmt.Errorf("checking requirepeer: %w", err)
	}
	actual, err := user.LookupId(strconv.FormatUint(uint64(id), 10))
	if err != nil {
		return fmt.Errorf("checking requirepeer: %w", err)
	}
	if actual.Username != name {
		return fmt.Errorf("requirepeer names %q, and the server runs as %q", name, actual.Username)
	}
	return nil
}
