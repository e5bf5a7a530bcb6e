package publisher

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/projection"
	"satchel/internal/replication/projector"
	"satchel/internal/testbed/records"
	"satchel/internal/testbed/testdb"
)

const sourceOID, neighbourOID, feedID = 20000, 20001, 1

func sourceTable() *catalog.Table {
	return &catalog.Table{OID: sourceOID, Table: placement.Named("source"), Key: []int16{1}, Full: true, Columns: []catalog.Column{
		{Num: 1, Name: "id"}, {Num: 2, Name: "shown"}, {Num: 3, Name: "padding"},
	}}
}

// fedReplica is one replica's stream. Its projection has the ids of the rows in which shown is its own word.
type fedReplica struct {
	filter
	next        change.Cursor
	evaluations int
	// got has each row as "commit table id". Rows count once their transaction has ended.
	got, open []string
	commit    uint64
}

func newFedReplica(shared *sharedWork, word string, at, copiedAt change.Position, whole ...uint32) *fedReplica {
	table := sourceTable()
	plan := &projection.Plan{ID: feedID, Table: table, Query: projection.Query{
		Outputs: []projection.Output{{Name: "id", Source: "id", SQL: "id"}}, Filter: "(shown = '" + word + "')",
	}}
	state := projection.NewState(plan, table, []*catalog.Table{table})
	r := &fedReplica{next: change.Cursor{After: at}}
	r.filter = filter{flows: func(placement.Table) bool { return false }, tables: setOf(whole), sentThrough: at, shared: shared}
	r.feeds = []*feed{{Projection: &projector.Projection{State: state, Rule: placement.Rule{Match: []string{"given"}}}, from: copiedAt}}
	r.evaluate = func(_ *projection.State, inputs []change.Row) ([]change.Row, error) {
		r.evaluations++
		computed := make([]change.Row, len(inputs))
		for i, input := range inputs {
			if string(input[0].Text) == word {
				computed[i] = change.Row{}
			}
		}
		return computed, nil
	}
	return r
}

// receive passes the chunks through the filter, and requires that what comes out is a chain of well-formed ones.
func (r *fedReplica) receive(t *testing.T, chunks []change.Chunk) {
	t.Helper()
	var table uint32
	for _, c := range chunks {
		if c.After.Before(r.next.After) && !r.next.After.Before(c.Last) {
			continue
		}
		c, err := r.apply(c)
		testdb.Must(t, err)
		if c.Start() != r.next {
			t.Fatalf("a chunk starts at %v, want %v", c.Start(), r.next)
		}
		r.next = c.End()
		rest, err := c.Records()
		for err == nil && len(rest) > 0 {
			var record change.Record
			record, rest, err = change.Next(rest)
			testdb.Must(t, err)
			if (record.Kind == change.Begin) != (r.commit == 0) {
				t.Fatalf("a record %c is out of place", record.Kind)
			}
			switch record.Kind {
			case change.Begin:
				var txn change.Transaction
				txn, err = record.Begin()
				r.commit = txn.CommitStart
			case change.Table:
				table, _, err = record.Table()
			case change.Insert:
				var row change.Row
				_, row, _, err = record.Rows(nil)
				r.open = append(r.open, fmt.Sprintf("%d %d %s", r.commit, table, row[0].Text))
				if !slices.Contains(c.Tables, table) || table == feedID && len(row) != 1 {
					t.Fatalf("a chunk of the tables %v has %d values for %d", c.Tables, len(row), table)
				}
			case change.Describe:
				r.open = append(r.open, fmt.Sprint("described, and marked so: ", c.Schema))
			case change.Commit:
				r.got = append(r.got, r.open...)
				r.open = nil
				r.commit = 0
			}
		}
		testdb.Must(t, err)
	}
}

// loggedRow is an insert at the origin.
type loggedRow struct {
	commit    uint64
	table     uint32
	id, shown string
}

// randomLog returns merged chunks, some of them parts of large transactions. It also returns the position after each commit.
func randomLog(t *testing.T, random *rand.Rand) (chunks []change.Chunk, rows []loggedRow, positions []change.Position) {
	positions = []change.Position{{Epoch: 1, LSN: 1}}
	builder := change.NewBuilder(positions[0], func(c change.Chunk, records []byte) error {
		chunks = append(chunks, c.With(records))
		return nil
	})
	for commit := uint64(10); commit <= 300; commit += 10 {
		builder.Begin(change.Transaction{CommitStart: commit})
		isLarge := random.IntN(10) == 0
		for range 1 + random.IntN(8) {
			row := loggedRow{commit, sourceOID, fmt.Sprint(len(rows)), []string{"y", "n"}[random.IntN(2)]}
			if random.IntN(3) == 0 {
				row.table = neighbourOID
			}
			padding := " "
			if isLarge {
				padding = strings.Repeat(" ", change.ChunkSize/2)
			}
			rows = append(rows, row)
			insert := records.Change(change.Insert, nil, records.Row(row.id, row.shown, padding))
			testdb.Must(t, builder.Change(row.table, uint32(sourceTable().Fingerprint()), insert))
		}
		testdb.Must(t, errors.Join(builder.Commit(commit+5), builder.Flush()))
		positions = append(positions, change.Position{Epoch: 1, LSN: commit + 5})
	}
	chunks, err := change.Merge(chunks)
	testdb.Must(t, err)
	return chunks, rows, positions
}

