package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/config"
)

func keyCommand() *cli.Command {
	return &cli.Command{
		Name:  "key",
		Usage: "print the public key of this node's secret",
		Description: "A member's key goes into guest_of in a guest's file, and a guest's into its [[guests]] entry at the\n" +
			"members. A key is no secret. The node need not run, and the file may still lack the other's key.",
		Flags: []cli.Flag{
			configFlag(),
			&cli.BoolFlag{Name: "all", Usage: "print a key for each line of the secret file, and not only for the one in use", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			path, err := configPath(c)
			if err != nil {
				return err
			}
			keys, err := config.LoadKeys(path)
			if err != nil {
				return err
			}
			if !c.Bool("all") {
				keys = keys[:1]
			}
			for _, key := range keys {
				if _, err := fmt.Fprintln(c.App.Writer, key); err != nil {
					return err
				}
			}
			return nil
		},
	}
}
