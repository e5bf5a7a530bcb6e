package cli

import (
	"context"
	"io"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
	"satchel/internal/model/status"
)

func locksCommand() *cli.Command {
	return &cli.Command{
		Name:  "locks",
		Usage: "list the holders of locks and their waiters",
		Description: "A lock ends with its transaction, never by a timer. Use --break only if the holder's site cannot\n" +
			"answer: the next holder may then miss what that transaction committed.",
		Flags: []cli.Flag{
			configFlag(), jsonFlag(),
			&cli.StringFlag{Name: "break", Usage: "free the lock on `KEY`"},
		},
		Action: withNode(func(c *cli.Context, node control.Node) error {
			ctx, cancel := context.WithTimeout(c.Context, askTimeout)
			defer cancel()
			if c.IsSet("break") {
				if err := node.BreakLock(ctx, c.String("break")); err != nil {
					return err
				}
				if !c.Bool("json") { // with --json, the locks that are left follow
					say(c.App.Writer, "Broke the lock on %q.", c.String("break"))
					return nil
				}
			}
			locks, err := node.Locks(ctx)
			if err != nil {
				return err
			}
			if c.Bool("json") {
				for i := range locks {
					locks[i].Waiters = orEmpty(locks[i].Waiters)
				}
				return printJSON(c.App.Writer, orEmpty(locks))
			}
			printLocks(c.App.Writer, locks, time.Now())
			return nil
		}),
	}
}

func printLocks(w io.Writer, locks []status.Lock, now time.Time) {
	if len(locks) == 0 {
		say(w, "No locks are held.")
	}
	var rows [][]string
	add := func(key, state, token string, who status.Claimer) {
		rows = append(rows, []string{
			key, state, token, who.Node, who.Database,
			strconv.Itoa(int(who.PID)), strconv.FormatUint(who.XID, 10), span(now.Sub(who.Since)),
		})
	}
	for _, lock := range locks {
		add(lock.Key, "holds", strconv.FormatInt(lock.Token, 10), lock.Holder)
		for _, waiter := range lock.Waiters {
			add(lock.Key, "waits", "", waiter)
		}
	}
	printTable(w, "KEY\tSTATE\tTOKEN\tNODE\tDATABASE\tPID\tXID\tFOR", rows)
}
