package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
)

// Report returns the table-by-database matrix with its reasons, and the
// applications whose writes must move.
func (p *Plan) Report() string {
	var out, matrix strings.Builder
	matrix.WriteString("TABLE\t" + strings.Join(p.Usage.Databases, "\t") + "\tREASON\n")
	for _, place := range p.Places {
		matrix.WriteString(printable(place.Table))
		for _, database := range p.Usage.Databases {
			matrix.WriteString("\t" + place.Role(database))
		}
		matrix.WriteString("\t" + printable(p.reason(place)) + "\n")
	}
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = columns.Write([]byte(matrix.String())) // a strings.Builder does not fail
	_ = columns.Flush()

	fmt.Fprintf(&out, "\nP primary, R replica, U unique. %s\n\n", p.summary())
	redirects := p.Redirects()
	if len(redirects) == 0 {
		out.WriteString("No application has to send writes to another database.\n")
		return out.String()
	}
	out.WriteString("Applications that must now send writes to another database:\n")
	for _, r := range redirects {
		who := r.Application + " (in " + r.From + ")"
		if r.Application == "" {
			who = "applications in " + r.From
		}
		for _, table := range r.Tables {
			fmt.Fprintf(&out, "  %s: write %s in %s\n", who, printable(table), r.To)
		}
	}
	return out.String()
}

// Role returns the table's letter in a database: P, R, U or -.
func (p Place) Role(database string) string {
	switch {
	case database == p.Primary && p.Step == Unique:
		return "U"
	case database == p.Primary:
		return "P"
	case slices.Contains(p.Replicas, database):
		return "R"
	}
	return "-"
}

func (p *Plan) summary() string {
	var common, unique, unused int
	for _, place := range p.Places {
		switch place.Step {
		case Unused:
			unused++
		case Unique:
			unique++
		default:
			common++
		}
	}
	return fmt.Sprintf("Tables: %d common, %d unique, %d unused.", common, unique, unused)
}

// reason says why the primary won, and why databases that do not use the table hold it.
func (p *Plan) reason(place Place) string {
	reason := verdict(place, p.Usage.Tables[place.Table])
	for _, database := range slices.Sorted(maps.Keys(place.NeededFor)) {
		reason += fmt.Sprintf("; %s needs it for %s", database, place.NeededFor[database])
	}
	return reason
}

func verdict(place Place, table *Table) string {
	tie := "writes tie (" + strings.Join(place.Contenders, ", ") + ")"
	switch place.Step {
	case Unused:
		return "nobody uses it"
	case Unique:
		if len(table.Uses) == 0 {
			return "only referenced"
		}
		return "used from one database"
	case OnlyWriter:
		return "written only from " + place.Primary
	case MostWrites:
		others := slices.DeleteFunc(slices.Clone(place.Contenders), func(db string) bool { return db == place.Primary })
		first := table.busiest(place.Primary)
		second := table.busiest(best(others, func(db string) int64 { return table.busiest(db).Writes.N })[0])
		return fmt.Sprintf("%s writes it most (%s against %s by %s)",
			first.who(), humanize.Comma(first.Writes.N), humanize.Comma(second.Writes.N), second.who())
	case UsesReferenced:
		return tie + "; " + place.Primary + " holds more of the tables it references"
	case OwnsReferenced:
		return tie + "; " + place.Primary + " is primary for more of the tables it references"
	case Soonest:
		use := table.neediest(place.Primary)
		return fmt.Sprintf("%s; %s needs its updates soonest (max_latency %s)", tie, use.who(), use.MaxLatency)
	case Tie:
		return "arbitrary: " + tie
	default:
		return "arbitrary: nobody writes it"
	}
}

func (u Use) who() string {
	if u.Application == "" {
		return u.Database
	}
	return u.Application
}

// String spells equal needs alike, however the input spelled them.
func (l Latency) String() string {
	if l.Unitless {
		return strconv.FormatFloat(l.Amount, 'f', -1, 64)
	}
	text := time.Duration(l.Amount * float64(time.Second)).Round(time.Microsecond).String()
	return strings.Replace(strings.Replace(text, "m0s", "m", 1), "h0m", "h", 1)
}

// printable keeps a catalog name from breaking a line or steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// Advice says what someone who sees only the rules would miss, or returns "".
func (p *Plan) Advice() string {
	var common, arbitrary, moved int
	for _, place := range p.Places {
		common += one(len(place.Replicas) > 0)
		arbitrary += one(place.Step.Arbitrary())
	}
	for _, redirect := range p.Redirects() {
		moved += len(redirect.Tables)
	}
	switch {
	case common == 0:
		return "no table is needed in two databases, so there are no rules"
	case arbitrary+moved > 0:
		return fmt.Sprintf("run without --toml to see the arbitrary choices (%d) and the writes that must move (%d)", arbitrary, moved)
	}
	return ""
}
