package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"satchel/internal/testbed"
)

// readAllTheTime has several sessions run a query over and over, each for another length of time,
// which is its parameter. They stop with the test, which fails if a query has.
func readAllTheTime(t *testing.T, db *testbed.DB, sql string) {
	ctx, cancel := context.WithCancel(context.Background())
	var reading sync.WaitGroup
	for _, seconds := range []float64{0.31, 0.37, 0.43, 0.47, 0.53, 0.59} {
		conn := db.Connect()
		reading.Go(func() {
			for ctx.Err() == nil {
				if _, err := conn.Exec(context.Background(), sql, seconds); err != nil {
					t.Errorf("a reader failed: %v", err)
					return
				}
			}
		})
	}
	t.Cleanup(func() {
		cancel()
		reading.Wait()
	})
}

func TestReadersDoNotStarveASchemaChange(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE room AS SELECT 1 AS number`)
	s.Start()
	s.converge()
	readAllTheTime(t, s.library.DB, `SELECT pg_sleep($1) FROM room, person WHERE id = 1`)
	s.library.Await(`SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'`, "6")

	s.hr.Exec(`ALTER TABLE person ADD phone text`)
	s.converge()

	t.Log("the readers lock the two tables in the other order")
	s.hr.Exec(`ALTER TABLE person ADD office int; ALTER TABLE room ADD floor int`)
	s.converge()
}

func TestLongWaitForALockLosesADeadlock(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE room AS SELECT 1 AS number`)
	s.Start()
	s.converge()
	beginReport := func() *pgx.Conn {
		report := s.library.Connect()
		execOn(t, report, `BEGIN; SELECT FROM room`)
		return report
	}
	report := beginReport()
	s.hr.Exec(`ALTER TABLE person ADD office int; ALTER TABLE room ADD floor int`)
	// Each report that relieves the last makes the stream wait longer: in the end, for ten seconds.
	for range 3 {
		s.blocked("In the way", fmt.Sprintf("pid %d ", report.PgConn().PID()))
		relief := beginReport()
		execOn(t, report, `COMMIT`)
		report = relief
	}
	s.library.Await(`SELECT count(*) FROM pg_locks WHERE NOT granted AND clock_timestamp() - waitstart > '300 ms'`, "1")
	execOn(t, report, `SELECT FROM person; COMMIT`)
	s.converge()
}
