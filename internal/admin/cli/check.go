package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/config"
	"satchel/internal/admin/preflight"
	"satchel/internal/platform/pg"
	"satchel/node"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "validate the file and each database's settings",
		Description: "Checks the file, the secret, data_dir, the ports and every database, and names each remedy.\n" +
			"It tries each projection's SQL on its table's rows, and changes nothing.\n" +
			"Run it as the node's user; the node may be running. Exit 1 if there is a problem, which\n" +
			"includes a setting that still waits for a restart of PostgreSQL. Warnings alone give exit 0.",
		Flags: []cli.Flag{
			configFlag(),
			&cli.BoolFlag{Name: "fix", Usage: "write the server settings that are needed, with ALTER SYSTEM", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			file, err := loadConfig(c)
			if err != nil {
				return err
			}
			k := &checker{out: c.App.Writer, file: file, fix: c.Bool("fix")}
			return k.run(c.Context)
		},
	}
}

// checker prints findings as it comes upon them, and counts them.
type checker struct {
	out  io.Writer
	file *config.Config
	fix  bool

	problems, fixed int
	// formerPrimaries has the cause and remedy for each database whose server the running node has fenced.
	formerPrimaries map[string]string
}

func (k *checker) run(ctx context.Context) error {
	for _, warning := range k.file.Warnings {
		k.warn(warning)
	}
	k.checkSecret()
	k.checkMachine(ctx)
	verdicts := preflight.CheckAll(ctx, k.file)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, verdict := range verdicts {
		k.database(ctx, verdict)
	}
	preflight.TryProjections(ctx, k.file, verdicts, k.projection)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	k.unused(ctx, verdicts)
	var left []string
	if k.problems > 0 {
		left = append(left, count(k.problems, "problem")+" found")
	}
	if k.fixed > 0 {
		left = append(left, count(k.fixed, "setting")+" written; restart PostgreSQL, then run `satchel check` again")
	}
	if left != nil {
		return errors.New(strings.Join(left, "; "))
	}
	say(k.out, "ok: %s", summary(k.file))
	return nil
}

func summary(file *config.Config) string {
	has := fmt.Sprintf("%s, with %s and %s", file.Name, count(len(file.Databases), "database"), count(len(file.Tables), "rule"))
	switch {
	case file.IsGuest() && len(file.Join) == 0:
		return "guest " + has + "; it has no join, so its [[guests]] entry needs an address"
	case file.IsGuest():
		return "guest " + has
	case len(file.Guests) > 0:
		return "node " + has + ", and " + count(len(file.Guests), "guest")
	default:
		return "node " + has
	}
}

func (k *checker) checkSecret() {
	if _, err := k.file.Secrets(); err != nil {
		k.problem(err.Error())
	}
}

func (k *checker) projection(trial preflight.Trial) {
	for _, finding := range trial.Findings {
		if finding.Fatal {
			k.problem(finding.String())
		} else {
			k.warn(finding.String())
		}
	}
	if trial.Passed != "" {
		say(k.out, "ok: %s", trial.Passed)
	}
}

// unused warns of names in the map and slots that do nothing.
func (k *checker) unused(ctx context.Context, verdicts []preflight.Verdict) {
	databases := map[string]pg.Querier{}
	for _, verdict := range verdicts {
		if !verdict.Reached() {
			continue
		}
		conn, err := pg.Connect(ctx, k.file.Databases[verdict.Database], "check", nil)
		if err == nil {
			defer pg.Close(conn)
			databases[verdict.Database] = conn
		}
	}
	for _, finding := range preflight.Unused(ctx, k.file.Tables, databases) {
		k.warn(finding.String())
	}
}

func (k *checker) warn(text string) { say(k.out, "warning: %s", text) }

func (k *checker) problem(text string) {
	k.problems++
	say(k.out, "problem: %s", text)
}

func (k *checker) database(ctx context.Context, verdict preflight.Verdict) {
	name := verdict.Database
	where := fmt.Sprintf("%s: database %s: ", k.file.Where("databases", name), name)
	for _, finding := range verdict.Findings {
		switch {
		case k.fix && finding.Setting != "":
			if err := preflight.Fix(ctx, k.file.Databases[name], finding); err != nil {
				k.problem(fmt.Sprintf("%s%s; could not fix it: %v", where, finding.Problem, err))
				continue
			}
			k.fixed++
			say(k.out, "fixed: database %s: set %s = %s, which takes effect when PostgreSQL restarts", name, finding.Setting, finding.Value)
		case finding.Fatal:
			k.problem(where + finding.String())
		default:
			k.warn(where + finding.String())
		}
	}
	if preflight.AnyFatal(verdict.Findings) {
		return
	}
	if fence, isFenced := k.formerPrimaries[name]; isFenced {
		k.problem(where + fence)
		return
	}
	if verdict.IsStandby() {
		say(k.out, "ok: database %s, on a standby; the node takes it over when that is promoted", name)
		return
	}
	if err := node.CheckMap(ctx, k.file, name); err != nil {
		k.problem(where + err.Error())
		return
	}
	say(k.out, "ok: database %s", name)
}
