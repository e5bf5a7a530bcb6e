package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

// The soak's oracle: whenever staleness, `wait` or a lock says that a table holds a commit, it does.
// Each site commits numbered tokens to its witness tables, and the test notes when each commit returned.

// witnessTables are one that stays as it is, one that is migrated, and one that enters and leaves the map.
var witnessTables = []string{"steady", "migrated", "remapped"}

// journal is what one origin is known to have committed.
type journal struct {
	mu       sync.Mutex
	last     int64
	commits  []witnessed // in the order in which they returned
	restores []restoration
	// disturbed counts the times that the site's database was about to be restored.
	disturbed int
}

type witnessed struct {
	token    int64
	returned time.Time
	locked   bool
}

// restoration is a backup that is, or will be, restored.
type restoration struct {
	// begun is when the backup began. No commit that returned from then until ended can be relied on.
	begun time.Time
	// The tokens above lostAfter, up to lostThrough, were handed out after the backup and are certainly lost.
	lostAfter, lostThrough int64
	// ended is when the restore was done.
	ended time.Time
}

func (j *journal) nextToken() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.last++
	return j.last
}

func (j *journal) committed(token int64, locked bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.commits = append(j.commits, witnessed{token, time.Now(), locked})
}

// backUp runs a backup, and returns the function that runs its restore. The site's writers must be stopped for that.
func (j *journal) backUp(backup func()) (restore func(func())) {
	r := restoration{begun: time.Now()}
	backup()
	j.mu.Lock()
	defer j.mu.Unlock()
	r.lostAfter = j.last
	return func(restore func()) {
		j.mu.Lock()
		r.lostThrough = j.last
		j.commits = slices.DeleteFunc(j.commits, func(c witnessed) bool { return c.returned.After(r.begun) })
		j.disturbed++
		j.mu.Unlock()
		restore()
		j.mu.Lock()
		defer j.mu.Unlock()
		r.ended = time.Now()
		j.restores = append(j.restores, r)
	}
}

// disturb voids the claims that are being checked at the site, or about it.
func (j *journal) disturb() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.disturbed++
}

func (j *journal) disturbances() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.disturbed
}

// expectation is what a table must show if it holds all that its origin had committed at some moment.
type expectation struct {
	// present is the latest token, or 0. No token above lostAfter, up to lostThrough, may be there.
	present, lostAfter, lostThrough int64
}

// at returns what was committed before a moment. With lockedOnly, only commits under the lock count.
func (j *journal) at(moment time.Time, lockedOnly bool) (e expectation) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, c := range slices.Backward(j.commits) {
		if c.returned.Before(moment) && (c.locked || !lockedOnly) {
			e.present = c.token
			break
		}
	}
	for _, r := range j.restores {
		if r.ended.Before(moment) && !lockedOnly {
			e.lostAfter, e.lostThrough = r.lostAfter, r.lostThrough
		}
	}
	return e
}

// replicaTable is one witness table at one replica.
type replicaTable struct {
	origin *soakSite
	name   string
	// guard identifies the table's time as a replica, and disturbed the two sites' times between restores.
	guard     uint32
	disturbed int
}

const guardQuery = `SELECT coalesce(max(oid), 0) FROM pg_trigger WHERE tgrelid = to_regclass($1) AND tgname = 'satchel_guard'`

// witnessesAtReplicas names the site's witness tables, and the projection of one.
func (s *soakSite) witnessesAtReplicas() []string {
	names := []string{"given_" + s.Name + ".migrated"}
	for _, table := range witnessTables {
		names = append(names, s.Name+"."+table)
	}
	return names
}

// replicaTables lists the witness tables that are replicas at a site now.
func (k *soak) replicaTables(ctx context.Context, db pg.Querier, s *soakSite) (tables []replicaTable) {
	for _, origin := range k.sites {
		for _, name := range origin.witnessesAtReplicas() {
			t := replicaTable{origin: origin, name: name, disturbed: s.disturbances() + origin.disturbances()}
			if origin.Name != s.Name && db.QueryRow(ctx, guardQuery, t.name).Scan(&t.guard) == nil && t.guard != 0 {
				tables = append(tables, t)
			}
		}
	}
	return tables
}

// hold requires a table to meet what was claimed of it. The claim lapses if the table has left
// the map since, or a restore has begun.
func (k *soak) hold(ctx context.Context, db pg.Querier, s *soakSite, t replicaTable, claim string, want expectation) {
	var present, stale bool
	var guard uint32
	err := db.QueryRow(ctx, fmt.Sprintf(`
		SELECT EXISTS (SELECT FROM %[1]s WHERE token = $2), EXISTS (SELECT FROM %[1]s WHERE token > $3 AND token <= $4), (%[2]s)`, t.name, guardQuery),
		t.name, want.present, want.lostAfter, want.lostThrough).Scan(&present, &stale, &guard)
	if err != nil || want.present == 0 || guard != t.guard || s.disturbances()+t.origin.disturbances() != t.disturbed {
		return
	}
	k.count(claim)
	if !present {
		k.t.Errorf("%s: by %s, %s at %s has token %d, and it has not", time.Now().Format(time.StampMilli), claim, t.name, s.Name, want.present)
	}
	if stale {
		k.t.Errorf("%s: by %s, %s at %s is newer than a restore, and it has tokens that this undid", time.Now().Format(time.StampMilli), claim, t.name, s.Name)
	}
}

