// Package cli owns the command line: its commands and flags, what they print,
// and the exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// The exit codes.
const (
	ExitOK      = 0
	ExitFailure = 1 // or a finding
	ExitUsage   = 2
)

// Build identifies the binary.
type Build struct{ Version, Commit string }

// commands lists every command, in the order of the help. An action writes to
// c.App.Writer, and returns an error for exit 1 or usagef for exit 2. A command
// with no ArgsUsage takes no arguments.
func commands(build Build) []*cli.Command {
	return []*cli.Command{
		keygenCommand(),
		keyCommand(),
		initCommand(),
		checkCommand(),
		runCommand(build),
		reloadCommand(),
		statusCommand(),
		waitCommand(),
		verifyCommand(),
		resyncCommand(),
		promoteCommand(),
		deleteCommand(),
		locksCommand(),
		forgetCommand(),
		removeCommand(),
		planCommand(),
		demoCommand(),
		completionCommand(),
		manCommand(),
	}
}

// Run carries out a command line, whose first word is the program, and returns the exit code.
func Run(ctx context.Context, build Build, args []string, stdout, stderr io.Writer) int {
	app := &cli.App{
		Name:           "satchel",
		HelpName:       "satchel",
		Usage:          "replicate PostgreSQL tables between sites, with cluster-wide locks",
		UsageText:      "satchel COMMAND [-c FILE] [flags] [arguments]",
		Description:    "Start with `satchel init`, or watch `satchel demo`. Exit 0 is success, 1 a failure or a finding, 2 bad usage.",
		Version:        fmt.Sprintf("%s (commit %s)", build.Version, build.Commit),
		Commands:       commands(build),
		Writer:         stdout,
		ErrWriter:      stderr,
		Action:         noCommand,
		OnUsageError:   badFlag,
		ExitErrHandler: func(*cli.Context, error) {}, // or the library would end the process
	}
	for _, command := range app.Commands {
		command.HideHelpCommand = true // or "help" could not be a node's name
		command.OnUsageError = badFlag
		command.Action = checkingArguments(command, slices.Contains(args, "--"))
	}
	err := app.RunContext(ctx, args)
	if err == nil {
		return ExitOK
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(stderr, "satchel:", clean(strings.TrimSuffix(line, "\n")))
	}
	if coded, ok := errors.AsType[cli.ExitCoder](err); ok && fromCommandLine(coded) {
		return ExitUsage
	}
	return ExitFailure
}

// fromCommandLine tells a usage error, ours or the library's, from a child
// process's failure, which has an exit code too.
func fromCommandLine(err cli.ExitCoder) bool {
	_, isProcess := err.(interface{ Pid() int })
	return !isProcess && err.ExitCode() >= ExitUsage
}

// usagef is the error for a command line that makes no sense.
func usagef(c *cli.Context, format string, args ...any) error {
	return cli.Exit(fmt.Sprintf(format, args...)+"; see `"+c.Command.HelpName+" --help`", ExitUsage)
}

func badFlag(c *cli.Context, err error, inCommand bool) error {
	if !inCommand {
		return usagef(c, "%v; flags go after the command's name", err)
	}
	return usagef(c, "%v", err)
}

func noCommand(c *cli.Context) error {
	if c.Args().Present() {
		return usagef(c, "unknown command %q", firstWord(c.Args().First()))
	}
	c.App.Writer = c.App.ErrWriter
	if err := cli.ShowAppHelp(c); err != nil {
		return err
	}
	return cli.Exit("no command given", ExitUsage)
}

// checkingArguments refuses what the flag parser would silently take for an
// argument. After "--", arguments may start with a dash.
func checkingArguments(command *cli.Command, dashesAllowed bool) cli.ActionFunc {
	action := command.Action
	return func(c *cli.Context) error {
		for _, arg := range c.Args().Slice() {
			if command.ArgsUsage == "" {
				return usagef(c, "%s takes no arguments, but was given %q", command.Name, firstWord(arg))
			}
			if len(arg) > 1 && arg[0] == '-' && !dashesAllowed {
				return usagef(c, "%q comes after an argument; put flags right after the command's name", firstWord(arg))
			}
		}
		return action(c)
	}
}

// firstWord is enough of a misplaced argument to find it by. The rest may be a
// connection string with a password.
func firstWord(arg string) string {
	if i := strings.IndexAny(arg, "=: "); i >= 0 {
		return arg[:i+1] + "..."
	}
	return arg
}
