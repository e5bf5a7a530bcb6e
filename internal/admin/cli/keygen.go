package cli

import (
	_ "embed"
	"fmt"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/config"
)

func keygenCommand() *cli.Command {
	return &cli.Command{
		Name:  "keygen",
		Usage: "print a new secret, for a cluster or a guest",
		Description: "Every member of a cluster holds the same secret, and a guest one of its own, in a file that others cannot read:\n" +
			"  (umask 077; satchel keygen > cluster.secret)",
		Action: func(c *cli.Context) error {
			_, err := fmt.Fprintln(c.App.Writer, config.NewSecret())
			return err
		},
	}
}
