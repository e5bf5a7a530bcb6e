package cli

import (
	"os"

	"github.com/urfave/cli/v2"

	"satchel/internal/sandbox/demo"
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:  "demo",
		Usage: "watch three sites at work, on private PostgreSQL servers",
		Description: "Needs PostgreSQL's server binaries, version 15 or later; PGBIN names their folder if they are not found.\n" +
			"Everything lives in a temporary folder, and none of your own servers is touched.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "keep", Usage: "leave the sites up afterwards, until Ctrl-C", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			binary, err := os.Executable()
			if err != nil {
				return err
			}
			return demo.Run(c.Context, demo.Options{Binary: binary, Keep: c.Bool("keep"), Out: c.App.Writer})
		},
	}
}
