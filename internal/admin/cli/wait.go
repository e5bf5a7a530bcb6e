package cli

import (
	"context"
	"time"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
)

func waitCommand() *cli.Command {
	return &cli.Command{
		Name:  "wait",
		Usage: "wait until this node's replicas are current",
		Description: "Returns once this node's replicas hold all that their primaries had committed at the call.\n" +
			"Exit 1 at the time-out, naming the streams that are behind.",
		Flags: []cli.Flag{
			configFlag(),
			timeoutFlag(),
		},
		Action: withTimeout(withNode(wait)),
	}
}

func timeoutFlag() cli.Flag {
	return &cli.StringFlag{Name: "timeout", Value: "60s", Usage: "give up after this `TIME`, such as 90s or 2h; 0 waits without limit"}
}

// withTimeout gives an action the deadline that timeoutFlag sets.
func withTimeout(action cli.ActionFunc) cli.ActionFunc {
	return func(c *cli.Context) error {
		timeout, err := time.ParseDuration(c.String("timeout"))
		if err != nil || timeout < 0 {
			return usagef(c, "--timeout %q is not a length of time; give a number and a unit, such as 90s or 2h", c.String("timeout"))
		}
		if timeout > 0 {
			var cancel context.CancelFunc
			c.Context, cancel = context.WithTimeout(c.Context, timeout)
			defer cancel()
		}
		return action(c)
	}
}

func wait(c *cli.Context, node control.Node) error {
	watch, wipe := showProgress(c.App.ErrWriter)
	defer wipe()
	return node.Wait(c.Context, watch)
}
