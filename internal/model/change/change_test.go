package change

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func insert(text []byte) Record {
	return Record{Insert, Value{Text, text}.Append(AppendWidth(nil, 1))}
}

// build makes a chain of random transactions, and returns the texts that each inserts.
func build(t testing.TB, seed uint64, count int) (chunks []Chunk, want [][]string) {
	random := rand.New(rand.NewPCG(seed, 0))
	b := NewBuilder(Position{Epoch: 1, LSN: 1}, func(c Chunk, records []byte) error {
		chunks = append(chunks, c.With(records))
		return nil
	})
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	for i := range uint64(count) {
		b.Begin(Transaction{CommitStart: 100 * (i + 1), Time: random.Int64N(1e15), XID: uint32(i)})
		var texts []string
		for range random.IntN(4) {
			text := bytes.Repeat([]byte{byte('a' + random.IntN(26))}, []int{0, 9, 900, ChunkSize * 2 / 3}[random.IntN(4)])
			must(b.Change(uint32(1+random.IntN(3)), 0, insert(text)))
			texts = append(texts, string(text))
			if random.IntN(5) == 0 {
				must(b.Flush())
			}
			if random.IntN(20) == 0 {
				must(b.Describe([]byte("{}")))
			}
		}
		must(b.Commit(100*(i+1) + 50))
		want = append(want, texts)
	}
	must(b.Flush())
	return chunks, want
}

// replay checks what a chain promises, and returns the texts that each transaction inserts.
func replay(t *testing.T, chunks []Chunk) (got [][]string) {
	next := Cursor{After: Position{Epoch: 1, LSN: 1}}
	var txn Transaction
	for _, c := range chunks {
		c, err := ParseChunk(c.Append(nil))
		if err != nil || c.Start() != next {
			t.Fatalf("chunk starts at %v, want %v (%v)", c.Start(), next, err)
		}
		next = c.End()
		records, err := c.Records()
		begins := 0
		last := c.After
		table := uint32(0)
		for err == nil && len(records) > 0 {
			var r Record
			switch r, records, _ = Next(records); r.Kind {
			case Begin:
				txn, err = r.Begin()
				got = append(got, nil)
				begins++
			case Commit:
				last, err = r.Commit(1, txn)
			case Table:
				table, _, err = r.Table()
			case Describe:
				if !c.Schema {
					t.Fatal("a description is not announced")
				}
			default:
				var row Row
				_, row, _, err = r.Rows(nil)
				if !slices.Contains(c.Tables, table) {
					t.Fatalf("table %d is not among %v", table, c.Tables)
				}
				got[len(got)-1] = append(got[len(got)-1], string(row[0].Text))
			}
		}
		if err != nil || last != c.Last || begins > 1 && (c.Schema || !c.Whole()) {
			t.Fatalf("chunk ends at %v after %d transactions, and says %v (%v)", last, begins, c.Last, err)
		}
	}
	return got
}

func TestChunksCarryEveryTransactionWhole(t *testing.T) {
	for seed := range uint64(20) {
		chunks, want := build(t, seed, 40)
		merged, err := Merge(chunks)
		if err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(replay(t, chunks), want) || !reflect.DeepEqual(replay(t, merged), want) {
			t.Fatalf("seed %d: the transactions came back changed", seed)
		}
	}
}

func TestAHugeRowPassesUnpacked(t *testing.T) {
	want := insert(make([]byte, maxCompressed)).Append(nil)
	c, err := ParseChunk(Chunk{}.With(want).Append(nil))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := c.Records(); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
}

func TestAnyFlippedBitIsDetected(t *testing.T) {
	encoded := Chunk{Last: Position{LSN: 9}, Tables: []uint32{7}}.With(insert(make([]byte, 900)).Append(nil)).Append(nil)
	for bit := range 8 * len(encoded) {
		damaged := slices.Clone(encoded)
		damaged[bit/8] ^= 1 << (bit % 8)
		if _, err := ParseChunk(damaged); !errors.Is(err, ErrDamaged) {
			t.Fatalf("bit %d: %v", bit, err)
		}
	}
}

func TestPositionsSurviveTheirText(t *testing.T) {
	want := Position{Epoch: 1798700000000, LSN: 1<<63 + 5}
	if got, err := ParsePosition(want.String()); err != nil || got != want {
		t.Fatalf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "1", "1/", "x/1", "1/2/3", "-1/2"} {
		if _, err := ParsePosition(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
