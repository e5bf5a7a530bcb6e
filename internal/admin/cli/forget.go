package cli

import (
	"context"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
)

func forgetCommand() *cli.Command {
	return &cli.Command{
		Name:      "forget",
		Usage:     "drop a node that is gone for good",
		ArgsUsage: "NODE",
		Description: "Drops the node's vote, its locks and its share of the queue. A live node is refused.\n" +
			"Take its name and its databases out of every file as well.\n" +
			"If a fenced node is running in its place, that one takes over, and the files stay as they are.",
		Flags: []cli.Flag{configFlag()},
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 {
				return usagef(c, "forget takes the name of one node")
			}
			return withNode(forget)(c)
		},
	}
}

func forget(c *cli.Context, node control.Node) error {
	ctx, cancel := context.WithTimeout(c.Context, askTimeout)
	defer cancel()
	if err := node.Forget(ctx, c.Args().First()); err != nil {
		return err
	}
	say(c.App.Writer, "Forgot node %s.", c.Args().First())
	return nil
}
