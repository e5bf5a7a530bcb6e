package cli

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v2"

	"satchel/node"
)

func runCommand(build Build) *cli.Command {
	return &cli.Command{
		Name:  "run",
		Usage: "run the node in the foreground",
		Description: "Prepares this node's databases and replicates, logging to standard error. SIGHUP reloads the files.\n" +
			"SIGINT or SIGTERM stops the node cleanly; a second one stops it at once, which loses nothing.",
		Flags: []cli.Flag{
			configFlag(),
			&cli.BoolFlag{Name: "debug", Usage: "log more", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			// Never undone: a SIGHUP during shutdown must not kill the process.
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			file, err := loadConfig(c)
			if err != nil {
				return err
			}
			var options slog.HandlerOptions
			if c.Bool("debug") {
				options.Level = slog.LevelDebug
			}
			log := slog.New(slog.NewTextHandler(c.App.ErrWriter, &options))
			for _, warning := range file.Warnings {
				log.Warn("check the configuration", "warning", warning)
			}
			// Under systemd, `systemctl start` then returns only when commands work, or fails with the node.
			ready := func() {
				if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
					log.Warn("cannot tell systemd that the node is running", "error", err)
				}
			}
			return node.Run(c.Context, file, node.Options{Version: build.Version, Log: log, Hangups: reload, Ready: ready})
		},
	}
}
