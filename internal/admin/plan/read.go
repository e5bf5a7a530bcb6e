package plan

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
)

// Application is a column of the matrix, with its preferred database.
type Application struct{ Name, Database string }

// Read reads a usage file: a matrix if applications are given, and otherwise a
// list with a row for each table and application. A byte-order mark overrides
// the charset. A fault that has a place is a *LineError.
func Read(in io.Reader, charset encoding.Encoding, applications []Application) (*Usage, error) {
	text, err := readText(in, charset)
	if err != nil {
		return nil, err
	}
	wanted := map[string]bool{}
	for _, application := range applications {
		wanted[normalize(application.Name)] = true
	}
	separator, header := findHeader(text, func(r row) (score int) {
		for _, cell := range r.cells {
			name, _ := heading(cell)
			score += one(name != "" || wanted[normalize(cell)])
		}
		if len(r.cells) < 2 {
			return 0
		}
		return score
	})
	if header.cells == nil {
		return nil, fmt.Errorf("no header in the first %d rows; %s", maxTitleRows, formats)
	}
	s, err := readSheet(text, separator, header)
	if err != nil {
		return nil, err
	}
	if len(applications) > 0 {
		return readMatrix(s, applications)
	}
	return readList(s)
}

const formats = "a list has the header table,application,database,reads,writes, " +
	"and a matrix needs --app APPLICATION=DATABASE for each application's column"

// The columns that mean something.
const (
	colSchema      = "schema"
	colTable       = "table"
	colApplication = "application"
	colDatabase    = "database"
	colReads       = "reads"
	colWrites      = "writes"
	colReferences  = "references"
	colLatency     = "max_latency"
)

// heading returns the column that a header cell names, or "", and the unit in a
// heading such as "Max latency (ms)".
func heading(cell string) (column, unit string) {
	words := strings.Join(strings.FieldsFunc(normalize(cell), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), "")
	if unit, found := strings.CutPrefix(words, "maxlatency"); found && (unit == "" || unitSeconds(unit) > 0) {
		return colLatency, unit
	}
	words = strings.TrimSuffix(strings.TrimSuffix(words, "name"), "s")
	for _, column := range []string{colSchema, colTable, colApplication, colDatabase, colReads, colWrites, colReferences} {
		if words == strings.TrimSuffix(column, "s") {
			return column, ""
		}
	}
	return "", ""
}

// layout maps the columns that a sheet has to their positions.
type layout map[string]int

// at returns -1 for a column that the sheet lacks.
func (l layout) at(column string) int {
	if position, found := l[column]; found {
		return position
	}
	return -1
}

// newLayout finds the wanted columns among those that are not taken, and returns
// the positions of the others.
func newLayout(header row, wanted []string, taken func(position int) bool) (l layout, others []int, err error) {
	l = layout{}
	for position, cell := range header.cells {
		if taken(position) {
			continue
		}
		column, _ := heading(cell)
		switch {
		case !slices.Contains(wanted, column):
			others = append(others, position)
		case l.at(column) >= 0:
			return nil, nil, header.errorf("two columns are headed %s; remove or rename one", column)
		default:
			l[column] = position
		}
	}
	return l, others, nil
}

// unread names those of the columns that hold anything, so that a misspelled
// heading does not go unnoticed.
func (s *sheet) unread(positions []int) (names []string) {
	for _, position := range positions {
		if s.filled[position] {
			names = append(names, s.columnName(position))
		}
	}
	return names
}

func (s *sheet) columnName(position int) string {
	if name := s.header.cell(position); name != "" {
		return quote(name)
	}
	return fmt.Sprintf("number %d", position+1)
}

// checkWidth refuses a row that ends before the column at position.
func (s *sheet) checkWidth(r row, position int) error {
	if len(r.cells) > position {
		return nil
	}
	return r.errorf("the row ends before column %s; complete it, with %q between cells, or remove it", s.columnName(position), s.separator)
}

var errNoTable = errors.New("the table's name is missing; repeat it on every row, and remove rows of totals or units")
