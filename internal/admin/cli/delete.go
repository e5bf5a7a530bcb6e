package cli

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
	"satchel/internal/model/status"
)

func deleteCommand() *cli.Command {
	return &cli.Command{
		Name:      "delete",
		Usage:     "delete rows at their primary, after checking every site for references",
		ArgsUsage: "TABLE COL=VALUE...",
		Description: "Deletes the rows of TABLE (schema.table) that have all the values, and can be run at any node.\n" +
			"If rows at any site would block that, it lists them, deletes nothing and exits 1.\n" +
			"--cascade DELETES those first, each at its own primary; after an interruption, run it again.\n" +
			"It saves every row that it deletes or changes in data_dir/saved, at the node beside the row's primary.",
		Flags: []cli.Flag{
			configFlag(),
			&cli.BoolFlag{Name: "cascade", Usage: "first remove all that references the rows, deepest first", DisableDefaultText: true},
			&cli.StringFlag{Name: "database", Usage: "where several tables have that name, the one in the database `DB`"},
		},
		Action: func(c *cli.Context) error {
			request, err := deleteRequest(c)
			if err != nil {
				return err
			}
			return withNode(func(c *cli.Context, node control.Node) error { return deleteRows(c, node, request) })(c)
		},
	}
}

func deleteRequest(c *cli.Context) (control.DeleteRequest, error) {
	request := control.DeleteRequest{Table: c.Args().First(), Database: c.String("database"), Cascade: c.Bool("cascade")}
	if c.NArg() < 2 {
		return request, usagef(c, "delete takes a table and at least one COL=VALUE, as in: public.person id=7")
	}
	if c.IsSet("database") && request.Database == "" {
		return request, usagef(c, "--database needs a database's name")
	}
	for _, arg := range c.Args().Tail() {
		column, value, found := strings.Cut(arg, "=")
		switch {
		case !found || column == "":
			return request, usagef(c, "%q is not COL=VALUE; write no spaces around the =, and quote a value that has any", arg)
		case !utf8.ValidString(arg):
			return request, usagef(c, "%q is not UTF-8; set the terminal to that encoding", arg)
		case slices.ContainsFunc(request.Key, func(t control.Term) bool { return t.Column == column }):
			return request, usagef(c, "column %q is given twice; a row must have all the values, so run the command once for each", column)
		}
		request.Key = append(request.Key, control.Term{Column: column, Value: value})
	}
	return request, nil
}

func deleteRows(c *cli.Context, node control.Node, request control.DeleteRequest) error {
	w := c.App.Writer
	var heard []string
	done, err := node.Delete(c.Context, request, func(p status.Progress) { heard = append(heard, p.Step) })
	if len(done.Removed) == 0 { // an interruption loses the summary, but not what was heard on the way
		for _, line := range heard {
			say(w, "%s", line)
		}
	}
	for _, r := range done.Removed {
		say(w, "%s", r)
	}
	printSaved(w, done.Saved)
	switch {
	case err != nil:
		printReferences(w, "References:", done.References)
		printReferences(w, "What --cascade would do first:", done.Cascaded)
	case len(done.Removed) == 0:
		say(w, "No row of %s has those values; nothing was deleted.", request.Table)
	default:
		printReferences(w, "Declared actions follow, as the delete reaches each database:", done.References)
	}
	return err
}

func printSaved(w io.Writer, files []control.SavedFile) {
	var rows [][]string
	for _, f := range slices.Backward(files) {
		rows = append(rows, []string{f.Node, f.Database, f.Path})
	}
	if len(rows) > 0 {
		say(w, "The rows are saved. To put them back, run these files in this order, each after `satchel wait` at its node:")
		printTable(w, "NODE\tDATABASE\tFILE", rows)
	}
}

func printReferences(w io.Writer, heading string, references []control.Reference) {
	var rows [][]string
	for _, r := range references {
		rows = append(rows, []string{r.Database, r.Table, strconv.FormatInt(r.Rows, 10), r.Constraint, strings.Join(r.DeclaredIn, ", "), string(r.Effect)})
	}
	if len(rows) > 0 {
		say(w, "%s", heading)
		printTable(w, "DATABASE\tTABLE\tROWS\tFOREIGN KEY\tDECLARED IN\tEFFECT", rows)
	}
}
