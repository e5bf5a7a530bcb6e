package projection

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/testbed/records"
)

const tableOID, firstLeaf, secondLeaf, otherOID = 20000, 20001, 20002, 20009

// item has the key (id, region).
func item() *catalog.Table {
	t := &catalog.Table{OID: tableOID, Schema: "public", Name: "item", Key: []int16{1, 2}, Full: true}
	for i, name := range []string{"id", "region", "story", "shown", "pay"} {
		t.Columns = append(t.Columns, catalog.Column{Num: int16(i + 1), Name: name, Type: "text"})
	}
	return t
}

// partitions returns item as a partitioned table, and two leaves. The second has its columns in reverse.
func partitions() (root *catalog.Table, leaves []*catalog.Table) {
	root = item()
	root.PartitionBy = "LIST (region)"
	for _, oid := range []uint32{firstLeaf, secondLeaf} {
		leaf := item()
		leaf.OID = oid
		leaf.Parents = []catalog.Table{*root}
		leaves = append(leaves, leaf)
	}
	slices.Reverse(leaves[1].Columns)
	return root, leaves
}

// evaluator takes a filter to mean that shown is "y", and an expression to be its one column in upper case.
func evaluator(p *Plan) Evaluator {
	return func(inputs []change.Row) ([]change.Row, error) {
		names := catalog.Names(p.Inputs())
		computed := make([]change.Row, len(inputs))
		for i, input := range inputs {
			text := func(name string) string { return string(input[slices.Index(names, name)].Text) }
			if p.Filter != "" && text("shown") != "y" {
				continue
			}
			computed[i] = change.Row{}
			for _, o := range p.computed(p.Table) {
				computed[i] = append(computed[i], records.Row(strings.ToUpper(text(p.Table.ColumnsIn(o.SQL)[0])))...)
			}
		}
		return computed, nil
	}
}

// row reads values that have commas between them. The empty one is NULL, and ~ is unchanged.
func row(text string) change.Row {
	if text == "" {
		return nil
	}
	return records.Row(strings.Split(strings.ReplaceAll(text, "~", records.Unchanged), ",")...)
}

func printRow(r change.Row) string {
	texts := make([]string, len(r))
	for i, v := range r {
		texts[i] = string(v.Text)
		if isUnchanged(v) {
			texts[i] = "~"
		}
	}
	return strings.Join(texts, ",")
}

func insert(next string) change.Record { return records.Change(change.Insert, nil, row(next)) }
func update(old, next string) change.Record {
	return records.Change(change.Update, row(old), row(next))
}
func remove(old string) change.Record { return records.Change(change.Delete, row(old), nil) }
func rowsOf(t *catalog.Table) change.Record {
	return records.Table(t.OID, uint32(t.Fingerprint()))
}

func described(entry catalog.Entry) change.Record {
	body, _ := json.Marshal(entry) // descriptions always encode
	return change.Record{Kind: change.Describe, Body: body}
}

func transaction(lsn uint64, body ...change.Record) []byte {
	txn := change.Transaction{CommitStart: lsn}
	log := change.AppendBegin(nil, txn)
	for _, record := range body {
		log = record.Append(log)
	}
	return change.AppendCommit(log, txn, lsn+1)
}

// outcome is a record of a projection, decoded.
type outcome struct {
	kind      change.Kind
	old, next change.Row
	entry     catalog.Entry
}

func project(s *State, log []byte, from uint64) (outcomes []outcome, _ error) {
	columns := s.Table
	segments, err := s.Project(log, from, evaluator(s.Plan))
	for _, segment := range segments {
		for rest := segment.Records; len(rest) > 0 && err == nil; {
			var record change.Record
			record, rest, _ = change.Next(rest) // a malformed one has no rows
			o := outcome{kind: record.Kind}
			switch record.Kind {
			case change.Table:
				if id, fingerprint, _ := record.Table(); id != s.Plan.ID || fingerprint != uint32(columns.Fingerprint()) {
					err = errors.New("rows do not fit the last description")
				}
				continue
			case change.Describe:
				err = json.Unmarshal(record.Body, &o.entry)
				columns = o.entry.Table
			case change.Insert, change.Update, change.Delete:
				o.old, o.next, _, err = record.Rows(nil)
			}
			outcomes = append(outcomes, o)
		}
	}
	return outcomes, err
}

