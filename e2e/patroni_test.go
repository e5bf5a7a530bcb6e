//go:build patroni

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// patroniConfig takes the member's name, its API's address, etcd's, the manual's settings, the server's port,
// its folder, its programs' folder, and the superuser's name and password.
const patroniConfig = `
scope: hr
name: %[1]s
restapi: {listen: "%[2]s", connect_address: "%[2]s"}
etcd3: {host: "%[3]s"}
bootstrap:
  dcs:
    ttl: 20
    loop_wait: 2
    retry_timeout: 5
%[4]s
postgresql:
  listen: "127.0.0.1:%[5]d"
  connect_address: "127.0.0.1:%[5]d"
  data_dir: "%[6]s/data"
  pgpass: "%[6]s/pgpass"
  bin_dir: "%[7]s"
  parameters: {unix_socket_directories: "%[6]s"}
  authentication:
    superuser: {username: "%[8]s", password: "%[9]s"}
    replication: {username: "%[8]s", password: "%[9]s"}
`

// patroni runs a site's server under Patroni.
type patroni struct {
	t       *testing.T
	site    testbed.Site
	file    string
	process *localpg.Process
}

func loopbackAddress(t *testing.T) string {
	port, err := testdb.Workspace(t).Port()
	testbed.Must(t, err)
	return "127.0.0.1:" + strconv.Itoa(port)
}

func startEtcd(t *testing.T) (address string) {
	address, peers := loopbackAddress(t), "http://"+loopbackAddress(t)
	etcd, err := localpg.StartProcess(testdb.Workspace(t).Command(context.Background(), "etcd", "--data-dir="+t.TempDir(),
		"--listen-client-urls=http://"+address, "--advertise-client-urls=http://"+address,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers), filepath.Join(t.TempDir(), "etcd.log"))
	testbed.Must(t, err)
	t.Cleanup(func() { testbed.Must(t, etcd.End(context.Background(), os.Kill)) })
	return address
}

// manualsPatroniSettings returns those in the manual, indented for patroniConfig.
func manualsPatroniSettings(t *testing.T) string {
	page, err := os.ReadFile("../docs/standbys.md")
	testbed.Must(t, err)
	block := regexp.MustCompile("(?s)## With Patroni.*?```yaml\n(.*?)\n```").FindSubmatch(page)
	if block == nil {
		t.Fatal("the manual has no settings for Patroni")
	}
	return "    " + strings.ReplaceAll(string(block[1]), "\n", "\n    ")
}

func newPatroni(t *testing.T, site testbed.Site, etcd string) *patroni {
	server := site.Server
	p := &patroni{t: t, site: site, file: filepath.Join(server.Dir, "patroni.yml")}
	config := fmt.Sprintf(patroniConfig, site.Node.Name, loopbackAddress(t), etcd, manualsPatroniSettings(t),
		server.Port, server.Dir, server.Binaries.Dir, localpg.Superuser, server.Password)
	testbed.Must(t, os.WriteFile(p.file, []byte(config), 0o644)) //nolint:gosec // the server may run as another user
	t.Cleanup(func() {
		p.cutPower()
		if t.Failed() {
			t.Log(localpg.Tail(p.file+".log", 40))
		}
	})
	return p
}

func (p *patroni) start() {
	var err error
	p.process, err = localpg.StartProcess(p.site.Server.Command(context.Background(), "patroni", p.file), p.file+".log")
	testbed.Must(p.t, err)
}

// cutPower ends Patroni and its server, which Patroni starts in a session of its own.
func (p *patroni) cutPower() {
	if !p.process.Running() {
		return
	}
	testbed.Must(p.t, p.process.Signal(os.Kill))
	pidFile, _ := os.ReadFile(filepath.Join(p.site.Server.DataDir(), "postmaster.pid")) // there is none while the server is stopped
	first, _, _ := strings.Cut(string(pidFile), "\n")
	if pid, err := strconv.Atoi(first); err == nil && pid > 0 {
		testbed.Must(p.t, syscall.Kill(pid, syscall.SIGQUIT))
	}
	testbed.Must(p.t, p.process.End(testbed.Context(p.t), os.Kill))
}

// control runs patronictl, whose exit code does not tell of every failure.
func (p *patroni) control(want string, args ...string) error {
	output, err := p.site.Server.Command(testbed.Context(p.t), "patronictl", append([]string{"-c", p.file}, args...)...).CombinedOutput()
	return errors.Join(err, testbed.Mentions(string(output), want))
}

func TestPatroni(t *testing.T) {
	s := newFailoverSites(t, nodeBesideEach)
	s.hr.Primary.InitPgbench()
	s.hr.Standby.Server.Stop()
	s.hr.Primary.Server.Stop()
	etcd := startEtcd(t)
	members := map[*testbed.Node]*patroni{}
	for _, site := range []testbed.Site{s.hr.Primary, s.hr.Standby} {
		members[site.Node] = newPatroni(t, site, etcd)
		members[site.Node].start()
		s.hr.Primary.Await(`SELECT pg_is_in_recovery()`, "f")
	}
	awaitSynchronous := func() {
		s.hr.Primary.Await(`SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'`, "1")
		testbed.Eventually(t, func() error { return members[s.hr.Primary.Node].control("Sync Standby", "list") })
		s.awaitStandby()
	}
	awaitPromotion := func(load *failoverLoad) {
		s.hr.Primary, s.hr.Standby = s.hr.Standby, s.hr.Primary
		s.hr.Primary.Await(`SELECT pg_is_in_recovery()`, "f")
		load.awaitReads(t)
		load.end()
		s.flows()
	}
	s.Start()
	s.converge(s.library)
	awaitSynchronous()

	t.Log("a switchover")
	load := s.startLoad()
	testbed.Eventually(t, func() error {
		return members[s.hr.Primary.Node].control("Successfully", "switchover", "--candidate", s.hr.Standby.Node.Name, "--force")
	})
	awaitPromotion(load)
	awaitSynchronous()

	t.Log("a power cut, and the member's return")
	load = s.startLoad()
	s.hr.Primary.Node.Kill()
	members[s.hr.Primary.Node].cutPower()
	awaitPromotion(load)
	members[s.hr.Standby.Node].start()
	s.Start()
	awaitSynchronous()
	s.hr.Standby.Await(`SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'`, "0")

	t.Log("a restart of the primary, through which Patroni leaves the slot alone")
	copies := copiesLoaded(s.library)
	testbed.Must(t, members[s.hr.Primary.Node].control("Success", "restart", "hr", s.hr.Primary.Node.Name, "--force"))
	awaitSynchronous()
	s.flows()
	if copiesLoaded(s.library) != copies {
		t.Error("the restart has cost a copy")
	}
	s.library.Node.Exits(0, "verify")
}
