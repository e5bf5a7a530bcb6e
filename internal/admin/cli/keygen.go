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
		Usage: "print a new cluster secret",
		Description: "Every node of a cluster holds the same secret, in a file that others cannot read:\n" +
			"  (umask 077; satchel keygen > cluster.secret)",
		Action: func(c *cli.Context) error {
			_, err := fmt.Fprintln(c.App.Writer, config.NewSecret())
			return err
		},
	}
}
