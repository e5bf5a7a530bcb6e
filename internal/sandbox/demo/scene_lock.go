package demo

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
)

const createSeats = `
	CREATE TABLE seat (campus text DEFAULT current_database(), course text, number int,
		PRIMARY KEY (campus, course, number)) PARTITION BY LIST (campus);
	CREATE TABLE seat_hr PARTITION OF seat FOR VALUES IN ('hr');
	CREATE TABLE seat_finance PARTITION OF seat FOR VALUES IN ('finance');
	CREATE TABLE seat_library PARTITION OF seat FOR VALUES IN ('library')`

var lockScene = scene{
	title:  "Three campuses sell the last seats of one course",
	schema: map[string]string{"hr": createSeats, "finance": createSeats, "library": createSeats},
	play:   playLock,
}

// seatRules make every campus an origin. They come into force only in this scene,
// as `satchel wait` in earlier ones would wait for a campus that is offline.
var seatRules = placement.Map{
	{Match: []string{"public.seat_hr"}, Primary: "hr", Replicas: []string{"finance", "library"}},
	{Match: []string{"public.seat_finance"}, Primary: "finance", Replicas: []string{"hr", "library"}},
	{Match: []string{"public.seat_library"}, Primary: "library", Replicas: []string{"hr", "finance"}},
}

func shareSeats(ctx context.Context, c *campus) error {
	c.node.Config.Tables = slices.Concat(c.node.Config.Tables, seatRules)
	if err := c.node.Reload(); err != nil {
		return err
	}
	return until(ctx, func() error {
		origins, err := c.query(ctx, "SELECT count(*) FROM satchel.streams WHERE state = 'streaming'")
		if err == nil && origins != "2" {
			return fmt.Errorf("%s origins stream to %s, not 2", origins, c.database)
		}
		return err
	})
}

const (
	seatsLeft = 10
	// sellSeat takes the course and the number of seats.
	sellSeat = `INSERT INTO seat (course, number)
  SELECT '%[1]s', count(*) + 1 FROM seat WHERE course = '%[1]s' HAVING count(*) < %[2]d`
)

func playLock(ctx context.Context, s *stage) error {
	s.say("The map gains three rules: each campus writes its own partition of seat, and reads all three.")
	if err := s.each(ctx, shareSeats); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	s.say("%d seats are left. All three sell at once, until they see the course full:", seatsLeft)
	if err := s.sellOut(ctx, "algebra", false); err != nil {
		return err
	}
	if err := s.expect(ctx, s.hr, fmt.Sprintf("SELECT count(*) > %d AS oversold FROM seat WHERE course = 'algebra'", seatsLeft), "t"); err != nil {
		return err
	}
	s.say("None could see the sales that the others had in hand. Again, with one more line:")
	if err := s.sellOut(ctx, "botany", true); err != nil {
		return err
	}
	return s.expect(ctx, s.hr, "SELECT string_agg(number::text, ' ' ORDER BY number) FROM seat WHERE course = 'botany'", "1 2 3 4 5 6 7 8 9 10")
}

// sellOut has every campus start a sale at the same moment, round after round,
// until none of them sells.
func (s *stage) sellOut(ctx context.Context, course string, locked bool) error {
	sale := fmt.Sprintf(sellSeat, course, seatsLeft)
	if locked {
		sale = fmt.Sprintf("SELECT satchel.lock('course:%s');\n%s", course, sale)
	}
	s.answer("BEGIN;\n" + sale + ";\nCOMMIT;")
	total := int64(0)
	sold := map[*campus]int64{}
	for before := int64(-1); total > before; {
		before = total
		var mu sync.Mutex
		var counted sync.WaitGroup
		counted.Add(len(s.campuses))
		err := s.each(ctx, func(ctx context.Context, c *campus) error {
			ready := sync.OnceFunc(counted.Done)
			defer ready()
			seats, err := c.sell(ctx, sale, func() {
				// Without the lock, nothing keeps all three from counting before any commits.
				ready()
				if !locked {
					counted.Wait()
				}
			})
			mu.Lock()
			defer mu.Unlock()
			total += seats
			sold[c] += seats
			return err
		})
		if err == nil && !locked {
			err = s.sync(ctx) // even replicas that are current do not help
		}
		if err != nil {
			return err
		}
	}
	s.say("%s sold %d, %s %d and %s %d: %d in all.", s.hr.name, sold[s.hr], s.finance.name, sold[s.finance], s.library.name, sold[s.library], total)
	return s.sync(ctx)
}

func (c *campus) sell(ctx context.Context, sale string, beforeCommit func()) (seats int64, err error) {
	conn, err := pgx.Connect(ctx, c.url())
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, sale)
		seats = tag.RowsAffected()
		beforeCommit()
		return err
	})
	return seats, err
}
