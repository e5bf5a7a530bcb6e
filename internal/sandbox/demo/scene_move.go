package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

var moveScene = scene{
	title:  "A table moves to another primary while it is being written",
	schema: map[string]string{"hr": `CREATE TABLE payslip (id serial PRIMARY KEY, number int NOT NULL, written_in text NOT NULL)`},
	rules:  placement.Map{{Match: []string{payslipTable}, Primary: "hr", Replicas: []string{"finance", "library"}}},
	play:   playMove,
}

const (
	payslipTable = "public.payslip"
	// insertPayslip takes the payslip's number.
	insertPayslip = "INSERT INTO payslip (number, written_in) VALUES (%d, current_database())"
)

var movedPayslipRule = placement.Rule{Match: []string{payslipTable}, Primary: "finance", Replicas: []string{"hr", "library"}}

func playMove(ctx context.Context, s *stage) error {
	s.say("A program writes payslips 1, 2, 3 and so on. At error 25006 it tries the other of hr and finance.")
	writing, stop := context.WithCancel(ctx)
	defer stop()
	var written map[*campus]int
	failure := make(chan error, 1)
	go func() {
		var err error
		written, err = s.writePayslips(ctx, writing.Done())
		failure <- err
	}()
	err := movePayslips(ctx, s)
	stop()
	if err := errors.Join(err, <-failure); err != nil {
		return err
	}
	return checkPayslips(ctx, s, written[s.hr], written[s.finance])
}

// writePayslips returns how many commits each campus has confirmed. It finishes the write that is under way at the stop.
func (s *stage) writePayslips(ctx context.Context, stop <-chan struct{}) (map[*campus]int, error) {
	written := map[*campus]int{}
	at, other := s.hr, s.finance
	for number := 1; wake.After(ctx, 10*time.Millisecond); {
		_, err := at.query(ctx, fmt.Sprintf(insertPayslip, number))
		switch {
		case err == nil:
			written[at]++
			number++
		case pg.Code(err) == pgerrcode.ReadOnlySQLTransaction:
			at, other = other, at
		default:
			return nil, err
		}
		select {
		case <-stop:
			return written, nil
		default:
		}
	}
	return nil, ctx.Err()
}

func movePayslips(ctx context.Context, s *stage) error {
	if err := awaitPayslips(ctx, s.hr); err != nil {
		return err
	}
	s.say("One rule is edited in all three files, and the nodes reload:")
	s.sayRule(movedPayslipRule)
	if err := s.each(ctx, editPayslipRule); err != nil {
		return err
	}
	if err := showWaitingMove(ctx, s); err != nil {
		return err
	}
	if err := s.command(ctx, s.finance, "promote"); err != nil {
		return err
	}
	return awaitPayslips(ctx, s.finance)
}

// awaitPayslips returns once a campus has taken some of the writes.
func awaitPayslips(ctx context.Context, c *campus) error {
	return until(ctx, func() error {
		isWritten, err := c.query(ctx, "SELECT count(*) >= 5 FROM payslip WHERE written_in = current_database()")
		if err == nil && isWritten != "t" {
			return fmt.Errorf("%s takes no payslips", c.database)
		}
		return err
	})
}

func editPayslipRule(_ context.Context, c *campus) error {
	rules := c.node.Config.Tables
	i := slices.IndexFunc(rules, func(rule placement.Rule) bool { return slices.Contains(rule.Match, payslipTable) })
	rules[i] = movedPayslipRule
	return c.node.Reload()
}

func showWaitingMove(ctx context.Context, s *stage) error {
	return until(ctx, func() error {
		report, err := s.finance.node.Status(ctx)
		if err != nil {
			return err
		}
		for _, problem := range report.Problems {
			if strings.Contains(problem, payslipTable) && strings.Contains(problem, "satchel promote") {
				s.say("Nothing has moved yet. The status at %s says:", s.finance.name)
				s.answer(problem)
				return nil
			}
		}
		return fmt.Errorf("the move is not shown as waiting: %q", report.Problems)
	})
}

func checkPayslips(ctx context.Context, s *stage, inHR, inFinance int) error {
	total := inHR + inFinance
	s.say("The program stops. It saw %d commits in hr, and then %d in finance.", inHR, inFinance)
	if err := s.sync(ctx); err != nil {
		return err
	}
	s.say("None is lost or repeated, and the keys go on without a gap:")
	const summary = "SELECT written_in, count(DISTINCT number), min(id), max(id) FROM payslip GROUP BY 1 ORDER BY 3"
	want := fmt.Sprintf("hr | %d | 1 | %d\nfinance | %d | %d | %d", inHR, inHR, inFinance, inHR+1, total)
	if err := s.expect(ctx, s.library, summary, want); err != nil {
		return err
	}
	next := fmt.Sprintf(insertPayslip, total+1)
	s.say("The old primary is a replica now.")
	if err := s.refused(ctx, s.hr, next, pgerrcode.ReadOnlySQLTransaction, "finance"); err != nil {
		return err
	}
	if err := s.expect(ctx, s.finance, next+" RETURNING id", fmt.Sprint(total+1)); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	return s.expect(ctx, s.hr, "SELECT count(*) FROM payslip", fmt.Sprint(total+1))
}
