package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/text/encoding/htmlindex"

	"satchel/internal/admin/config"
	"satchel/internal/admin/plan"
)

func planCommand() *cli.Command {
	var apps, from repeated
	return &cli.Command{
		Name:      "plan",
		Usage:     "elect each table's primary from how applications use it",
		ArgsUsage: "FILE",
		UsageText: "satchel plan [--toml] FILE\n" +
			"satchel plan [--toml] --app APPLICATION=DATABASE... FILE\n" +
			"satchel plan [--toml] --from NAME=URL...",
		Description: "FILE is a CSV list with the header table,application,database,reads,writes and optionally\n" +
			"references and max_latency. With --app it is a matrix: a row per table, a column per\n" +
			"application, and cells r, w, r,w or -. A FILE of - is standard input. Nothing is changed.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "toml", Usage: "print only the [[tables]] rules", DisableDefaultText: true},
			&cli.GenericFlag{Name: "app", Value: &apps, Usage: "a column of the matrix and its preferred database, as `APPLICATION=DATABASE`; repeat for each"},
			&cli.GenericFlag{Name: "from", Value: &from, Usage: "read a live database's statistics instead of a file, as `NAME=URL`; repeat for each"},
			&cli.BoolFlag{Name: "complete", Usage: "the file lists every table of its schemas, so rules may say schema.*", DisableDefaultText: true},
			&cli.StringFlag{Name: "encoding", Value: "utf-8", Usage: "the file's `ENCODING`, such as windows-1252, if it has no byte-order mark"},
		},
		Action: func(c *cli.Context) (err error) {
			var usage *plan.Usage
			if len(from) > 0 {
				usage, err = inspectUsage(c, from)
			} else {
				usage, err = readUsage(c, apps)
			}
			if err != nil {
				return err
			}
			return printPlan(c, plan.Elect(usage))
		},
	}
}

// repeated collects a flag's values. The library's own slice flag splits at
// commas, which URLs contain. Set never fails, because the library would quote
// the value, password and all.
type repeated []string

func (r *repeated) Set(value string) error { *r = append(*r, value); return nil }
func (r *repeated) String() string         { return "" }

// inspectUsage quotes no part of an argument that could be a connection string.
func inspectUsage(c *cli.Context, from []string) (*plan.Usage, error) {
	if c.NArg() > 0 || c.IsSet("app") || c.IsSet("encoding") || c.IsSet("complete") {
		return nil, usagef(c, "--from takes no file, --app, --encoding or --complete; repeat --from for each database, and quote a URL that has spaces")
	}
	var sources []plan.Source
	for i, value := range from {
		name, url, _ := strings.Cut(value, "=")
		if !config.ValidName(name) || strings.TrimSpace(url) == "" || isKeyword(name, url) {
			return nil, usagef(c, "--from number %d is not NAME=URL, as in --from hr=postgres:///hr; in the name, %s", i+1, config.NameRule)
		}
		if slices.ContainsFunc(sources, func(s plan.Source) bool { return strings.EqualFold(s.Name, name) }) {
			return nil, usagef(c, "--from names %s twice; give each database its own name", name)
		}
		sources = append(sources, plan.Source{Name: name, URL: url})
	}
	return plan.Inspect(c.Context, sources)
}

// isKeyword spots a keyword string without a name, such as "host=db dbname=hr":
// what follows its first = starts with a bare value.
func isKeyword(name, url string) bool {
	first, _, _ := strings.Cut(strings.TrimSpace(url), " ")
	return slices.Contains([]string{"host", "hostaddr", "port", "dbname", "user", "password", "service"}, name) &&
		!strings.Contains(first, "=") && !strings.Contains(first, "://")
}

func readUsage(c *cli.Context, apps []string) (*plan.Usage, error) {
	path := c.Args().First()
	if c.NArg() != 1 || strings.Contains(path, "://") || strings.Contains(path, "password=") {
		return nil, usagef(c, "plan takes one file, or --from NAME=URL for each live database")
	}
	charset, err := htmlindex.Get(c.String("encoding"))
	if err != nil {
		return nil, usagef(c, "unknown encoding %q; use a name such as utf-8, windows-1252 or shift_jis", c.String("encoding"))
	}
	var applications []plan.Application
	for i, value := range apps {
		name, database, _ := strings.Cut(value, "=")
		name = strings.TrimSpace(name)
		database = strings.TrimSpace(database)
		if name == "" || !config.ValidName(database) {
			return nil, usagef(c, "--app number %d is not APPLICATION=DATABASE, as in --app Payroll=hr; in the database's name, %s", i+1, config.NameRule)
		}
		applications = append(applications, plan.Application{Name: name, Database: database})
	}
	in := c.App.Reader
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	usage, err := plan.Read(in, charset, applications)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	usage.Complete = c.Bool("complete")
	return usage, nil
}

// printPlan sends remarks to standard error, so that the rules can be appended to a file.
func printPlan(c *cli.Context, p *plan.Plan) error {
	defer func() {
		for _, note := range p.Usage.Notes {
			say(c.App.ErrWriter, "note: %s", note)
		}
	}()
	if !c.Bool("toml") {
		_, err := io.WriteString(c.App.Writer, p.Report())
		return err
	}
	rules, unnameable := p.Rules()
	if _, err := io.WriteString(c.App.Writer, plan.TOML(rules)); err != nil {
		return err
	}
	if advice := p.Advice(); advice != "" {
		say(c.App.ErrWriter, "note: %s", advice)
	}
	var faults []error
	for _, table := range unnameable {
		faults = append(faults, fmt.Errorf("%q is missing from the rules, where its * would be a wildcard; rename the table, or write its rule by hand", table))
	}
	return errors.Join(faults...)
}
