//go:build netns

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
	"satchel/internal/testbed/netns"
)

// natSites are a hub and two campuses that can only dial out, and have the same private address. All three
// vote, and each gives a table to the other two.
type natSites struct {
	*testbed.Cluster
	t                  *testing.T
	internet           *netns.Internet
	hubHost            *netns.Host
	northNAT, southNAT netns.Gateway
	hub, north, south  testbed.Site
}

func newNATSites(t *testing.T) *natSites {
	t.Parallel()
	s := &natSites{t: t, internet: netns.New(t)}
	s.hubHost, s.northNAT, s.southNAT = s.internet.Host(), s.internet.NAT(), s.internet.NAT()
	s.Cluster = testbed.New(t, testbed.Options{})
	s.hub = s.On(s.hubHost).Site("hub")
	s.north = s.On(s.northNAT.Inside).Site("north")
	s.south = s.On(s.southNAT.Inside).Site("south")
	s.hub.Node.Config.Join = nil
	s.north.Node.Config.Join = []string{s.hub.Node.Address()}
	s.south.Node.Config.Join = []string{s.hub.Node.Address()}
	for _, site := range s.all() {
		site.Exec(`CREATE TABLE ticket_hub (n int PRIMARY KEY); CREATE TABLE ticket_north (n int PRIMARY KEY); CREATE TABLE ticket_south (n int PRIMARY KEY)`)
	}
	s.Voters("hub", "north", "south")
	s.mapWith()
	return s
}

func (s *natSites) all() []testbed.Site { return []testbed.Site{s.hub, s.north, s.south} }

func (s *natSites) mapWith(more ...placement.Rule) {
	s.Map(append(more,
		testbed.Rule("public.ticket_hub", "hub", "north", "south"),
		testbed.Rule("public.ticket_north", "north", "hub", "south"),
		testbed.Rule("public.ticket_south", "south", "hub", "north"),
	)...)
}

const allTickets = `(TABLE ticket_hub UNION ALL TABLE ticket_north UNION ALL TABLE ticket_south) tickets`

// takeTickets has each site take the next number under a lock. A number would repeat if a holder lacked an earlier one's write.
func (s *natSites) takeTickets(sites ...testbed.Site) {
	s.t.Helper()
	for _, site := range sites {
		site.Exec(`SELECT satchel.lock('ticket', '80s'); INSERT INTO ticket_` + site.Node.Name + ` SELECT coalesce(max(n), 0) + 1 FROM ` + allTickets)
		site.Expect(`SELECT count(*) = max(n) FROM `+allTickets, "t")
	}
}

func (s *natSites) requireEqual() {
	s.t.Helper()
	s.Sync()
	s.hub.Equal(s.north.DB, "public.ticket_*")
	s.hub.Equal(s.south.DB, "public.ticket_*")
}

func (s *natSites) requireNoFlap(of ...testbed.Site) {
	s.t.Helper()
	for _, at := range of {
		for _, other := range of {
			for line := range strings.Lines(at.Node.Log()) {
				if strings.Contains(line, "peer is down") && strings.Contains(line, other.Node.Name) {
					s.t.Fatalf("%s has logged: %s", at.Node.Name, line)
				}
			}
		}
	}
}

func awaitLink(from, to testbed.Site, link status.Link, via string) {
	from.Node.AwaitStatus(func(report status.Report) error {
		for _, m := range report.Members {
			if m.Name == to.Node.Name && m.Link == link && m.Via == via {
				return nil
			}
		}
		return fmt.Errorf("%s: want %s %s, got %+v", from.Node.Name, to.Node.Name, link, report.Members)
	})
}

func TestNetnsCampusesThatOnlyDialOut(t *testing.T) {
	s := newNATSites(t)
	hub, north, south := s.hub, s.north, s.south
	north.Node.Config.Join = append(north.Node.Config.Join, s.southNAT.IP+":7400") // which is closed for now
	web := s.On(s.internet.DMZ().Inside).Guest("web", testbed.MembersDial)
	north.Exec(`CREATE TABLE news (id int PRIMARY KEY); INSERT INTO news VALUES (1), (2)`)
	s.mapWith(testbed.Rule("public.news", "north", "hub", "south", "web"))
	s.Start()
	s.Sync()
	awaitLink(north, hub, status.Direct, "")
	awaitLink(hub, north, status.Reversed, "")
	awaitLink(hub, south, status.Reversed, "")
	awaitLink(north, south, status.Relayed, "hub")
	awaitLink(south, north, status.Relayed, "hub")

	t.Log("tables, commands and locks, for longer than it takes to declare a member dead")
	north.Node.Exits(0, "delete", "public.news", "id=1")
	pace := time.Tick(time.Second)
	for range 15 {
		s.takeTickets(s.all()...)
		<-pace
	}
	s.requireEqual()
	for _, replica := range []testbed.Site{hub, south, web} {
		replica.Expect(`TABLE news`, "2")
		replica.Node.Exits(0, "verify")
	}
	s.requireNoFlap(s.all()...)

	t.Log("a direct link appears, and is enough without the hub")
	s.southNAT.Forward(7400)
	awaitLink(north, south, status.Direct, "")
	awaitLink(south, north, status.Reversed, "")
	s.takeTickets(s.all()...)
	s.requireEqual()
	s.requireNoFlap(s.all()...)
	s.hubHost.Silence()
	north.Exec(`INSERT INTO news VALUES (3)`)
	s.takeTickets(north, south, north)
	south.AwaitEqual(north.DB, "public.news")
	web.AwaitEqual(north.DB, "public.news")
	north.Node.AwaitMember("hub", status.Dead)
	s.requireNoFlap(north, south)
	s.hubHost.Heal()
	s.takeTickets(hub)
	s.requireEqual()
}

func TestNetnsCutsResume(t *testing.T) {
	s := newNATSites(t)
	hub, north, south := s.hub, s.north, s.south
	north.Node.Config.SendLimit = "300kB/s"
	north.Exec(`CREATE TABLE noise (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, bytes bytea)`)
	addNoise(north.DB, 600)
	s.Start()
	s.Sync()
	s.takeTickets(s.all()...)

	t.Log("both NATs forget their connections")
	s.northNAT.Renumber()
	s.southNAT.Renumber()
	s.takeTickets(s.all()...)
	s.requireNoFlap(s.all()...)

	t.Log("resets on either side of the relay, in a copy and in the handshakes that follow")
	s.mapWith(testbed.Rule("public.noise", "north", "south"))
	for _, bytes := range []int{200_000, 2_000, 30_000} {
		for _, nat := range []netns.Gateway{s.southNAT, s.northNAT} {
			addNoise(north.DB, 20)
			nat.ResetAfter(bytes)
			nat.Heal()
		}
	}
	s.takeTickets(s.all()...)
	s.requireEqual()
	north.Equal(south.DB, "public.noise")

	t.Log("a campus falls silent, and comes back with another public address")
	s.southNAT.Silence()
	addNoise(north.DB, 20)
	s.takeTickets(hub, north)
	north.Node.AwaitMember("south", status.Dead)
	s.southNAT.Renumber()
	s.southNAT.Heal()
	awaitLink(north, south, status.Relayed, "hub")
	s.takeTickets(south, north, hub)
	s.requireEqual()
	north.Equal(south.DB, "public.noise")
}
