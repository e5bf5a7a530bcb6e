package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
	"satchel/internal/model/status"
)

func promoteCommand() *cli.Command {
	return &cli.Command{
		Name:      "promote",
		Usage:     "make this node's database the primary of tables",
		ArgsUsage: "[TABLE...]",
		Description: "First change `primary` in every file and reload; then run this beside the new primary.\n" +
			"Without tables it takes all that wait there. Writes pause for a moment, and nothing is lost.\n" +
			"If it is cut short, run it again.",
		Flags: []cli.Flag{
			configFlag(),
			&cli.BoolFlag{Name: "lost", Usage: "the old primary is gone; give up the commits that it has not sent"},
			&cli.BoolFlag{Name: "accept-differences", Usage: "go on although this database lacks grants, triggers or constraints of the old primary"},
			timeoutFlag(),
		},
		Action: withTimeout(withNode(promote)),
	}
}

func promote(c *cli.Context, node control.Node) error {
	request := control.PromoteRequest{Tables: c.Args().Slice(), Lost: c.Bool("lost"), AcceptDifferences: c.Bool("accept-differences")}
	watch, wipe := showProgress(c.App.ErrWriter)
	done, err := node.Promote(c.Context, request, watch)
	wipe()
	out := c.App.Writer
	printGaps(out, done.Gaps)
	for _, note := range done.Notes {
		say(out, "-- %s", oneLine(note))
	}
	printLoss(out, done)
	for _, m := range done.Moved {
		for _, table := range m.Tables {
			say(out, "%s: the primary is now %s, in place of %s", table, m.To, m.From)
		}
	}
	if err == nil && len(done.Moved) == 0 {
		say(out, "-- No table waits to be promoted here.")
		say(out, "-- If `satchel status` names one, its primary has dropped or renamed it; drop it at the replicas that still have it.")
	}
	return err
}

// printGaps writes a script, in which all else is a comment.
func printGaps(out io.Writer, gaps []status.Gap) {
	for _, gap := range gaps {
		say(out, "-- %s", oneLine(strings.TrimSpace(gap.Table+" lacks "+gap.Kind+" "+gap.Name+". "+gap.Note)))
		for _, statement := range gap.SQL {
			for line := range strings.Lines(statement) {
				printCode(out, strings.TrimRight(line, "\r\n"))
			}
		}
	}
}

// printCode keeps the tabs in a line of SQL.
func printCode(out io.Writer, line string) {
	parts := strings.Split(line, "\t")
	for i, part := range parts {
		parts[i] = clean(part)
	}
	fmt.Fprintln(out, strings.Join(parts, "\t"))
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func printLoss(out io.Writer, done status.Promotion) {
	for _, unasked := range done.Unasked {
		say(out, "-- %s could not be asked: %s", unasked.Database, oneLine(unasked.Error))
	}
	for _, stale := range done.Stale {
		age := time.Duration(stale.Seconds * float64(time.Second))
		if age >= status.NeverCurrent/2 {
			say(out, "-- It is not known how stale the copy from %s is.", stale.Origin)
		} else {
			say(out, "-- The copy from %s is %s stale: later commits there may be missing.", stale.Origin, span(age))
		}
	}
	if len(done.Stale) > 0 {
		say(out, "-- A lost primary's write grants, triggers, policies and sequences' steps and bounds cannot be compared; check those here yourself.")
	}
	for _, unset := range done.Unset {
		say(out, "-- Set this sequence yourself: %s", oneLine(unset))
	}
}
