package batch

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/testbed/records"
)

// The tables of these tests have a key and a value. Their OIDs are their fingerprints too.
const (
	plain      = 1
	triggered  = 2
	partitionA = 3
	partitionB = 4
	unique     = 5
)

func target(oid uint32) *table.Target {
	columns := []table.Column{{Place: 0, Name: "id"}, {Place: 1, Name: "v"}}
	t := &table.Target{
		Replica:        &catalog.ReplicaTable{Table: catalog.Table{OID: oid}},
		Fingerprint:    oid,
		Width:          len(columns),
		Columns:        columns,
		Identity:       columns[:1],
		NeedsRowOrder:  oid == triggered || oid == partitionA || oid == partitionB,
		HasOtherUnique: oid == unique,
	}
	t.Root = oid
	if oid == partitionB {
		t.Root = partitionA
	}
	return t
}

func in(oid uint32) change.Record { return records.Table(oid, oid) }

func insert(id, v string) change.Record {
	return records.Change(change.Insert, nil, records.Row(id, v))
}

func update(id, v string) change.Record {
	return records.Change(change.Update, nil, records.Row(id, v))
}

func remove(id string) change.Record {
	return records.Change(change.Delete, records.Row(id, records.Null), nil)
}

func describe(oid uint32, version uint64) change.Record {
	body, _ := json.Marshal(catalog.Entry{Version: version, Table: catalog.Table{OID: oid}})
	return change.Record{Kind: change.Describe, Body: body}
}

// run plans a batch of transactions, and returns a line for each thing that the plans ask for.
func run(p *Planner, transactions ...[]change.Record) (lines []string, _ error) {
	for _, body := range transactions {
		script := records.Transaction(body...)
		for more := true; more; {
			plan, err := p.Next(script)
			if err != nil {
				return lines, err
			}
			lines = append(lines, show(plan)...)
			if plan.NeedTable != 0 {
				if err := p.Use(target(plan.NeedTable)); err != nil {
					return lines, err
				}
			}
			more = !plan.EndsTransaction
		}
	}
	return append(lines, show(Plan{Writes: p.Flush()})...), nil
}

func show(plan Plan) (lines []string) {
	if plan.Bulk.Table != nil {
		lines = append(lines, fmt.Sprintf("bulk %d last=%t", len(plan.Bulk.Rows), plan.Bulk.Last))
	}
	for _, w := range plan.Writes {
		lines = append(lines, showWrite(w))
	}
	if len(plan.Schema) > 0 {
		lines = append(lines, fmt.Sprintf("schema %d entries", len(plan.Schema)))
	}
	if plan.NeedTable != 0 {
		lines = append(lines, fmt.Sprintf("need %d", plan.NeedTable))
	}
	return lines
}

func showWrite(w Write) string {
	line := fmt.Sprintf("%c %d", w.Kind, w.Table.OID())
	rows := w.New
	if w.Kind == change.Delete {
		rows = w.Old
	}
	if len(rows) > 3 {
		return fmt.Sprintf("%s %d rows", line, len(rows))
	}
	for _, row := range rows {
		line += " " + string(row[0].Text) + string(row[1].Text)
	}
	if w.MayBeMove {
		line += " move"
	}
	return line
}

func TestPlans(t *testing.T) {
	type txn = []change.Record
	for _, test := range []struct {
		name         string
		order        Order
		sequential   map[uint32]bool
		only         map[uint32]bool
		transactions []txn
		want         string
	}{{
		name:         "changes to a key are merged across transactions",
		transactions: []txn{{in(plain), insert("1", "a"), update("2", "a")}, {in(plain), update("1", "b"), remove("2"), remove("3"), insert("3", "c")}},
		want:         "need 1; D 1 2 3; I 1 1b 3c",
	}, {
		name:         "a row that comes and goes is not written",
		transactions: []txn{{in(plain), insert("1", "a"), remove("1")}},
		want:         "need 1",
	}, {
		name:         "a truncate keeps its place",
		transactions: []txn{{in(plain), insert("1", "a"), {Kind: change.Truncate}, insert("1", "b")}},
		want:         "need 1; I 1 1a; T 1; I 1 1b",
	}, {
		name:         "triggers see each change, after the earlier ones of other tables",
		transactions: []txn{{in(plain), insert("1", "a"), in(triggered), update("1", "a"), update("1", "b"), in(plain), insert("2", "a")}},
		want:         "need 1; need 2; I 1 1a; U 2 1a; U 2 1b; I 1 2a",
	}, {
		name:         "a delete before an insert into a sibling may be a move",
		transactions: []txn{{in(partitionA), remove("1"), remove("2"), in(partitionB), insert("2", "a")}},
		want:         "need 3; need 4; D 3 1; D 3 2 move; I 4 2a",
	}, {
		name:         "rows that have traded unique values keep their order",
		sequential:   map[uint32]bool{unique: true},
		transactions: []txn{{in(unique), update("2", "a"), update("1", "b"), update("2", "c")}},
		want:         "need 5; U 5 2a; U 5 1b; U 5 2c",
	}, {
		name:         "one by one",
		order:        OneByOne,
		transactions: []txn{{in(plain), insert("1", "a"), insert("2", "b")}},
		want:         "need 1; I 1 1a; I 1 2b",
	}, {
		name:         "each DDL statement comes between its rows, and has the table inspected again",
		transactions: []txn{{in(plain), insert("1", "a"), describe(plain, 7), describe(unique, 7), describe(plain, 8), in(plain), insert("2", "b")}},
		want:         "need 1; I 1 1a; schema 2 entries; schema 1 entries; need 1; I 1 2b",
	}, {
		name:         "a schema change at the end of a transaction",
		transactions: []txn{{describe(plain, 7)}},
		want:         "schema 1 entries",
	}, {
		name:         "on the way to a copy, only the kept tables count",
		only:         map[uint32]bool{plain: true},
		transactions: []txn{{in(unique), insert("1", "a"), describe(unique, 7), in(plain), insert("2", "b")}},
		want:         "need 1; I 1 2b",
	}} {
		t.Run(test.name, func(t *testing.T) {
			p := NewPlanner(test.order, test.sequential)
			p.Only(test.only)
			lines, err := run(p, test.transactions...)
			if got := strings.Join(lines, "; "); err != nil || got != test.want {
				t.Errorf("got %q, %v\nwant %q", got, err, test.want)
			}
		})
	}
}

