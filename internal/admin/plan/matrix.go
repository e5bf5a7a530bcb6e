package plan

import (
	"fmt"
	"maps"
	"slices"
)

// readMatrix reads the format with a row for each table and a column for each application.
func readMatrix(s *sheet, applications []Application) (*Usage, error) {
	byPosition, err := applicationColumns(s.header, applications)
	if err != nil {
		return nil, err
	}
	columns, others, err := newLayout(s.header, []string{colSchema, colTable, colReferences},
		func(position int) bool { return byPosition[position].Name != "" })
	if err != nil {
		return nil, err
	}
	if columns.at(colTable) < 0 {
		// The corner of a matrix is often blank, or in the team's own language.
		first := slices.IndexFunc(others, func(position int) bool { return s.filled[position] })
		if first < 0 {
			return nil, s.header.errorf("no column holds the tables' names; head one with the word table")
		}
		columns[colTable] = others[first]
		others = slices.Delete(others, first, first+1)
	}
	if err := checkUnclaimed(s, others); err != nil {
		return nil, err
	}
	t := newTally(columns)
	positions := slices.Sorted(maps.Keys(byPosition))
	for _, position := range positions {
		if err := t.addApplication(byPosition[position], s.header.line); err != nil {
			return nil, &LineError{s.header.line, err}
		}
	}
	for _, r := range s.rows {
		if err := s.checkWidth(r, positions[len(positions)-1]); err != nil {
			return nil, err
		}
		if err := t.addMatrixRow(r, positions, byPosition); err != nil {
			return nil, &LineError{r.line, err}
		}
	}
	t.usage.note("ignored columns", s.unread(others))
	return t.finish()
}

// applicationColumns finds each application's column, in any letter case.
func applicationColumns(header row, applications []Application) (map[int]Application, error) {
	positions := map[string][]int{}
	for position, cell := range header.cells {
		if err := checkText(normalize(cell)); err != nil {
			return nil, &LineError{header.line, err}
		}
		positions[normalize(cell)] = append(positions[normalize(cell)], position)
	}
	byPosition := map[int]Application{}
	for _, application := range applications {
		name := quote(application.Name)
		found := positions[normalize(application.Name)]
		if len(found) == 0 {
			return nil, header.errorf("no column is headed %s; --app takes a heading of a matrix, and a list needs no --app", name)
		}
		if len(found) > 1 {
			return nil, header.errorf("two columns are headed %s; remove or rename one", name)
		}
		if other, given := byPosition[found[0]]; given && other.Database != application.Database {
			return nil, fmt.Errorf("--app gives %s two databases, %s and %s; an application has one preferred database", name, other.Database, application.Database)
		}
		byPosition[found[0]] = application
	}
	return byPosition, nil
}

// checkUnclaimed refuses a column of marks that no --app names: leaving an
// application out would give a wrong plan that looks right.
func checkUnclaimed(s *sheet, positions []int) error {
	for _, r := range s.rows {
		for _, position := range positions {
			if position >= len(r.cells) {
				break
			}
			if reads, writes, _ := access(r.cell(position)); reads || writes {
				return r.errorf("column %s has marks but no database; give it one with --app APPLICATION=DATABASE", s.columnName(position))
			}
		}
	}
	return nil
}

func (t *tally) addMatrixRow(r row, positions []int, byPosition map[int]Application) error {
	table, err := t.addTable(r)
	if err != nil {
		return err
	}
	for _, position := range positions {
		application := byPosition[position]
		reads, writes, ok := access(r.cell(position))
		if !ok {
			return fmt.Errorf("%s under %s is not a mark; write r, w, r,w or -", quote(r.cell(position)), application.Name)
		}
		mark := func(marked bool) Count { return Count{N: int64(one(marked)), Mark: marked} }
		use := Use{Application: application.Name, Database: application.Database, Writes: mark(writes)}
		if err := t.addEntry(table, entry{line: r.line, reads: mark(reads), Use: use}); err != nil {
			return err
		}
	}
	return nil
}