func insertToken(ctx context.Context, tx pgx.Tx, s *soakSite, token int64) error {
	for _, table := range witnessTables {
		if _, err := tx.Exec(ctx, fmt.Sprintf(`INSERT INTO %s.%s (token) VALUES ($1)`, s.Name, table), token); err != nil {
			return err
		}
	}
	return nil
}

// witness commits tokens without the lock.
func (k *soak) witness(ctx context.Context, s *soakSite) {
	for wake.After(ctx, 100*time.Millisecond) {
		token := s.nextToken()
		if pgx.BeginFunc(ctx, s.Pool(), func(tx pgx.Tx) error { return insertToken(ctx, tx, s, token) }) == nil {
			s.committed(token, false)
		}
	}
}

// sellTickets takes the next number across all sites. It may fail; it must never repeat one,
// and must see all that earlier holders committed.
func (k *soak) sellTickets(ctx context.Context, s *soakSite) {
	for wake.After(ctx, 50*time.Millisecond) {
		if !k.sellsNow(s) {
			continue
		}
		token := s.nextToken()
		err := pgx.BeginFunc(ctx, s.Pool(), func(tx pgx.Tx) error {
			tables := k.replicaTables(ctx, tx, s)
			if _, err := tx.Exec(ctx, `SELECT satchel.lock('ticket', '5s')`); err != nil {
				return err
			}
			granted := time.Now()
			for _, t := range tables {
				k.hold(ctx, tx, s, t, "a lock", t.origin.at(granted, true))
			}
			if _, err := tx.Exec(ctx, inSchema(`INSERT INTO @.ticket SELECT coalesce(max(n), 0) + 1 FROM `+soakTickets, s.Site)); err != nil {
				return err
			}
			return insertToken(ctx, tx, s, token)
		})
		if err == nil {
			s.committed(token, true)
		}
	}
}

// trustStaleness holds each table to its staleness.
func (k *soak) trustStaleness(ctx context.Context, s *soakSite) {
	for wake.After(ctx, 200*time.Millisecond) {
		for _, t := range k.replicaTables(ctx, s.Pool(), s) {
			asked := time.Now()
			var seconds float64
			if s.Pool().QueryRow(ctx, `SELECT extract(epoch FROM satchel.staleness($1::text::regclass))`, t.name).Scan(&seconds) == nil {
				k.hold(ctx, s.Pool(), s, t, "staleness", t.origin.at(asked.Add(-time.Duration(seconds*float64(time.Second))), false))
			}
		}
	}
}

// trustWait holds every table to each `satchel wait` that succeeds.
func (k *soak) trustWait(ctx context.Context, s *soakSite) {
	for wake.After(ctx, time.Second) {
		tables := k.replicaTables(ctx, s.Pool(), s)
		holdLedger := k.watchLedger(s)
		asked := time.Now()
		if result, err := s.Node.Node.Run(ctx, "wait", "--timeout", "3s"); err != nil || result.Code != 0 {
			continue
		}
		for _, t := range tables {
			k.hold(ctx, s.Pool(), s, t, "wait", t.origin.at(asked, false))
		}
		holdLedger("wait", asked)
	}
}

// readProjection checks that a projection and its whole table are of one moment.
func (k *soak) readProjection(s, origin *soakSite) {
	agree, err := s.TryText(inSchema(soakProjected, origin.Site))
	if err != nil {
		return
	}
	k.count("projections")
	if agree != "t" {
		k.t.Errorf("%s: at %s, the projection of %s.account differs from that table", time.Now().Format(time.StampMilli), s.Name, origin.Name)
	}
}

// read checks that a site shows only whole transactions of the others.
func (k *soak) read(ctx context.Context, s *soakSite) {
	for ctx.Err() == nil {
		for _, origin := range k.sites {
			start := time.Now()
			whole, err := s.TryText(inSchema(soakWhole, origin.Site))
			if err == nil && origin.Name != s.Name {
				k.count("whole transactions")
			}
			if err == nil && whole != "t" {
				k.t.Errorf("%s shows a state that %s never had", s.Name, origin.Name)
				return
			}
			if origin.Name != s.Name {
				k.readProjection(s, origin)
			}
			// The history grows; the readers' share of the machine must not.
			wake.After(ctx, readerPause+min(10*time.Since(start), time.Second))
		}
	}
}