// printed returns what a log comes to, such as "U old>new; I >new", or "copy".
func printed(t *testing.T, s *State, log []byte, from uint64) string {
	t.Helper()
	outcomes, err := project(s, log, from)
	if errors.Is(err, catalog.ErrNeedCopy) {
		return "copy"
	}
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, o := range outcomes {
		switch o.kind {
		case change.Describe:
			lines = append(lines, fmt.Sprint("S ", catalog.Names(o.entry.Table.Columns)))
		case change.Truncate:
			lines = append(lines, "T")
		default:
			lines = append(lines, fmt.Sprintf("%c %s>%s", o.kind, printRow(o.old), printRow(o.next)))
		}
	}
	return strings.Join(lines, "; ")
}

func TestChangesOfAProjection(t *testing.T) {
	for _, c := range []struct {
		name           string
		record         change.Record
		keyed, keyless string
	}{
		{"an insert", insert("1,r,a,y,5"), "I >a,1,r", "I >a,A"},
		{"an insert outside", insert("1,r,a,n,5"), "", ""},
		{"a delete", remove("1,r,a,y,5"), "D ,1,r>", "D a,A>"},
		{"a delete outside", remove("1,r,a,,5"), "", ""},
		{"an update", update("1,r,a,y,5", "1,r,,y,5"), "U >,1,r", "U a,A>,"},
		{"an update outside", update("1,r,a,n,5", "2,r,b,,5"), "", ""},
		{"a withheld column", update("1,r,a,y,5", "1,r,~,y,6"), "", ""},
		{"a new key", update("1,r,a,y,5", "2,r,~,y,5"), "U ,1,r>a,2,r", ""},
		{"entering with a large value", update("1,r,a,n,5", "2,r,~,y,5"), "I >a,2,r", "I >a,A"},
		{"leaving with a new key", update("1,r,a,y,5", "2,r,b,n,5"), "D ,1,r>", "D a,A>"},
		{"a truncate", change.Record{Kind: change.Truncate}, "T", "T"},
		{"no old row", update("", "1,r,a,y,5"), "copy", "copy"},
		{"an old row in part", update("1,r,~,y,5", "2,r,~,y,5"), "copy", "copy"},
		{"a new row in part", insert("1,r,~,y,5"), "copy", "copy"},
		{"a narrow row", insert("1,r"), "copy", "copy"},
	} {
		log := transaction(1, rowsOf(item()), c.record)
		expect(t, c.name, printed(t, stateOf(item(), "shown", "story", "id", "region"), log, 0), c.keyed)
		expect(t, c.name+", keyless", printed(t, stateOf(item(), "shown", "story", "(story) AS loud"), log, 0), c.keyless)
	}
}

func TestLargeValueThatStaysIsNotSent(t *testing.T) {
	log := transaction(1, rowsOf(item()), update("1,r,a,y,5", "~,r,~,y,6"))
	expect(t, "the update", printed(t, stateOf(item(), ""), log, 0), "U >1,r,~,y,6")
}

func TestEqualInputsAreEvaluatedOnce(t *testing.T) {
	s := stateOf(item(), "shown", "id")
	log := transaction(1, rowsOf(item()), insert("1,r,a,y,5"), insert("2,r,b,y,5"), insert("3,r,b,,5"), update("4,r,a,n,5", "4,r,a,n,6"))
	failure := errors.New("refused")
	segments, err := s.Project(log, 0, func(inputs []change.Row) ([]change.Row, error) {
		expect(t, "inputs", inputs, []change.Row{records.Row("y"), records.Row(records.Null)})
		return nil, failure
	})
	if segments != nil || !errors.Is(err, failure) {
		t.Errorf("a failed evaluation gives %v, %v", segments, err)
	}
}

func TestTransactionsBeforeThePositionArePassedOver(t *testing.T) {
	old := transaction(9, records.Table(tableOID, 123), insert("1"), described(catalog.Entry{Table: *item(), Contents: catalog.Unlogged}))
	log := slices.Concat(old, transaction(10, rowsOf(item()), insert("2,r,a,y,5")))
	expect(t, "from 10", printed(t, stateOf(item(), "", "id"), log, 10), "I >2")
	expect(t, "from 9", printed(t, stateOf(item(), "", "id"), log, 9), "copy")
}

func TestRowsFromBeforeAColumnWasAdded(t *testing.T) {
	earlier := item()
	earlier.Columns = earlier.Columns[:4]
	log := transaction(1, rowsOf(earlier), insert("1,r,a,y"))
	expect(t, "without the column", printed(t, stateOf(item(), "shown", "id"), log, 0), "I >1")
	expect(t, "with it", printed(t, stateOf(item(), "shown", "id", "pay"), log, 0), "copy")
	earlier.Full = false
	expect(t, "without whole old rows", printed(t, stateOf(item(), "", "id"), transaction(1, rowsOf(earlier), insert("1,r,a,y")), 0), "copy")
}

