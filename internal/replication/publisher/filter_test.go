package publisher

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/testbed/testdb"
	"satchel/store"
)

// received lists a chunk's rows by the number that each starts with, and its descriptions by name and fate.
func received(t *testing.T, c change.Chunk) (items []string) {
	records, err := c.Records()
	for err == nil && len(records) > 0 {
		var r change.Record
		r, records, err = change.Next(records)
		switch r.Kind {
		case change.Insert:
			number, _, _ := strings.Cut(string(r.Body), " ")
			items = append(items, number)
		case change.Describe:
			var e catalog.Entry
			err = json.Unmarshal(r.Body, &e)
			items = append(items, fmt.Sprintf("%s %s %d", e.Table.Path[0], e.Fate, len(e.Table.Columns)))
		}
	}
	testdb.Must(t, err)
	return items
}

// The queue merges and trims chunks under a reader that comes and goes, while two
// tables are renamed into and out of the map.
func TestAReplicaGetsItsRowsOnceAndNoOthers(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		queue, err := store.Open(filepath.Join(t.TempDir(), "queue"), func(int64) int64 { return 1 << 40 }, slog.New(slog.DiscardHandler))
		testdb.Must(t, err)
		at := change.Position{Epoch: 1, LSN: 1}
		queue.SetReplicas([]string{"replica"})
		testdb.Must(t, queue.Restart(at))
		builder := change.NewBuilder(at, func(c change.Chunk, records []byte) error { return queue.Append(t.Context(), c.With(records)) })
		f := filter{flows: func(t placement.Table) bool { return t.Path[0] == "shared" }, tables: map[uint32]bool{1: true}, sentThrough: at}
		next := change.Cursor{After: at}
		reader := queue.Reader(next)
		shared := []bool{true, false}

		var want, got []string
		read := func() {
			for more := true; more; {
				chunks, _, err := reader.Read()
				testdb.Must(t, err)
				more = len(chunks) > 0
				for _, c := range chunks {
					if c, err = f.apply(c); err != nil || c.Start() != next {
						t.Fatalf("seed %d: a chunk starts at %v, want %v (%v)", seed, c.Start(), next, err)
					}
					next = c.End()
					got = append(got, received(t, c)...)
				}
			}
			queue.Acknowledge("replica", next.After)
		}
		for n := range uint64(120) {
			builder.Begin(change.Transaction{CommitStart: 10 * (n + 1), Time: int64(n + 1)})
			for i := range random.IntN(4) {
				oid := random.IntN(2)
				if random.IntN(15) == 0 {
					shared[oid] = !shared[oid]
					name := map[bool]string{true: "shared", false: "private"}[shared[oid]]
					entry, _ := json.Marshal(catalog.Entry{Table: catalog.Table{OID: uint32(oid + 1), Table: placement.Named(name), Columns: make([]catalog.Column, 1)}})
					testdb.Must(t, builder.Describe(entry))
					want = append(want, map[bool]string{true: "shared  1", false: "private left 0"}[shared[oid]])
				}
				number := fmt.Sprint(n, "/", i)
				padding := 1
				if random.IntN(25) == 0 {
					padding = change.ChunkSize
				}
				testdb.Must(t, builder.Change(uint32(oid+1), 0, change.Record{Kind: change.Insert, Body: []byte(number + strings.Repeat(" ", padding))}))
				if shared[oid] {
					want = append(want, number)
				}
			}
			testdb.Must(t, builder.Commit(10*(n+1)+5))
			testdb.Must(t, builder.Flush())
			switch random.IntN(6) {
			case 0:
				read()
			case 1:
				testdb.Must(t, queue.Flush())
			}
		}
		read()
		testdb.Must(t, queue.Close())
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d: got\n%v, want\n%v", seed, got, want)
		}
	}
}
