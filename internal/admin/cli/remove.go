package cli

import (
	"github.com/urfave/cli/v2"

	"satchel/node"
)

func removeCommand() *cli.Command {
	return &cli.Command{
		Name:  "remove",
		Usage: "take Satchel out of this node's databases",
		Description: "Drops Satchel's schema, triggers, publication and slot from every database in the file. The tables\n" +
			"and their rows stay, and replicas become writable. Stop the node first.",
		Flags: []cli.Flag{configFlag()},
		Action: func(c *cli.Context) error {
			file, err := loadConfig(c)
			if err != nil {
				return err
			}
			return node.Remove(c.Context, file, c.App.Writer)
		},
	}
}
