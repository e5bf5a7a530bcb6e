package cli

import (
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
	"satchel/internal/model/status"
)

const tableArguments = "Each TABLE is schema.table, as the catalog stores it; without any, all replicas are meant."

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
func printComparisons(w io.Writer, comparisons []status.Comparison) (left int) {
	for _, c := range comparisons {
		where := fmt.Sprintf("%s (%s -> %s)", c.Table, c.Origin, c.Replica)
		if !c.Differs() && c.Repair == nil {
			say(w, "%s: equal, %s", where, count(c.Rows, "row"))
			continue
		}
		say(w, "%s: differs", where)
		for _, d := range c.Differences {
			say(w, "  %-7s  %s", d.Kind, d.Key)
		}
		if c.More {
			say(w, "  and rows that are not listed")
		}
		if c.Repair == nil {
			left++
		} else {
			say(w, "  repaired: %s", describeRepair(*c.Repair))
		}
	}
	return left
}
