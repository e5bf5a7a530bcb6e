package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
	"satchel/internal/model/status"
)

func describeRepair(r status.Repair) string {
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
