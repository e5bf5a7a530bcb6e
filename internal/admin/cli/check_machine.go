package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"satchel/internal/admin/control"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
)

// checkMachine checks data_dir and the ports, unless this very node is what holds them.
func (k *checker) checkMachine(ctx context.Context) {
	where := k.file.Where("data_dir")
	if err := writable(k.file.DataDir); err != nil {
		k.problem(fmt.Sprintf("%s: data_dir: %v; create the folder and give it to the node's user, or choose another", where, err))
		k.ports(ctx)
		return
	}
	asking, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	report, err := control.Dial(k.file.DataDir).Status(asking, false)
	switch {
	case errors.Is(err, control.ErrNotRunning):
		k.ports(ctx)
	case err != nil:
		k.problem(fmt.Sprintf("%s: data_dir: %v", where, err))
	case report.Node != k.file.Name:
		k.problem(fmt.Sprintf("%s: data_dir %s is in use by the running node %q; give each node a data_dir of its own", where, k.file.DataDir, report.Node))
		k.ports(ctx)
	default:
		say(k.out, "ok: the node is running")
		if k.file.IsGuest() {
			k.warnOfOfflineStreams(report.Streams)
		} else {
			k.warnOfUnknownNames(report.Members)
			k.checkGuestDatabases(report.Members)
		}
		k.missingObjects(report.Streams)
		k.noteFences(report)
	}
}

// noteFences keeps what only the cluster knows: a former primary or a clone has all the right settings.
func (k *checker) noteFences(report status.Report) {
	for _, node := range report.Fenced {
		k.warn(node.Error)
	}
	k.formerPrimaries = map[string]string{}
	for _, d := range report.Databases {
		if d.Node == k.file.Name && d.State == status.FencedDatabase {
			k.formerPrimaries[d.Name] = d.Error
		}
	}
}

// missingObjects reports the extensions and collations that this node's replicas wait for. Only their origins know what the tables need.
func (k *checker) missingObjects(streams []status.Stream) {
	for _, s := range streams {
		if _, isHere := k.file.Databases[s.Replica]; isHere && len(s.Missing) > 0 {
			k.problem(fmt.Sprintf("%s: database %s: %s; %s", k.file.Where("databases", s.Replica), s.Replica, s.Cause, s.Remedy))
		}
	}
}

// writable reports why this user could not make or write a folder.
func writable(folder string) error {
	info, err := os.Stat(folder)
	switch {
	case errors.Is(err, fs.ErrNotExist) && folder != filepath.Dir(folder):
		return writable(filepath.Dir(folder))
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is not a folder", folder)
	}
	if err := unix.Access(folder, unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("cannot write in %s: %w", folder, err)
	}
	return nil
}

// ports opens all that the node would, together, since two settings may collide.
func (k *checker) ports(ctx context.Context) {
	refused := func(setting, address string, err error) {
		k.problem(k.file.Where(setting) + ": " + peer.ListenError(setting, address, err).Error())
	}
	var opener net.ListenConfig
	if tcp, err := opener.Listen(ctx, "tcp", k.file.Listen); err != nil {
		refused("listen", k.file.Listen, err)
	} else {
		defer tcp.Close()
		if err := k.tryUDP(ctx, tcp.Addr().String()); err != nil {
			refused("listen", k.file.Listen, err)
		}
	}
	if k.file.Dashboard == "" {
		return
	}
	if page, err := opener.Listen(ctx, "tcp", k.file.Dashboard); err != nil {
		refused("dashboard", k.file.Dashboard, err)
	} else {
		defer page.Close()
	}
}

// tryUDP opens gossip's port, which a guest does without.
func (k *checker) tryUDP(ctx context.Context, address string) error {
	if k.file.IsGuest() {
		return nil
	}
	var opener net.ListenConfig
	udp, err := opener.ListenPacket(ctx, "udp", address)
	if err != nil {
		return err
	}
	return udp.Close()
}

// warnOfOfflineStreams is all that a guest can tell of the names and keys in its file.
func (k *checker) warnOfOfflineStreams(streams []status.Stream) {
	for _, s := range streams {
		if s.State == status.Offline {
			k.warn(fmt.Sprintf("%s: database %s: %s", k.file.Where("databases", s.Replica), s.Replica, s.Error))
		}
	}
}

// checkGuestDatabases reports those that a running member has too.
func (k *checker) checkGuestDatabases(members []status.Member) {
	for i, guest := range k.file.Guests {
		for _, member := range members {
			for _, name := range member.Databases {
				if member.State == status.Alive && slices.Contains(guest.Databases, name) {
					k.problem(fmt.Sprintf("%s: node %q has a database %q, so guest %q is not sent it; rename one, or stop that node for good",
						k.file.Where("guests", fmt.Sprint(i), "databases"), member.Name, name, guest.Name))
				}
			}
		}
	}
}

// warnOfUnknownNames warns of the names in the file that the running cluster does not know.
func (k *checker) warnOfUnknownNames(members []status.Member) {
	nodes := map[string]bool{}
	databases := map[string]bool{}
	for _, member := range members {
		nodes[member.Name] = true
		for _, name := range member.Databases {
			databases[name] = true
		}
	}
	for _, name := range k.file.GuestDatabases() {
		databases[name] = true
	}
	for _, voter := range k.file.Voters {
		if !nodes[voter] {
			k.warn(fmt.Sprintf("%s: unknown voter %q: no node of that name has joined; start it, or correct the name", k.file.Where("voters"), voter))
		}
	}
	checkDatabase := func(where, name string) {
		if _, local := k.file.Databases[name]; !local && !databases[name] {
			databases[name] = true // once is enough
			k.warn(fmt.Sprintf("%s: unknown database %q: no known node hosts it; start its node, or correct the name", where, name))
		}
	}
	for i, rule := range k.file.Tables {
		for _, name := range append(slices.Clone(rule.Replicas), rule.Primary) {
			checkDatabase(k.file.WhereRule(i), name)
		}
	}
	for i, rule := range k.file.Locks {
		checkDatabase(k.file.Where("locks", fmt.Sprint(i), "home"), rule.Home)
	}
}
