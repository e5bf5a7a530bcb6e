package cli

import (
	"context"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
)

func reloadCommand() *cli.Command {
	return &cli.Command{
		Name:  "reload",
		Usage: "have the running node take up its edited files",
		Description: "The node reads its file, those that it includes, and its secret file, and takes up all or nothing.\n" +
			"Exit 1, with the file and the line, if it refuses them; it then goes on with the last ones.\n" +
			"A database that is down, or whose tables are in use, follows later, and is named in a warning.",
		Flags: []cli.Flag{configFlag()},
		Action: func(c *cli.Context) error {
			node, _, err := findNode(c) // the node tells of the file's mistakes itself
			if err != nil {
				return err
			}
			return reload(c, node)
		},
	}
}

func reload(c *cli.Context, node control.Node) error {
	ctx, cancel := context.WithTimeout(c.Context, askTimeout)
	defer cancel()
	done, err := node.Reload(ctx)
	if err != nil {
		return err
	}
	for _, warning := range done.Warnings {
		say(c.App.Writer, "warning: %s", warning)
	}
	say(c.App.Writer, "Reloaded %s.", done.File)
	return nil
}
