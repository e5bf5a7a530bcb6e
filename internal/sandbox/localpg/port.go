package localpg

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// The kernel gives outgoing connections ports above this range, so none of them
// takes a port while its server is down.
const firstPort, lastPort = 12000, 32000

// Port reserves a TCP and UDP port until the workspace closes. The port itself
// stays free to bind: it is even, and workspaces in all processes claim it by
// listening on the odd one above.
func (w *Workspace) Port() (int, error) {
	for range 1000 {
		port := firstPort + 2*rand.IntN((lastPort-firstPort)/2)
		claim, err := net.Listen("tcp", loopback(port+1))
		if err != nil {
			continue
		}
		if !free(port) {
			_ = claim.Close()
			continue
		}
		w.mu.Lock()
		w.ports = append(w.ports, claim)
		w.mu.Unlock()
		return port, nil
	}
	return 0, errors.New("found no free port on 127.0.0.1")
}

// free asks without listening: a listener that is closed again lives on for a
// moment in any child process that is being forked, and would make the real bind fail.
func free(port int) bool {
	conn, err := net.Dial("tcp", loopback(port))
	if err == nil {
		_ = conn.Close()
	}
	return err != nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
