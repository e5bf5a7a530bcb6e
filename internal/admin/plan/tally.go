package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// tally gathers the rows of either format into a Usage, and checks them against each other.
type tally struct {
	columns layout
	usage   *Usage

	tables, applications, databases spellings

	homes      map[string]spelling          // each application's database
	entries    map[string]map[string]*entry // by table, then application
	references []referenceCell
	repeated   []string
	capitals   []string
}

// entry is what the file says of one table and one application.
type entry struct {
	Use
	reads Count
	line  int
}

func (e entry) idle() bool { return e.reads.N == 0 && e.Writes.N == 0 }

// referenceCell waits until every table is known.
type referenceCell struct {
	table, text string
	line        int
}

func newTally(columns layout) *tally {
	return &tally{
		columns: columns,
		usage:   &Usage{Tables: map[string]*Table{}},
		tables:  spellings{}, applications: spellings{}, databases: spellings{},
		homes:   map[string]spelling{},
		entries: map[string]map[string]*entry{},
	}
}

// addTable takes the table and the references of a row, and returns the table's full name.
func (t *tally) addTable(r row) (string, error) {
	cell := r.cell(t.columns.at(colTable))
	if isNothing(cell) {
		return "", errNoTable
	}
	if schema := r.cell(t.columns.at(colSchema)); !isNothing(schema) && !strings.HasPrefix(cell, schema+".") {
		cell = schema + "." + cell
	}
	name, err := parseTable(cell)
	if err != nil {
		return "", err
	}
	if text := r.cell(t.columns.at(colReferences)); !isNothing(text) {
		t.references = append(t.references, referenceCell{name.String(), text, r.line})
	}
	return name.String(), t.declare(name, r.line)
}

func (t *tally) declare(name tableName, line int) error {
	full := name.String()
	if !name.quoted {
		if err := t.tables.add(full, line); err != nil {
			return err
		}
		if strings.ContainsFunc(full, func(r rune) bool { return 'A' <= r && r <= 'Z' }) {
			t.capitals = append(t.capitals, full)
		}
	}
	t.usage.table(full)
	if len(t.usage.Tables) > MaxTables {
		return fmt.Errorf("more than the limit of %d tables; plan unrelated schemas separately", MaxTables)
	}
	return nil
}

func (t *tally) addApplication(a Application, line int) error {
	if home, known := t.homes[a.Name]; known && home.text == a.Database {
		return nil
	}
	if err := cmp.Or(checkText(a.Name), checkText(a.Database), t.applications.add(a.Name, line), t.databases.add(a.Database, line), checkDatabase(a.Database)); err != nil {
		return err
	}
	if home, known := t.homes[a.Name]; known {
		return fmt.Errorf("%s has the database %s here but %s on line %d; an application has one preferred database, so choose one or list it as two applications",
			quote(a.Name), a.Database, home.text, home.line)
	}
	if len(t.databases) > MaxDatabases {
		return fmt.Errorf("more than the limit of %d databases", MaxDatabases)
	}
	t.homes[a.Name] = spelling{a.Database, line}
	return nil
}

// addEntry merges rows that repeat or complete each other. Two different counts
// could be parts of a sum or a correction, so they are refused.
func (t *tally) addEntry(table string, e entry) error {
	if e.idle() {
		return nil
	}
	if t.entries[table] == nil {
		t.entries[table] = map[string]*entry{}
	}
	old := t.entries[table][e.Application]
	if old == nil {
		t.entries[table][e.Application] = &e
		return nil
	}
	if old.Writes.N > 0 && e.Writes.N > 0 {
		if old.Writes != e.Writes {
			return fmt.Errorf("line %d gives other writes for %s by %s; keep one row, with the total", old.line, table, quote(e.Application))
		}
		if !e.Writes.Mark {
			t.repeated = append(t.repeated, table+" by "+e.Application)
		}
	} else if e.Writes.N > 0 {
		old.Writes = e.Writes
		old.line = e.line
	}
	if e.MaxLatency.urgency() > old.MaxLatency.urgency() {
		old.MaxLatency = e.MaxLatency
	}
	return nil
}

func (t *tally) finish() (*Usage, error) {
	u := t.usage
	for _, name := range slices.Sorted(maps.Keys(t.entries)) {
		entries := slices.SortedFunc(maps.Values(t.entries[name]), func(a, b *entry) int { return cmp.Compare(a.Application, b.Application) })
		if err := checkComparable(name, entries); err != nil {
			return nil, err
		}
		for _, e := range entries {
			u.Tables[name].Uses = append(u.Tables[name].Uses, e.Use)
		}
	}
	for _, database := range t.databases {
		u.Databases = append(u.Databases, database.text)
	}
	slices.Sort(u.Databases)
	rowless, err := t.resolveReferences()
	if err != nil {
		return nil, err
	}
	u.note("repeated rows were counted once", t.repeated)
	u.note("referenced, but without a row of their own, so nobody is known to write them", rowless)
	u.note("capitals are kept, so check that the catalog has them too", t.capitals)
	u.note("left out, because each database keeps its own", u.dropPrivate())
	return u, nil
}

// checkComparable refuses a table whose election would weigh a mark against a count.
func checkComparable(table string, entries []*entry) error {
	var marks, counts []*entry
	databases := map[string]bool{}
	for _, e := range entries {
		switch {
		case e.Writes.N == 0:
			continue
		case e.Writes.Mark:
			marks = append(marks, e)
		default:
			counts = append(counts, e)
		}
		databases[e.Database] = true
	}
	if marks == nil || counts == nil || len(databases) == 1 {
		return nil
	}
	return &LineError{marks[0].line, fmt.Errorf("the writes of %s are a mark here but a count on line %d, and the two cannot be compared; use one kind for this table",
		table, counts[0].line)}
}

// dropPrivate removes the tables that must never be shared, and returns their names.
func (u *Usage) dropPrivate() (dropped []string) {
	for name, table := range u.Tables {
		table.References = slices.DeleteFunc(table.References, isPrivate)
		if isPrivate(name) {
			dropped = append(dropped, name)
			delete(u.Tables, name)
		}
	}
	return dropped
}
