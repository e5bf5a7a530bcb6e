package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// list reads the format with a row for each table and application.
type list struct {
	*tally
	numbers     numbers
	latencyUnit string
	// latencyLine is the first line with a max_latency, by whether it lacks a unit.
	latencyLine map[bool]int
}

func readList(s *sheet) (*Usage, error) {
	required := []string{colTable, colApplication, colDatabase, colReads, colWrites}
	columns, others, err := newLayout(s.header, append(required, colSchema, colReferences, colLatency), func(int) bool { return false })
	if err != nil {
		return nil, err
	}
	last := 0
	var missing []string
	for _, column := range required {
		last = max(last, columns.at(column))
		if columns.at(column) < 0 {
			missing = append(missing, column)
		}
	}
	if missing != nil {
		return nil, s.header.errorf("the header lacks %s; %s", strings.Join(missing, ", "), formats)
	}
	l := list{
		tally:       newTally(columns),
		numbers:     newNumbers(s, columns.at(colReads), columns.at(colWrites)),
		latencyLine: map[bool]int{},
	}
	_, l.latencyUnit = heading(s.header.cell(columns.at(colLatency)))
	for _, r := range s.rows {
		if err := s.checkWidth(r, last); err != nil {
			return nil, err
		}
		if err := l.addRow(r); err != nil {
			return nil, &LineError{r.line, err}
		}
	}
	l.usage.note("ignored columns", s.unread(others))
	return l.finish()
}

func (l list) addRow(r row) error {
	cell := func(column string) string { return r.cell(l.columns.at(column)) }
	e := entry{line: r.line, Use: Use{Application: cell(colApplication), Database: cell(colDatabase)}}
	if e.Application == "" && slices.Contains([]string{"total", "totals", "sum"}, normalize(cell(colTable))) {
		return nil
	}
	table, err := l.addTable(r)
	if err != nil {
		return err
	}
	if e.reads, err = l.numbers.count(cell(colReads), "read"); err != nil {
		return fmt.Errorf("reads: %w", err)
	}
	if e.Writes, err = l.numbers.count(cell(colWrites), "write"); err != nil {
		return fmt.Errorf("writes: %w", err)
	}
	if e.MaxLatency, err = l.latency(cell(colLatency), r.line); err != nil {
		return fmt.Errorf("max_latency: %w", err)
	}
	switch {
	case isNothing(e.Application) && e.idle():
		return nil // the row only declares a table and its references
	case isNothing(e.Application):
		return fmt.Errorf("the application is missing; say which one uses %s", table)
	case isNothing(e.Database):
		return fmt.Errorf("the database is missing; give the preferred database of %s on every row", quote(e.Application))
	}
	if err := l.addApplication(Application{e.Application, e.Database}, r.line); err != nil {
		return err
	}
	return l.addEntry(table, e)
}

// latency accepts bare numbers as long as all are bare: only their order matters.
func (l list) latency(cell string, line int) (Latency, error) {
	latency, err := l.numbers.latency(cell, l.latencyUnit)
	if err != nil || latency.Amount == 0 {
		return latency, err
	}
	if other := l.latencyLine[!latency.Unitless]; other != 0 {
		return Latency{}, fmt.Errorf("%s cannot be compared with line %d, as only one of them has a unit; give every time a unit, such as 30s", quote(cell), other)
	}
	l.latencyLine[latency.Unitless] = cmp.Or(l.latencyLine[latency.Unitless], line)
	return latency, nil
}
