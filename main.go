// Satchel replicates PostgreSQL tables between sites, each from its one primary,
// and gives applications cluster-wide locks in plain SQL.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"satchel/internal/admin/cli"
)

// Set by the linker: -X main.version=... -X main.commit=...
var version, commit = "dev", "unknown"

func main() {
	ctx, stop := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		fmt.Fprintln(os.Stderr, "satchel: second signal; stopping at once")
		os.Exit(cli.ExitFailure)
	}()
	os.Exit(cli.Run(ctx, cli.Build{Version: version, Commit: commit}, os.Args, os.Stdout, os.Stderr))
}
