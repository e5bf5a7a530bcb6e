package pg

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestKeywordsSetTheSocketOptions(t *testing.T) {
	type option struct{ level, name, want int }
	address := listen(t, "tcp", "127.0.0.1:0")
	for keywords, options := range map[string][]option{
		"":             {{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1}},
		"keepalives=0": {{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0}},
		"keepalives_idle=31 keepalives_interval=7 keepalives_count=3 tcp_user_timeout=5000": {
			{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 31}, {unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 7},
			{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 3}, {unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 5000},
		},
	} {
		conn, err := dial(t, keywords, address)
		if err != nil {
			t.Fatal(err)
		}
		for _, o := range options {
			var got int
			err := withDescriptor(conn, func(fd int) (err error) {
				got, err = unix.GetsockoptInt(fd, o.level, o.name)
				return err
			})
			if err != nil || got != o.want {
				t.Errorf("%q: option %d is %d (%v), want %d", keywords, o.name, got, err, o.want)
			}
		}
		_ = conn.Close()
	}
}
