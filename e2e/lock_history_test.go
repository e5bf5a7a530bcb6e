package e2e

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"satchel/internal/model/status"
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

func recordSale(ctx context.Context, conn *pgx.Conn, began time.Time) ([]porcupine.Operation, error) {
	var sale seatSale
	var locked, committing time.Duration
	called := time.Since(began)
	err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if err := tx.QueryRow(ctx, `SELECT satchel.lock('course', '5s')`).Scan(&sale.token); err != nil {
			return err
		}
		locked = time.Since(began)
		defer func() { committing = time.Since(began) }()
		return tx.QueryRow(ctx, takeSeat+` RETURNING n`).Scan(&sale.seat)
	})
	if testdb.SQLState(err) == "55P03" {
		return nil, nil
	}
	return []porcupine.Operation{
		{Input: sale, Call: int64(called), Return: int64(locked)},
		{Input: seatSale{sale.token, sale.seat, true}, Call: int64(committing), Return: int64(time.Since(began))},
	}, err
}

func TestLockHistoryIsLinearizableUnderLeaderKillsAndPartitions(t *testing.T) {
	s := startLockSites(t, testbed.Options{Faults: true})
	selling, stop := context.WithCancel(t.Context())
	defer stop()
	var clients errgroup.Group
	histories, began := make([][]porcupine.Operation, 6), time.Now()
	for i := range histories {
		conn := s.all()[i%3].Connect()
		clients.Go(func() error {
			for selling.Err() == nil {
				steps, err := recordSale(context.WithoutCancel(selling), conn, began)
				if err != nil {
					return err
				}
				histories[i] = append(histories[i], steps...)
			}
			return nil
		})
	}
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
		witness.Await(`SELECT count(*) >= `+witness.Text(`SELECT count(*) + 20 FROM seat`)+` FROM seat`, "t")
	}
	stop()
	testbed.Must(t, clients.Wait())
	if history := slices.Concat(histories...); len(history) < 100 || !porcupine.CheckOperations(seatModel, history) {
		t.Fatalf("the history of %d steps is too short, or not linearizable", len(history))
	}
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