// Replicas with other filters, tables, positions and waiting copies share one origin's work.
func TestEachReplicaGetsItsProjectedRowsOnce(t *testing.T) {
	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 0))
		chunks, rows, positions := randomLog(t, random)
		shared := newSharedWork()
		for range 10 {
			word := []string{"y", "n"}[random.IntN(2)]
			at := positions[random.IntN(10)]
			copiedAt := []change.Position{{}, positions[random.IntN(len(positions))]}[random.IntN(2)]
			whole := [][]uint32{nil, {neighbourOID}, {sourceOID, neighbourOID}}[random.IntN(3)]
			var want []string
			for _, row := range rows {
				if row.commit > at.LSN && slices.Contains(whole, row.table) {
					want = append(want, fmt.Sprint(row.commit, row.table, " ", row.id))
				}
				if row.commit > max(at.LSN, copiedAt.LSN) && row.table == sourceOID && row.shown == word {
					want = append(want, fmt.Sprint(row.commit, feedID, " ", row.id))
				}
			}
			r := newFedReplica(shared, word, at, copiedAt, whole...)
			r.receive(t, chunks)
			// A projection's rows follow the run of its table's. They keep their order among all other rows.
			for _, apart := range []uint32{sourceOID, feedID} {
				isApart := func(row string) bool { return strings.Fields(row)[1] == fmt.Sprint(apart) }
				got, want := slices.DeleteFunc(slices.Clone(r.got), isApart), slices.DeleteFunc(slices.Clone(want), isApart)
				if !slices.Equal(got, want) {
					t.Fatalf("seed %d, at %v, copied at %v: got\n%q, want\n%q", seed, at, copiedAt, got, want)
				}
			}
		}
	}
}

func TestAProjectionIsEvaluatedOnceForAllReplicas(t *testing.T) {
	chunks, _, positions := randomLog(t, rand.New(rand.NewPCG(1, 0)))
	shared := newSharedWork()
	for i, whole := range [][]uint32{nil, nil, {neighbourOID}} {
		r := newFedReplica(shared, "y", positions[0], change.Position{}, whole...)
		r.receive(t, chunks)
		if len(r.got) == 0 || (r.evaluations > 0) != (i == 0) {
			t.Errorf("replica %d got %d rows, for %d evaluations", i, len(r.got), r.evaluations)
		}
	}
}

func TestEveryStreamFollowsADescriptionOfItsProjection(t *testing.T) {
	at := change.Position{Epoch: 1, LSN: 1}
	logOf := func(entry catalog.Entry) (chunks []change.Chunk) {
		builder := change.NewBuilder(at, func(c change.Chunk, records []byte) error {
			chunks = append(chunks, c.With(records))
			return nil
		})
		body, err := json.Marshal(entry)
		builder.Begin(change.Transaction{CommitStart: 10})
		testdb.Must(t, errors.Join(err, builder.Describe(body), builder.Commit(15)))
		builder.Begin(change.Transaction{CommitStart: 20})
		insert := records.Change(change.Insert, nil, records.Row("7", "y"))
		testdb.Must(t, errors.Join(builder.Change(sourceOID, uint32(entry.Table.Fingerprint()), insert), builder.Commit(25), builder.Flush()))
		return chunks
	}
	entry := catalog.Entry{Table: *sourceTable()}
	entry.Table.Columns = entry.Table.Columns[:2]
	entry.Table.Columns[0].NotNull = true
	shared := newSharedWork()
	for range 2 {
		r := newFedReplica(shared, "y", at, change.Position{})
		r.receive(t, logOf(entry))
		if !slices.Equal(r.got, []string{"described, and marked so: true", "20 1 7"}) || !r.feeds[0].Table.Columns[0].NotNull {
			t.Errorf("got %q, and the description %+v", r.got, r.feeds[0].Table)
		}
	}

	entry.Contents = catalog.Unlogged
	_, err := newFedReplica(shared, "y", at, change.Position{}).apply(logOf(entry)[0])
	if recopy, _ := errors.AsType[*recopyError](err); recopy == nil || recopy.id != feedID {
		t.Errorf("a rewrite ends the stream with %v", err)
	}
}
