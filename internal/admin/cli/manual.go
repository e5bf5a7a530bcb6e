package cli

import (
	"embed"
	"slices"
	"strings"
	"text/template"

	"github.com/urfave/cli/v2"
)

// The templates take the *cli.App. The library's own man page leaves out the
// commands' descriptions, and its completion for bash and zsh runs the half-typed
// command line, which after "--" carries it out.
//
//go:embed manual/*.tmpl
var templates embed.FS

var shells = []string{"bash", "zsh", "fish"}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print a shell's completion script",
		ArgsUsage: strings.Join(shells, "|"),
		Description: "The packages and `make install` put these in place. With the binary alone:\n" +
			"  source <(satchel completion bash)",
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 || !slices.Contains(shells, c.Args().First()) {
				return usagef(c, "name one of the shells %s", strings.Join(shells, ", "))
			}
			return render(c.App, c.Args().First())
		},
	}
}

func manCommand() *cli.Command {
	return &cli.Command{
		Name:        "man",
		Usage:       "print the man page",
		Description: "It holds the help of every command. To read it without installing:\n  satchel man | man -l -",
		Action:      func(c *cli.Context) error { return render(c.App, "man") },
	}
}

func render(app *cli.App, name string) error {
	parsed, err := template.New(name+".tmpl").Funcs(template.FuncMap{
		"options":   options,
		"roff":      roff,
		"bracketed": strings.NewReplacer("[", `\[`, "]", `\]`).Replace,
		"quote":     func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" },
	}).ParseFS(templates, "manual/"+name+".tmpl")
	if err != nil {
		return err
	}
	return parsed.Execute(app.Writer, app)
}

// option is a flag as the templates need it.
type option struct {
	Spellings []string // with their dashes
	// Synopsis and Help are the two columns of --help.
	Synopsis, Help        string
	TakesValue, TakesFile bool
}

// options leaves out --help, which the library adds only to the command that runs.
func options(flags []cli.Flag) (all []option) {
	for _, flag := range flags {
		if flag == cli.HelpFlag {
			continue
		}
		var o option
		o.Synopsis, o.Help, _ = strings.Cut(flag.String(), "\t")
		for _, name := range flag.Names() {
			o.Spellings = append(o.Spellings, strings.Repeat("-", min(2, len(name)))+name)
		}
		if documented, ok := flag.(cli.DocGenerationFlag); ok {
			o.TakesValue = documented.TakesValue()
		}
		if text, ok := flag.(*cli.StringFlag); ok {
			o.TakesFile = text.TakesFile
		}
		all = append(all, o)
	}
	return all
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, `"`, `\(dq`)

// roff makes text stay text in a man page. An indented line keeps to itself.
func roff(text string) string {
	lines := strings.Split(roffEscapes.Replace(text), "\n")
	for i, line := range lines {
		if strings.HasPrefix(line, " ") {
			lines[i] = ".nf\n" + line + "\n.fi"
		} else if strings.HasPrefix(line, ".") {
			lines[i] = `\&` + line
		}
	}
	return strings.Join(lines, "\n")
}
