package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/testbed"
)

// fault does something to a site, and returns what ends it.
type fault struct {
	name   string
	inject func(s, peer *soakSite) (undo func())
}

// restores reports whether the fault takes its site back to a backup.
func (f fault) restores() bool { return f.name == "restore in place" || f.name == "cold snapshot" }

// machineFaults are what hardware and links do.
func (k *soak) machineFaults() []fault {
	c := k.cluster
	return []fault{
		{"node killed", func(s, _ *soakSite) func() { s.Node.Kill(); return s.Node.Start }},
		{"node frozen", func(s, _ *soakSite) func() { s.Node.Freeze(); return s.Node.Thaw }},
		{"server crashed", func(s, _ *soakSite) func() { s.Server.Crash(); return s.Server.Start }},
		{"server frozen", func(s, _ *soakSite) func() { return s.Server.Freeze() }},
		{"power cut", func(s, _ *soakSite) func() {
			s.Node.Kill()
			s.Server.Crash()
			return func() { s.Node.Start(); s.Server.Start() }
		}},
		{"site cut off", func(s, _ *soakSite) func() { c.Isolate(s.Node); return c.Heal }},
		{"site silent", func(s, _ *soakSite) func() { c.Blackhole(s.Node); return c.Heal }},
		{"link cut", func(s, peer *soakSite) func() {
			link := c.Link(s.Node, peer.Node)
			link.Cut()
			return link.Heal
		}},
	}
}

// operatorFaults are what people do.
func (k *soak) operatorFaults() []fault {
	return []fault{
		{"restore in place", k.restoreInPlace},
		{"cold snapshot", k.coldSnapshot},
		{"clone", k.clone},
		{"map edit", k.editMap},
		{"migration", k.migrate},
		{"failover", k.failOver},
	}
}

// disturb injects faults at one or two sites, holds them, and undoes them. The first may be an operator's.
// The ledger may move meanwhile.
func (k *soak) disturb(left time.Duration) {
	var undo []func()
	finishMove := func() {}
	order := k.random.Perm(len(k.sites))
	byOperator := k.random.IntN(5) < 2
	for i := range 1 + k.random.IntN(2) {
		faults := k.machineFaults()
		if i == 0 && byOperator {
			faults = k.operatorFaults()
		}
		f, s := faults[k.random.IntN(len(faults))], k.sites[order[i]]
		if i == 0 {
			if to := k.successor(f, s, left); to != nil {
				finishMove = k.move(to)
			}
		}
		k.note(f.name, "at "+s.Name)
		undo = append(undo, f.inject(s, k.sites[order[i+1]]))
	}
	hold := k.between(100*time.Millisecond, 2*time.Second)
	if k.random.IntN(20) == 0 {
		hold = k.between(10*time.Second, 40*time.Second) // long enough for time-outs to fire
	}
	wake.After(k.t.Context(), min(hold, left))
	for _, f := range slices.Backward(undo) {
		f()
	}
	// A move ends within the pause, as far as it can, and so leaves the other faults their time.
	next := time.Now().Add(k.between(0, 3*time.Second))
	finishMove()
	wake.After(k.t.Context(), time.Until(next))
}

func (k *soak) note(fault, where string) {
	k.faults[fault]++
	k.remember(fault, where)
}

func (k *soak) remember(fault, where string) {
	k.recent = append(k.recent[max(0, len(k.recent)-20):], fmt.Sprintf("%s %s %s", time.Now().Format(time.StampMilli), fault, where))
}

func (k *soak) between(least, most time.Duration) time.Duration {
	return least + time.Duration(k.random.Int64N(int64(most-least)))
}

func (k *soak) restoreInPlace(s, _ *soakSite) func() {
	flags := [][]string{{"--if-exists"}, {"--if-exists", "--jobs=2"}}[k.random.IntN(2)]
	nodeStopped := k.random.IntN(2) == 0
	var restore func()
	witnessed := k.backUp(s, func() { restore = dumpForRestore(k.t, s.DB, flags...) })
	return func() {
		s.stopClients()
		if nodeStopped {
			s.Node.Stop()
		}
		witnessed(restore)
		k.cluster.Start()
		k.startClients(s)
		k.followRemedies(s)
		k.dropUndoneColumns(s)
	}
}

func (k *soak) coldSnapshot(s, _ *soakSite) func() {
	var snapshot testbed.Snapshot
	witnessed := k.backUp(s, func() { snapshot = s.Snapshot() })
	return func() {
		s.stopClients()
		witnessed(func() { s.Restore(snapshot) })
		snapshot.Remove(k.t)
		k.startClients(s)
		k.followRemedies(s)
		k.dropUndoneColumns(s)
	}
}

// clone starts a copy of a site beside it, and ruins the copy's rows.
func (k *soak) clone(s, _ *soakSite) func() {
	var clone testbed.Site
	if k.random.IntN(2) == 0 {
		clone = s.BaseBackup()
	} else {
		snapshot := s.Snapshot()
		clone = s.Clone(snapshot)
		snapshot.Remove(k.t)
	}
	// A copy that starts while nobody can reach the original is its replacement.
	for _, other := range k.sites {
		other.Node.AwaitMember(s.Name, status.Alive)
	}
	clone.Node.Start()
	clone.Exec(inSchema(`DELETE FROM @.steady; UPDATE @.total SET moves = -1`, s.Site))
	return func() {
		clone.Node.Kill()
		testbed.Must(k.t, clone.Server.Remove())
	}
}

