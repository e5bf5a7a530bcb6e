package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/control"
	"satchel/internal/model/status"
)

// askTimeout limits the commands that the node should answer at once.
const askTimeout = 30 * time.Second

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "show the cluster's members, guests, streams and tables",
		Description: "Shows the whole cluster as this node sees it, problems first. STALENESS is an upper bound on the\n" +
			"age of a copy; LATENCY is how long the last transaction took to arrive, COMMIT AGE how long ago\n" +
			"it committed. Exit 1 if a stream is offline or blocked, a database is not being served, a move is held up, a\n" +
			"table is known to differ from its primary, a node or former primary is fenced, a guest is\n" +
			"cloned, a home of lock keys is out of reach, or the file has mistakes.\nA standby that waits, another map and an old secret are no faults.\n" +
			"A guest shows only its own streams.",
		Flags: []cli.Flag{
			configFlag(), jsonFlag(),
			&cli.BoolFlag{Name: "tables", Usage: "list every table with its role, projections and last verification, and all that replicas leave out", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			node, mistakes, err := findNode(c)
			if err != nil {
				return err
			}
			err = showStatus(c, node)
			if mistakes != "" {
				err = errors.Join(err, fmt.Errorf("%s\n%s", wouldNotStart, mistakes))
			}
			return err
		},
	}
}

func showStatus(c *cli.Context, node control.Node) error {
	ctx, cancel := context.WithTimeout(c.Context, askTimeout)
	defer cancel()
	report, err := node.Status(ctx, true)
	if err != nil {
		return err
	}
	if c.Bool("json") {
		err = printJSON(c.App.Writer, withoutNulls(report))
	} else {
		printStatus(c.App.Writer, report, c.Bool("tables"), time.Now())
	}
	if err == nil && len(report.Fenced) > 0 {
		return fmt.Errorf("%s fenced", count(len(report.Fenced), "node"))
	}
	if err == nil && slices.ContainsFunc(report.Guests, func(g status.Guest) bool { return g.Clone != "" }) {
		return errors.New("two nodes hold one guest's secret")
	}
	if troubles := listFaults(report); err == nil && len(troubles) > 0 {
		return fmt.Errorf("%s with streams or databases", count(len(troubles), "problem"))
	}
	if err == nil && slices.ContainsFunc(report.Homes, func(h status.Home) bool { return h.Error != "" }) {
		return errors.New("a home does not grant its lock keys to every site")
	}
	differing := 0
	for _, s := range report.Streams {
		differing += len(s.Differing)
	}
	if err == nil && differing > 0 {
		return fmt.Errorf("%s found to differ", count(differing, "replica table"))
	}
	return err
}

// fullReport has the tables even when there are none.
type fullReport struct {
	status.Report
	Tables []status.Table `json:"tables"`
}

func withoutNulls(r status.Report) fullReport {
	r.Members = orEmpty(r.Members)
	r.Guests = orEmpty(r.Guests)
	r.Databases = orEmpty(r.Databases)
	r.Streams = orEmpty(r.Streams)
	r.Disagreements = orEmpty(r.Disagreements)
	r.Notes = orEmpty(r.Notes)
	r.Moves = orEmpty(r.Moves)
	r.Homes = orEmpty(r.Homes)
	r.Problems = orEmpty(r.Problems)
	r.Fenced = orEmpty(r.Fenced)
	for i := range r.Members {
		r.Members[i].Databases = orEmpty(r.Members[i].Databases)
	}
	for i := range r.Guests {
		r.Guests[i].Databases = orEmpty(r.Guests[i].Databases)
	}
	return fullReport{r, orEmpty(r.Tables)}
}

// listFaults lists the faults of databases and streams, which make the command fail.
func listFaults(r status.Report) []string {
	lines, explained := listOutages(r)
	for _, d := range r.Databases {
		if d.Error != "" && !d.IsDown {
			lines = append(lines, fmt.Sprintf("database %s at %s: %s", d.Name, d.Node, d.Error))
		}
	}
	for _, state := range []status.StreamState{status.Blocked, status.Offline} {
		for _, s := range r.Streams {
			if s.State == state && !explained[status.Route{Origin: s.Origin, Replica: s.Replica}] {
				lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s -> %s is %s: %s", s.Origin, s.Replica, s.State, s.Error), ": "))
			}
		}
	}
	return lines
}

func printStatus(w io.Writer, r status.Report, listTables bool, now time.Time) {
	if r.IsGuest {
		say(w, "Guest %s, version %s.", r.Node, r.Version)
	} else {
		say(w, "Node %s, version %s. Raft leader: %s.", r.Node, r.Version, cmp.Or(r.RaftLeader, "none"))
	}
	list := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(w, "\n%s\n", title)
		}
		for _, line := range lines {
			say(w, "  %s", line)
		}
	}
	list("PROBLEMS", append(slices.Clone(r.Problems), listFaults(r)...))
	list("MAP DISAGREEMENTS", r.Disagreements)
	list("NOTES", r.Notes)
	printTable(w, "\nORIGIN\tREPLICA\tSTATE\tSTALENESS\tLATENCY\tCOMMIT AGE\tQUEUED", streamRows(r.Streams, r.Answered()))
	printMembers(w, r.Members, now)
	if !r.IsGuest {
		printTable(w, "\nGUEST\tSTATE\tLAST SEEN\tADDRESS\tDATABASES\tFED BY\tLINK", guestRows(r.Guests, now))
	}
	printTable(w, "\nDATABASE\tNODE\tQUEUE\tWAL HELD\tTABLES", databaseRows(r))
	printTable(w, "\nHOME\tNODE\tSTATE\tLOCK KEYS", homeRows(r.Homes))
	printTable(w, "\nLEFT OUT AT\tOF\tPART\tBECAUSE", leftOutRows(r.Databases, listTables))
	if listTables {
		printTables(w, r.Tables, now)
	}
}