func TestLongRunOfInsertsGoesInBoundedBulkPlans(t *testing.T) {
	// Each of these records has 1,028 bytes, so 64 of them fill a plan.
	large := insert("1", strings.Repeat("x", 1023))
	body := slices.Concat([]change.Record{in(plain)}, slices.Repeat([]change.Record{large}, bulkAfter+130), []change.Record{update("2", "a")})
	p := NewPlanner(Compacted, nil)
	lines, err := run(p, body)
	want := []string{"need 1", "I 1 5000 rows", "bulk 64 last=false", "bulk 64 last=false", "bulk 2 last=true", "U 1 2a"}
	if err != nil || !slices.Equal(lines, want) {
		t.Errorf("got %q, %v\nwant %q", lines, err, want)
	}
	if !p.IsFull() {
		t.Error("the batch would take further transactions")
	}
}

func TestTransactionThatGoesAloneIsLoadedInBulkSooner(t *testing.T) {
	p := NewPlanner(Compacted, nil)
	p.GoAlone()
	lines, err := run(p, append([]change.Record{in(plain)}, slices.Repeat([]change.Record{insert("1", "a")}, bulkAfterIfAlone+7)...))
	if want := []string{"need 1", "I 1 300 rows", "bulk 7 last=true"}; err != nil || !slices.Equal(lines, want) {
		t.Errorf("got %q, %v\nwant %q", lines, err, want)
	}
}

func TestLongBatchHasGrowingPlansThatEndWithTransactions(t *testing.T) {
	p := NewPlanner(Compacted, nil)
	p.Lengthen()
	_, err := run(p, []change.Record{in(plain)})
	// With its overhead, each transaction is a little over a quarter of the first plan.
	half := strings.Repeat("x", firstPlanSize/8)
	var ends []int
	for n := 1; err == nil && !p.IsFull(); n++ {
		var plan Plan
		plan, err = p.Next(records.Transaction(in(plain), update("1", half), update("2", half)))
		if !plan.EndsTransaction || !plan.MayOverlap() {
			t.Fatalf("transaction %d has several plans, or one that must run by itself", n)
		}
		if !plan.IsEmpty() {
			ends = append(ends, n)
		}
	}
	if want := []int{4, 20, 56, 92, 128, 164}; err != nil || !slices.Equal(ends, want) {
		t.Errorf("the plans end with the transactions %v (%v), want %v", ends, err, want)
	}
}

func TestHugeValueIsWrittenBeforeTheNextIsRead(t *testing.T) {
	p := NewPlanner(Compacted, nil)
	_, err := run(p, []change.Record{in(plain)})
	plan, next := p.Next(records.Transaction(in(plain), update("1", strings.Repeat("x", 2*maxSize))))
	if err != nil || next != nil || plan.IsEmpty() || plan.MayOverlap() {
		t.Errorf("the plan has %d writes and may overlap: %t (%v, %v)", len(plan.Writes), plan.MayOverlap(), err, next)
	}
}

func TestLargeTransactionIsPlannedInParts(t *testing.T) {
	large := update("1", strings.Repeat("x", maxSize/2))
	lines, err := run(NewPlanner(Compacted, nil), []change.Record{in(plain), large, large, update("1", "a")})
	if err != nil || len(lines) != 3 || lines[2] != "U 1 1a" {
		t.Errorf("got %d steps and %v, want the last update in a write of its own", len(lines), err)
	}
}

func TestRecordsThatDoNotFit(t *testing.T) {
	narrow := records.Change(change.Insert, nil, records.Row("1"))
	for name, test := range map[string]struct {
		body []change.Record
		want error
	}{
		"other columns":          {[]change.Record{records.Table(plain, 99)}, table.NeedsCopyError{OID: plain}},
		"other columns later on": {[]change.Record{in(plain), records.Table(plain, 99)}, table.NeedsCopyError{OID: plain}},
		"a short row":            {[]change.Record{in(plain), narrow}, change.ErrMalformed},
		"a delete without a key": {[]change.Record{in(plain), records.Change(change.Delete, nil, nil)}, change.ErrMalformed},
		"an unknown record":      {[]change.Record{{Kind: '?'}}, change.ErrMalformed},
	} {
		if _, err := run(NewPlanner(Compacted, nil), test.body); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}