func (k *soak) rules() (rules placement.Map) {
	for _, s := range k.sites {
		rule := testbed.Rule(s.Name+".*", s.Name)
		for _, other := range k.sites {
			if other != s {
				rule.Replicas = append(rule.Replicas, other.Name)
			}
		}
		switch remapped := s.Name + ".remapped"; s.remapped {
		case byName:
			rule.Match = append(rule.Match, remapped)
		case excluded:
			rule.Exclude = []string{remapped}
		}
		accounts := placement.Projection{From: s.Name + ".account", Columns: []string{"id", "balance / 7 AS share"}, Where: "balance % 3 > 0"}
		tokens := placement.Projection{From: s.Name + ".migrated", Columns: []string{"token", "token % 10 AS digit"}, Where: "token > 0"}
		rules = append(rules, rule,
			testbed.Projection("given_"+accounts.From, accounts, s.Name, rule.Replicas...),
			testbed.Projection("given_"+tokens.From, tokens, s.Name, rule.Replicas...))
		if s == k.ledger.primary {
			rules = append(rules, testbed.Rule(soakLedgerTables, s.Name, rule.Replicas...))
		}
	}
	return rules
}

// How the map treats a site's table "remapped".
type mapping int

const (
	byWildcard mapping = iota
	byName
	excluded
)

// editMap moves a table into or out of the map, at one site now and at the others later.
func (k *soak) editMap(s, _ *soakSite) func() {
	origin := k.sites[k.random.IntN(len(k.sites))]
	origin.remapped = (origin.remapped + 1 + mapping(k.random.IntN(2))) % 3
	s.Node.Map(k.rules()...)
	return func() {
		for _, other := range k.sites {
			if other != s {
				other.Node.Map(k.rules()...)
				wake.After(k.t.Context(), k.between(0, time.Second))
			}
		}
		k.followRemedies(nil)
	}
}

// soakMigrations can run in any order, also after a restore has undone some.
var soakMigrations = []string{
	`ALTER TABLE @.migrated ADD IF NOT EXISTS note text DEFAULT 'new'`,
	`ALTER TABLE @.migrated ADD IF NOT EXISTS luck float8 DEFAULT random()`,
	`ALTER TABLE @.migrated DROP IF EXISTS note, DROP IF EXISTS luck`,
	`ALTER TABLE @.migrated ALTER amount TYPE bigint USING amount + 1`,
	`ALTER TABLE @.migrated ALTER amount TYPE numeric USING amount + 1`,
	`ALTER TABLE @.migrated RENAME amount TO other; UPDATE @.migrated SET other = 0 WHERE token % 50 = 0; ALTER TABLE @.migrated RENAME other TO amount`,
	`CREATE INDEX IF NOT EXISTS by_amount ON @.migrated (amount)`,
	`DROP INDEX IF EXISTS @.by_amount`,
	`ALTER PUBLICATION satchel DROP TABLE @.migrated; UPDATE @.migrated SET amount = 1 WHERE token % 50 = 1; ALTER PUBLICATION satchel ADD TABLE @.migrated`,
}

// migrate runs two migrations, each perhaps past the event triggers.
func (k *soak) migrate(s, _ *soakSite) func() {
	run := func() {
		sql := inSchema(soakMigrations[k.random.IntN(len(soakMigrations))], s.Site)
		// The lock keeps a migration of several statements out of deadlocks with the writers.
		sql = inSchema(`LOCK @.migrated; `, s.Site) + sql
		if k.random.IntN(3) == 0 || strings.Contains(sql, "PUBLICATION") {
			unannounced(s.DB, sql)
		} else {
			s.Exec(sql)
		}
	}
	run()
	return run
}

// dropUndoneColumns is the runbook's last step after an origin's restore. A replica that had not heard
// of a DROP COLUMN by then keeps that column as its own.
func (k *soak) dropUndoneColumns(restored *soakSite) {
	columns := inSchema(`SELECT attname FROM pg_attribute WHERE attrelid = '@.migrated'::regclass AND attnum > 0 AND NOT attisdropped`, restored.Site)
	atOrigin := strings.Fields(restored.Text(columns))
	for _, s := range k.sites {
		for _, column := range strings.Fields(s.Text(columns)) {
			if !slices.Contains(atOrigin, column) {
				s.Exec(inSchema(`ALTER TABLE @.migrated DROP `+column, restored.Site))
				k.count("columns dropped by hand")
			}
		}
	}
}

// followRemedies brings all sites up to date, and runs `resync` where a stream asks for it.
// That is allowed only for a site that has just been restored, and for a table that was out
// of the map during an earlier restore.
func (k *soak) followRemedies(restored *soakSite) { k.followRemediesAt(k.sites, restored) }

func (k *soak) followRemediesAt(sites []*soakSite, restored *soakSite) {
	for _, s := range sites {
		testbed.Eventually(k.t, func() error {
			result := s.Node.Run("wait", "--timeout", "3s")
			if result.Code == 0 {
				return nil
			}
			report := s.Node.Status()
			for _, origin := range k.sites {
				stream := testbed.Stream(report, origin.Name, s.Name)
				mayHaveLost := origin == restored || origin.disturbances() > 0 && strings.Contains(stream.Cause, ".remapped")
				if mayHaveLost && strings.Contains(stream.Remedy, "resync --origin") && s.Node.Run("resync", "--origin", origin.Name).Code == 0 {
					k.count("resyncs")
				}
			}
			return fmt.Errorf("%s: %s", s.Name, result.Output())
		})
	}
}