// printTables has a column for notes only if some table has one.
func printTables(w io.Writer, tables []status.Table, now time.Time) {
	header := "\nTABLE\tDATABASE\tROLE\tORIGIN\tFOUND EQUAL"
	hasNotes := slices.ContainsFunc(tables, func(t status.Table) bool { return tableNotes(t) != nil })
	if hasNotes {
		header += "\tNOTE"
	}
	var rows [][]string
	for _, t := range tables {
		row := []string{t.Name, t.Database, roleText(t), t.Origin, foundEqual(t.Verification, now)}
		if hasNotes {
			row = append(row, strings.Join(tableNotes(t), "; "))
		}
		rows = append(rows, row)
	}
	slices.SortFunc(rows, slices.Compare)
	printTable(w, header, rows)
}

func foundEqual(v *status.Verification, now time.Time) string {
	if v == nil {
		return ""
	}
	text := "not yet"
	if v.EqualAt != nil {
		text = span(max(0, now.Sub(*v.EqualAt))) + " ago"
	}
	switch {
	case v.DiffersAt != nil:
		return text + "; DIFFERS"
	case v.IsOverdue:
		return text + "; overdue"
	}
	return text
}

// leftOutRows lists what replicas do without. Unless all is set, it cuts a long list short.
func leftOutRows(databases []status.Database, all bool) (rows [][]string) {
	const shown = 20
	for _, d := range databases {
		for i, part := range d.LeftOut {
			if i == shown && !all {
				rows = append(rows, []string{d.Name, "", fmt.Sprintf("and %d more", len(d.LeftOut)-shown), "see --tables"})
				break
			}
			rows = append(rows, []string{d.Name, part.Owner, string(part.Kind) + " " + part.Name, part.Reason})
		}
	}
	return rows
}

func streamRows(streams []status.Stream, answered map[string]bool) [][]string {
	urgency := []status.StreamState{status.Blocked, status.Offline, status.Copying, status.Streaming}
	streams = slices.SortedFunc(slices.Values(streams), func(a, b status.Stream) int {
		return cmp.Or(slices.Index(urgency, a.State)-slices.Index(urgency, b.State),
			cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Replica, b.Replica))
	})
	seconds := func(s float64) string { return span(time.Duration(s * float64(time.Second))) }
	var rows [][]string
	for _, s := range streams {
		state := string(s.State)
		staleness := "unknown"
		latency := ""
		age := ""
		if s.Copy != nil && s.Copy.Total > 0 {
			state += fmt.Sprintf(" (%s, %d%%)", s.Copy.Step, percent(*s.Copy))
		} else if s.Copy != nil {
			state += " (" + s.Copy.Step + ")"
		}
		if s.WasCurrent() {
			staleness = seconds(s.StalenessSeconds)
		}
		if s.HasApplied() {
			latency = seconds(s.LatencySeconds)
			age = seconds(s.CommitAgeSeconds)
		}
		queued := sizeIf(answered[s.Origin] || s.QueuedBytes > 0, s.QueuedBytes)
		rows = append(rows, []string{s.Origin, s.Replica, state, staleness, latency, age, queued})
	}
	return rows
}

// printMembers has a column for notes only if some member's files differ.
func printMembers(w io.Writer, members []status.Member, now time.Time) {
	header := "\nMEMBER\tSTATE\tLAST SEEN\tADDRESS\tDATABASES\tLINK"
	hasNotes := slices.ContainsFunc(members, func(m status.Member) bool { return m.FileNotes() != nil })
	if hasNotes {
		header += "\tNOTE"
	}
	var dead, alive [][]string
	for _, m := range members {
		link := string(m.Link)
		if m.Via != "" {
			link += " through " + m.Via
		}
		databases := slices.Clone(m.Databases)
		for _, name := range m.Standby {
			databases = append(databases, name+" (standby)")
		}
		row := []string{m.Name, string(m.State), lastSeen(m.State, m.LastSeen, now), m.Address, strings.Join(databases, ", "), link}
		if m.IsSilent {
			row[1] += ", no answer"
			row[2] = lastSeen(status.Dead, m.LastSeen, now)
		}
		if hasNotes {
			row = append(row, strings.Join(m.FileNotes(), ", "))
		}
		if m.State == status.Alive {
			alive = append(alive, row)
		} else {
			dead = append(dead, row)
		}
	}
	printTable(w, header, append(dead, alive...))
}

func guestRows(guests []status.Guest, now time.Time) (rows [][]string) {
	for _, g := range guests {
		rows = append(rows, []string{
			g.Name, string(g.State), lastSeen(g.State, g.LastSeen, now), g.Address, strings.Join(g.Databases, ", "), g.Node, string(g.Link),
		})
	}
	slices.SortFunc(rows, slices.Compare)
	return rows
}

func lastSeen(state status.MemberState, at, now time.Time) string {
	switch {
	case state == status.Alive:
		return "now"
	case at.IsZero():
		return "never"
	default:
		return span(now.Sub(at)) + " ago, at " + clockTime(at)
	}
}

func databaseRows(r status.Report) [][]string {
	var rows [][]string
	for _, d := range r.Databases {
		if d.State != "" {
			rows = append(rows, []string{d.Name, d.Node, "", "", string(d.State)})
			continue
		}
		rows = append(rows, []string{d.Name, d.Node, size(d.QueueBytes), sizeIf(!d.IsSlotUnknown, d.SlotBytes), countRoles(r.Tables, d.Name)})
	}
	return rows
}
