package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/testbed"
)

var maskedSales = placement.Projection{From: "public.sale", Columns: []string{"id", "amount", "right(card, 4) AS card"}, Where: byRegion.where}

// audience is the replicas of one origin, each with a node of its own.
type audience struct {
	name     string
	replicas int
	// whole sends the table itself, which shows what replicas cost without a projection.
	whole bool
	// ownTables gives each replica a further table, which every transaction of a backlog writes.
	ownTables bool
	// staggered stops each replica at another position, and starts it when the last has caught up.
	staggered bool
}

type broadcast struct {
	audience
	b        *testing.B
	origin   testbed.Site
	sites    []testbed.Site
	sentinel int
}

func (a audience) start(b *testing.B) *broadcast {
	// On a shared server, the WAL sender would also read what the replicas write.
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned})
	s := &broadcast{audience: a, b: b, origin: c.Site("origin")}
	s.origin.Exec(createSales)
	var names []string
	var rules []placement.Rule
	for i := range a.replicas {
		name := fmt.Sprint("replica", i)
		names = append(names, name)
		s.sites = append(s.sites, c.Site(name))
		if a.ownTables {
			s.origin.Exec(`CREATE TABLE ` + name + ` (id serial PRIMARY KEY)`)
			rules = append(rules, testbed.Rule("public."+name, "origin", name))
		}
	}
	sales := testbed.Projection("public.sale", maskedSales, "origin", names...)
	if a.whole {
		sales = testbed.Rule("public.sale", "origin", names...)
	}
	c.Map(append(rules, sales, testbed.Rule("public.sentinel", "origin", names...))...)
	c.Start()
	for _, site := range s.sites {
		wait(b, site.Node)
	}
	return s
}

func (s *broadcast) mark() {
	s.sentinel++
	s.origin.Exec(`INSERT INTO sentinel VALUES ($1)`, s.sentinel)
}

func (s *broadcast) reach(sites ...testbed.Site) {
	for _, site := range sites {
		await(s.b, site.DB, 20*time.Millisecond, fmt.Sprintf(`SELECT EXISTS (SELECT FROM sentinel WHERE n = %d)`, s.sentinel))
	}
}

// cost is CPU time at the origin: that of its node, of the node's sessions, and of its WAL sender.
type cost struct{ node, sessions, sender time.Duration }

func (s *broadcast) costOf(work func()) cost {
	const ours = `datname = current_database() AND application_name LIKE 'satchel %'`
	node := s.origin.Node.Process().PID()
	before := map[int]time.Duration{}
	for _, pid := range append(backends(s.b, s.origin.DB, ours), node) {
		before[pid] = cpu(s.b, pid)
	}
	work()
	spentBy := func(pids ...int) (total time.Duration) {
		for _, pid := range pids {
			total += cpu(s.b, pid) - before[pid]
		}
		return total
	}
	return cost{
		node:     spentBy(node),
		sessions: spentBy(backends(s.b, s.origin.DB, ours+` AND backend_type <> 'walsender'`)...),
		sender:   spentBy(backends(s.b, s.origin.DB, ours+` AND backend_type = 'walsender'`)...),
	}
}

// backlog writes rows while the replicas are away, and has them catch up.
func (s *broadcast) backlog(rows int) {
	var own []string
	for _, site := range s.sites {
		if s.staggered {
			addSales(s.b, s.origin.DB, 1, 10)
			s.mark()
			s.reach(site)
		}
		site.Node.Stop()
		own = append(own, `INSERT INTO `+site.Name+` DEFAULT VALUES;`)
	}
	// Small transactions share chunks, so that nearly every chunk has rows of the further tables.
	for range rows / 1000 {
		addSales(s.b, s.origin.DB, 1, 1000)
		if s.ownTables {
			exec(s.b, s.origin.DB, strings.Join(own, ""))
		}
	}
	s.mark()
	awaitQueued(s.b, s.origin.DB)
	for _, site := range s.sites {
		site.Node.Start()
		if s.staggered {
			s.reach(site)
		}
	}
	s.reach(s.sites...)
}

// live waits for the disk at each commit. Otherwise the WAL sender would see the transactions in batches.
func (s *broadcast) live(transactions int) {
	tick := time.NewTicker(time.Second / 500)
	defer tick.Stop()
	for n := range transactions {
		<-tick.C
		s.origin.Exec(`UPDATE sale SET amount = amount + 1 WHERE id = $1`, n+1)
	}
	s.mark()
	s.reach(s.sites...)
}

// BenchmarkProjectionSharing counts what the origin spends on a projection with a computed column, capture included.
func BenchmarkProjectionSharing(b *testing.B) {
	rows, updates := 300_000 / *shrink, 2500 / *shrink
	for _, a := range []audience{
		{name: "one", replicas: 1},
		{name: "ten", replicas: 10},
		{name: "ten with own tables", replicas: 10, ownTables: true},
		{name: "ten staggered", replicas: 10, staggered: true},
		{name: "one whole", replicas: 1, whole: true},
		{name: "ten whole", replicas: 10, whole: true},
	} {
		b.Run(a.name, func(b *testing.B) {
			s := a.start(b)
			measure := func(name string, work func()) {
				var node, sessions, sender []time.Duration
				for range *rounds {
					spent := s.costOf(work)
					node = append(node, spent.node)
					sessions = append(sessions, spent.sessions)
					sender = append(sender, spent.sender)
				}
				say(a.name+", "+name, fmt.Sprintf("origin's node %.2f s, its sessions %.2f s, WAL sender %.2f s",
					median(node).Seconds(), median(sessions).Seconds(), median(sender).Seconds()))
			}
			measure(fmt.Sprintf("backlog of %d rows", rows), func() { s.backlog(rows) })
			if !a.ownTables && !a.staggered {
				measure(fmt.Sprintf("%d updates at 500/s", updates), func() { s.live(updates) })
			}
			for _, site := range s.sites {
				if a.whole {
					requireEqual(b, s.origin.DB, site.DB, "sale")
				} else {
					requireProjected(b, s.origin.DB, site.DB, maskedSales)
				}
			}
		})
	}
}
