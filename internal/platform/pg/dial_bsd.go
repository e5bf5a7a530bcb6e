//go:build darwin || freebsd

package pg

import "golang.org/x/sys/unix"

// setUserTimeout does nothing, as libpq does on these systems.
func setUserTimeout(_, _ int) error { return nil }

func peerUser(fd int) (uint32, error) {
	credentials, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return credentials.Uid, nil
}
