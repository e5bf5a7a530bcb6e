package e2e

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// seatSale is one locked transaction. It enters the history twice: while it takes
// the lock, and while it commits.
type seatSale struct {
	token, seat int64
	committing  bool
}

// seatModel is a mutex whose holders get growing tokens and consecutive seats. Its
// state is the latest step.
var seatModel = porcupine.Model{
	Init: func() any { return seatSale{committing: true} },
	Step: func(state, input, _ any) (bool, any) {
		last, step := state.(seatSale), input.(seatSale)
		if step.committing {
			return !last.committing && step.token == last.token, step
		}
		return last.committing && step.token > last.token && step.seat == last.seat+1, step
	},
}

// attempt is a sale as its client saw it. After an error the sale may have been committed or not.
type attempt struct {
	seatSale
	called, locked, ending, returned time.Duration
	err                              error
}

func attemptSale(ctx context.Context, db *testbed.DB, began time.Time) (a attempt) {
	a.called = time.Since(began)
	a.err = pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
		if err := tx.QueryRow(ctx, `SELECT satchel.lock('course', '5s')`).Scan(&a.token); err != nil {
			return err
		}
		a.locked = time.Since(began)
		defer func() { a.ending = time.Since(began) }()
		return tx.QueryRow(ctx, `INSERT INTO seat (n, token) SELECT coalesce(max(n), 0) + 1, $1 FROM seat RETURNING n`, a.token).Scan(&a.seat)
	})
	a.returned = time.Since(began)
	return a
}

// requireLinearizable has two clients at each site sell seats while faults runs. Only time-outs may fail a sale, and crashes if mayCrash is set.
func (s *lockSites) requireLinearizable(mayCrash bool, faults func()) {
	selling, stop := context.WithCancel(s.t.Context())
	defer stop()
	var clients sync.WaitGroup
	attempts, began := make([][]attempt, 6), time.Now()
	for i := range attempts {
		clients.Go(func() {
			for selling.Err() == nil {
				a := attemptSale(context.WithoutCancel(selling), s.all()[i%3].DB, began)
				attempts[i] = append(attempts[i], a)
				// Pauses let a key go back to its home's database.
				if a.err != nil || (mayCrash && i%3 != 0 && time.Since(began)/time.Second%2 == 0) {
					<-wake.Beat(time.Second)
				}
			}
		})
	}
	faults()
	stop()
	clients.Wait()
	s.Sync()
	var history []porcupine.Operation
	for _, a := range slices.Concat(attempts...) {
		if a.err != nil && testdb.SQLState(a.err) != "55P03" && !mayCrash {
			s.t.Fatal(a.err)
		}
		if a.err == nil || (a.token != 0 && s.a.Int(`SELECT count(*) FROM seat WHERE token = $1`, a.token) > 0) {
			history = append(history,
				porcupine.Operation{Input: a.seatSale, Call: int64(a.called), Return: int64(a.locked)},
				porcupine.Operation{Input: seatSale{a.token, a.seat, true}, Call: int64(a.ending), Return: int64(a.returned)})
		}
	}
	if len(history) < 100 || !porcupine.CheckOperations(seatModel, history) {
		s.t.Fatalf("the history of %d steps is too short, or not linearizable", len(history))
	}
}

// awaitSales waits until a site sees some more seats of a table.
func awaitSales(at testbed.Site, table string) {
	at.Await(`SELECT count(*) >= `+at.Text(`SELECT count(*) + 20 FROM `+table)+` FROM `+table, "t")
}

func TestLockHistoryIsLinearizableUnderLeaderKillsAndPartitions(t *testing.T) {
	s := startLockSites(t, testbed.Options{Faults: true})
	s.requireLinearizable(false, func() {
		for _, depose := range []func(*testbed.Node){(*testbed.Node).Kill, s.Isolate, s.Blackhole} {
			leader := s.leader()
			witness := s.all()[map[string]int{"a": 1, "b": 2, "c": 0}[leader.Name]]
			depose(leader.Node)
			witness.Node.AwaitStatus(func(r status.Report) error {
				if r.RaftLeader == "" || r.RaftLeader == leader.Name {
					return errors.New("there is no new leader")
				}
				return nil
			})
			s.Heal()
			s.Start()
			awaitSales(witness, "seat")
		}
	})
}

func TestLockHistoryIsLinearizableAsHomesFailAndChange(t *testing.T) {
	s := startLockSites(t, testbed.Options{Faults: true, ServerPerNode: true}, testbed.Home("a", "course"))
	crash := func(site testbed.Site) {
		site.Server.Crash()
		site.Server.Start()
	}
	cut := func(site testbed.Site, reason string) {
		s.Isolate(site.Node)
		s.lockTimesOut(s.c, "course:probe", reason)
	}
	s.requireLinearizable(true, func() {
		for _, fault := range []func(){
			func() { crash(s.a) },
			func() { s.a.Node.Kill() },
			func() { s.editHomes(testbed.Home("a", "course*")); s.AwaitHomes(); cut(s.a, "its home, a") },
			func() { s.editHomes(testbed.Home("b", "course*")); s.a.Node.Kill() },
			func() { s.editHomes(); crash(s.b) },
			func() { s.editHomes(testbed.Home("a", "course*")); s.leader().Node.Kill() },
		} {
			awaitSales(s.c, "seat_a")
			fault()
			s.Heal()
			s.Start()
			s.AwaitHomes()
			awaitSales(s.c, "seat_b")
		}
	})
}

func (s *lockSites) leader() (leader testbed.Site) {
	s.t.Helper()
	s.a.Node.AwaitStatus(func(r status.Report) error {
		for _, site := range s.all() {
			if leader = site; r.RaftLeader == site.Name {
				return nil
			}
		}
		return errors.New("there is no leader")
	})
	return leader
}
