package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"

	"satchel/internal/control"
)

const tableArguments = "Each TABLE is schema.table, as the catalog stores it; without any, all replicas are meant."

func waitCommand() *cli.Command {
	return &cli.Command{
		Name:  "wait",
		Usage: "wait until this node's replicas are current",
		Description: "Returns once this node's replicas hold all that their primaries had committed at the call.\n" +
			"Exit 1 at the time-out, naming the streams that are behind.",
		Flags: []cli.Flag{
			configFlag(),
			&cli.StringFlag{Name: "timeout", Value: "60s", Usage: "give up after this `TIME`, such as 90s or 2h; 0 waits without limit"},
		},
		Action: func(c *cli.Context) error {
			timeout, err := time.ParseDuration(c.String("timeout"))
			if err != nil || timeout < 0 {
				return usagef(c, "--timeout %q is not a length of time; give a number and a unit, such as 90s or 2h", c.String("timeout"))
			}
			if timeout > 0 {
				var cancel context.CancelFunc
				c.Context, cancel = context.WithTimeout(c.Context, timeout)
				defer cancel()
			}
			return withNode(wait)(c)
		},
	}
}

func wait(c *cli.Context, node control.Node) error {
	watch, wipe := showProgress(c.App.ErrWriter)
	defer wipe()
	return node.Wait(c.Context, watch)
}

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		Usage:     "compare this node's replicas with their primaries",
		ArgsUsage: "[TABLE...]",
		Description: "Compares both ends at one stream position, while writes go on, and names the keys that differ.\n" +
			tableArguments + "\nExit 1 if a difference is left.",
		Flags: []cli.Flag{
			configFlag(),
			&cli.BoolFlag{Name: "repair", Usage: "make the tables that differ equal, as resync does", DisableDefaultText: true},
		},
		Action: withNode(func(c *cli.Context, node control.Node) error {
			watch, wipe := showProgress(c.App.ErrWriter)
			comparisons, err := node.Verify(c.Context, control.VerifyRequest{Tables: c.Args().Slice(), Repair: c.Bool("repair")}, watch)
			wipe()
			left := printComparisons(c.App.Writer, comparisons)
			switch {
			case err != nil:
				return err
			case left > 0:
				return fmt.Errorf("differences are left in %s; `satchel verify --repair` makes replicas equal to their primary", count(left, "table"))
			case len(comparisons) == 0:
				say(c.App.Writer, "This node has no replica tables to compare.")
			}
			return nil
		}),
	}
}

// printComparisons returns how many tables still differ.
func printComparisons(w io.Writer, comparisons []control.Comparison) (left int) {
	for _, c := range comparisons {
		where := fmt.Sprintf("%s (%s -> %s)", c.Table, c.Origin, c.Replica)
		if len(c.Differences) == 0 && !c.More && c.Repair == nil {
			say(w, "%s: equal, %s", where, count(c.Rows, "row"))
			continue
		}
		say(w, "%s: differs", where)
		for _, d := range c.Differences {
			say(w, "  %-7s  %s", d.Kind, d.Key)
		}
		if c.More {
			say(w, "  and more")
		}
		if c.Repair == nil {
			left++
		} else {
			say(w, "  repaired: %s", describeRepair(*c.Repair))
		}
	}
	return left
}

func describeRepair(r control.Repair) string {
	text := fmt.Sprintf("%s removed, %s added", count(r.Removed, "row"), count(r.Added, "row"))
	if r.SavedTo != "" {
		text += "; what was removed is saved in " + r.SavedTo
	}
	return text
}

func resyncCommand() *cli.Command {
	return &cli.Command{
		Name:      "resync",
		Usage:     "make this node's replicas equal to their primaries",
		ArgsUsage: "[TABLE...]",
		Description: "Copies tables afresh while they are being read, and frees a stream that is blocked on differing rows.\n" +
			"Rows that only the replica has are DESTROYED, after being saved to a file: first make sure that\n" +
			"the map has primary and replica the right way round.\n" + tableArguments,
		Flags: []cli.Flag{
			configFlag(),
			&cli.StringFlag{Name: "origin", Usage: "only the tables whose primary is the database `DB`"},
		},
		Before: func(c *cli.Context) error {
			// A script's unset variable must not widen the command to every origin.
			if c.IsSet("origin") && c.String("origin") == "" {
				return usagef(c, "--origin needs a database's name")
			}
			return nil
		},
		Action: withNode(func(c *cli.Context, node control.Node) error {
			watch, wipe := showProgress(c.App.ErrWriter)
			repairs, err := node.Resync(c.Context, control.ResyncRequest{Origin: c.String("origin"), Tables: c.Args().Slice()}, watch)
			wipe()
			for _, r := range repairs {
				say(c.App.Writer, "%s (%s -> %s): %s", r.Table, r.Origin, r.Replica, describeRepair(r))
			}
			if err == nil && len(repairs) == 0 {
				say(c.App.Writer, "There was nothing to resync.")
			}
			return err
		}),
	}
}