func TestSchemaChangesOfAProjection(t *testing.T) {
	for _, c := range []struct {
		name        string
		edit        func(*catalog.Entry)
		next        string
		listed, all string
	}{
		{"nothing", func(*catalog.Entry) {}, "2,r,a,y,5", "I >2,a", "I >2,r,a,y,5"},
		{"a new column", func(e *catalog.Entry) {
			e.Table.Columns = append(e.Table.Columns, catalog.Column{Num: 6, Name: "new"})
		}, "2,r,a,y,5,x", "I >2,a", "S [id region story shown pay new]; I >2,r,a,y,5,x"},
		{"a withheld column dropped", func(e *catalog.Entry) {
			e.Table.Columns = e.Table.Columns[:4]
		}, "2,r,a,y", "I >2,a", "S [id region story shown]; I >2,r,a,y"},
		{"a given column altered", func(e *catalog.Entry) {
			e.Table.Columns[2].NotNull = true
		}, "2,r,a,y,5", "S [id story]; I >2,a", "S [id region story shown pay]; I >2,r,a,y,5"},
		{"a given column renamed", func(e *catalog.Entry) {
			e.Table.Columns[2].Name = "tale"
		}, "2,r,a,y,5", "copy", "S [id region tale shown pay]; I >2,r,a,y,5"},
		{"the filter's column retyped", func(e *catalog.Entry) { e.Table.Columns[3].Type = "boolean" }, "2,r,a,y,5", "copy", "copy"},
		{"a rewrite", func(e *catalog.Entry) { e.Contents = catalog.Unlogged }, "2,r,a,y,5", "copy", "copy"},
		{"a drop", func(e *catalog.Entry) { e.Fate = catalog.Dropped }, "2,r,a,y,5", "copy", "copy"},
		{"another table's rewrite", func(e *catalog.Entry) { e.Table.OID, e.Contents = otherOID, catalog.Unlogged }, "2,r,a,y,5", "", ""},
	} {
		entry := catalog.Entry{Table: *item()}
		c.edit(&entry)
		log := transaction(1, described(entry), rowsOf(&entry.Table), insert(c.next))
		expect(t, c.name, printed(t, stateOf(item(), "shown", "id", "story"), log, 0), c.listed)
		expect(t, c.name+", all columns", printed(t, stateOf(item(), "shown"), log, 0), c.all)
	}
}

func TestPartitionsOfAProjection(t *testing.T) {
	root, leaves := partitions()
	first, second := rowsOf(leaves[0]), rowsOf(leaves[1])
	added := *leaves[0]
	added.OID = otherOID
	detached := *leaves[0]
	detached.Parents = nil
	rejoined := *leaves[0]
	rejoined.Joined = "later"
	for _, c := range []struct {
		name string
		log  []change.Record
		want string
	}{
		{"a move", []change.Record{first, remove("1,r,a,y,5"), second, insert("5,y,a,s,1")}, "U 1,r>1,s"},
		{"a move out of the filter", []change.Record{first, remove("1,r,a,y,5"), second, insert("5,n,a,s,1")}, "D 1,r>"},
		{"another row", []change.Record{first, remove("1,r,a,y,5"), second, insert("5,y,a,s,2")}, "D 1,r>; I >2,s"},
		{"the same partition", []change.Record{first, remove("1,r,a,y,5"), insert("1,r,a,y,5")}, "D 1,r>; I >1,r"},
		{"a change between", []change.Record{first, remove("1,r,a,y,5"), records.Table(otherOID, 0), second, insert("5,y,a,s,1")}, "D 1,r>; I >1,s"},
		{"a truncate", []change.Record{first, {Kind: change.Truncate}}, "copy"},
		{"a new one", []change.Record{described(catalog.Entry{Table: added, Contents: catalog.Empty}), rowsOf(&added), insert("1,t,a,y,5")}, "S [id region]; I >1,t"},
		{"one with rows", []change.Record{described(catalog.Entry{Table: added})}, "copy"},
		{"one detached", []change.Record{described(catalog.Entry{Table: detached})}, "copy"},
		{"one attached again", []change.Record{described(catalog.Entry{Table: rejoined})}, "copy"},
	} {
		s := NewState(planOf(root, "shown", "id", "region"), root, leaves)
		expect(t, c.name, printed(t, s, transaction(1, c.log...), 0), c.want)
	}
}
