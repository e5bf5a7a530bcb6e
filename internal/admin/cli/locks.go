package cli

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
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
				result, err := node.BreakLock(ctx, c.String("break"))
				if err != nil {
					return err
				}
				if !c.Bool("json") { // with --json, the locks that are left follow
					printBreak(c.App.Writer, c.String("break"), result)
					return nil
				}
			}
			locks, err := node.Locks(ctx)
			if err != nil {
				return err
			}
			return showLocks(c, locks)
		}),
	}
}

func printBreak(w io.Writer, key string, result status.Break) {
	if result.Home == "" {
		say(w, "Broke the lock on %q.", key)
	} else {
		say(w, "Broke the lock on %q away from its home, %s. The voters grant it now; to end a holder at a site that answers, run this again.", key, result.Home)
	}
	if len(result.Silent) > 0 {
		say(w, "There was no answer from %s. The next holder will not see what was committed there under this key, or still will be.", strings.Join(result.Silent, ", "))
	}
}

// showLocks fails after a list that is incomplete, unless that follows a break, which is for just such times.
func showLocks(c *cli.Context, locks status.Locks) (err error) {
	switch {
	case c.Bool("json"):
		for i := range locks.Held {
			locks.Held[i].Waiters = orEmpty(locks.Held[i].Waiters)
		}
		err = printJSON(c.App.Writer, orEmpty(locks.Held))
	case len(locks.Held) == 0 && len(locks.Unlisted) == 0:
		say(c.App.Writer, "No locks are held.")
	default:
		printLocks(c.App.Writer, locks.Held, time.Now())
	}
	if err == nil && len(locks.Unlisted) > 0 && !c.IsSet("break") {
		return errors.New(locks.Gaps())
	}
	return err
}

// printLocks has a column for homes only if a key has one.
func printLocks(w io.Writer, locks []status.Lock, now time.Time) {
	header := "KEY\tSTATE\tTOKEN\tNODE\tDATABASE\tPID\tXID\tFOR"
	hasHomes := slices.ContainsFunc(locks, func(lock status.Lock) bool { return lock.Home != "" })
	if hasHomes {
		header += "\tHOME"
	}
	var rows [][]string
	add := func(lock status.Lock, state, token string, who status.Claimer) {
		row := []string{
			lock.Key, state, token, who.Node, who.Database,
			strconv.Itoa(int(who.PID)), strconv.FormatUint(who.XID, 10), span(now.Sub(who.Since)),
		}
		if hasHomes {
			row = append(row, lock.Home)
		}
		rows = append(rows, row)
	}
	for _, lock := range locks {
		add(lock, "holds", strconv.FormatInt(lock.Token, 10), lock.Holder)
		for _, waiter := range lock.Waiters {
			add(lock, "waits", "", waiter)
		}
	}
	printTable(w, header, rows)
}

func homeRows(homes []status.Home) (rows [][]string) {
	for _, h := range homes {
		rows = append(rows, []string{h.Database, h.Node, string(h.State), strings.Join(h.Keys, ", ")})
	}
	return rows
}
