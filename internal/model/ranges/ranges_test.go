package ranges

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/copyformat"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func hashesOf(t *testing.T, h *Hasher, rows []string) []byte {
	var file bytes.Buffer
	w := NewWriter(&file)
	for _, row := range rows {
		must(t, w.Add(h.Entry([]byte(row))))
	}
	must(t, w.Flush())
	return file.Bytes()
}

// link joins two files of hashes. It counts the bytes of the messages, and is cut at every few of them if told to.
type link struct {
	here, there         []byte
	bytes, asked, every int
}

var errCut = errors.New("cut")

func (l *link) ends() Ends {
	return Ends{
		Here: func(ctx context.Context, q Question) (Sums, error) { return q.Answer(ctx, bytes.NewReader(l.here)) },
		There: func(ctx context.Context, q Question) (Sums, error) {
			l.asked++
			if l.every > 0 && l.asked%l.every == 0 {
				return Sums{}, errCut
			}
			sums, err := carry(l, q).Answer(ctx, bytes.NewReader(l.there))
			return carry(l, sums), err
		},
	}
}

func carry[T any](l *link, message T) (received T) {
	text, _ := json.Marshal(message)
	l.bytes += len(text)
	_ = json.Unmarshal(text, &received)
	return received
}

func numbered(count int, value string) (rows []string) {
	for i := range count {
		rows = append(rows, fmt.Sprintf("%d\t%s\n", i, value))
	}
	return rows
}

func tally(rows []string) map[string]int {
	counts := map[string]int{}
	for _, row := range rows {
		counts[row]++
	}
	return counts
}

func TestOwnRowsAndAPatchMakeTheOriginsTable(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		origin := numbered(1+random.IntN(3000), "a")
		origin = append(origin, origin[:random.IntN(min(5, len(origin)))]...)
		replica := slices.Clone(origin)
		for range 1 + random.IntN(30) {
			i := random.IntN(len(replica))
			edits := [][]string{nil, {replica[i], replica[i]}, {strings.Replace(replica[i], "a", "b", 1)}, {replica[i], fmt.Sprintf("-%d\ta\n", i)}}
			replica = append(slices.Delete(replica, i, i+1), edits[random.IntN(len(edits))]...)
		}
		h := NewHasher(copyformat.Text, [][]int{nil, {0}}[seed%2], fmt.Sprint(seed))
		l := &link{here: hashesOf(t, h, replica), there: hashesOf(t, h, origin), every: 2 + random.IntN(5)}
		search := Search{Rows: int64(len(origin)), Bytes: 1 << (15 + random.IntN(15)), MostRanges: 1 + random.IntN(60)}
		differing, _, err := search.Run(t.Context(), l.ends())
		for errors.Is(err, errCut) {
			differing, _, err = search.Run(t.Context(), l.ends())
		}
		must(t, err)
		if differing.Numbers == nil {
			continue // the sample was dense
		}
		var patch strings.Builder
		rows := copyformat.Text.NewReader(strings.NewReader(strings.Join(origin, "")))
		must(t, differing.CopyRows(t.Context(), &patch, rows, bytes.NewReader(l.there)))
		made := slices.DeleteFunc(replica, func(row string) bool { return differing.Has(h.Place([]byte(row))) })
		made = slices.AppendSeq(made, strings.Lines(patch.String()))
		if !maps.Equal(tally(made), tally(origin)) || len(differing.Numbers) > search.MostRanges {
			t.Errorf("seed %d: %d ranges give %d rows for %d", seed, len(differing.Numbers), len(made), len(origin))
		}
	}
}

func TestWhatASearchCosts(t *testing.T) {
	const rows = 100_000
	h := NewHasher(copyformat.Text, []int{0}, "salt")
	origin := numbered(rows, "a")
	for _, c := range []struct {
		changed, rowSize int
		// most is the share of the table's bytes that the questions and the rows may take.
		most float64
	}{{2, 3, 0.02}, {rows / 100, 100, 0.05}, {rows / 20, 100, 0.2}, {rows / 10, 27, 0.6}, {rows / 2, 100, 1.001}, {rows, 3, 1.01}, {rows, 10_000, 1.001}} {
		l := &link{here: hashesOf(t, h, slices.Concat(numbered(c.changed, "b"), origin[c.changed:])), there: hashesOf(t, h, origin)}
		search := Search{Rows: rows, Bytes: int64(rows * c.rowSize), MostRanges: 1 << 20}
		differing, isWorthIt, err := search.Run(t.Context(), l.ends())
		must(t, err)
		sent := origin
		if isWorthIt {
			sent = slices.DeleteFunc(slices.Clone(origin), func(row string) bool { return !differing.Has(h.Place([]byte(row))) })
		}
		if cost := float64(l.bytes+len(sent)*c.rowSize) / float64(search.Bytes); cost > c.most {
			t.Errorf("%+v costs %.3f", c, cost)
		}
	}
}

func TestWhetherMostRowsDiffer(t *testing.T) {
	const rows = 20_000
	h := NewHasher(copyformat.Text, []int{0}, "salt")
	origin := numbered(rows, "a")
	for changed, want := range map[int]bool{0: false, rows / 4: false, rows * 4 / 5: true, rows: true} {
		l := &link{here: hashesOf(t, h, slices.Concat(numbered(changed, "b"), origin[changed:])), there: hashesOf(t, h, origin)}
		if got, err := (&Search{Rows: rows}).MostRowsDiffer(t.Context(), l.ends()); err != nil || got != want {
			t.Errorf("with %d of %d rows changed: %t, %v", changed, rows, got, err)
		}
	}
}

func TestLocateSaysWhenItHasOnlySome(t *testing.T) {
	h := NewHasher(copyformat.Text, []int{0}, "salt")
	origin := numbered(5000, "a")
	for changed, wantsAll := range map[int]bool{3: true, 500: false} {
		l := &link{here: hashesOf(t, h, slices.Concat(numbered(changed, "b"), origin[changed:])), there: hashesOf(t, h, origin)}
		found, isAll, err := Locate(t.Context(), l.ends(), 5000, 10)
		if err != nil || isAll != wantsAll || len(found.Numbers) != min(changed, 10) || isAll && !found.Has(h.Place([]byte(origin[0]))) {
			t.Errorf("%d rows: %v, all: %t, %v", changed, found, isAll, err)
		}
	}
}

func TestATotalIgnoresOnlyTheOrderOfRows(t *testing.T) {
	total := func(salt, rows string) Total {
		got, err := NewHasher(copyformat.Text, nil, salt).Total(strings.NewReader(rows))
		must(t, err)
		return got
	}
	written := NewWriter(io.Discard)
	must(t, written.Add(NewHasher(copyformat.Text, []int{1}, "x").Entry([]byte("a\tb\n"))))
	if total("x", "a\tb\nc\td\n") != total("x", "c\td\na\tb\n") || total("x", "a\tb\n") != written.Total {
		t.Error("the same rows have different totals")
	}
	if total("x", "a\tb\nc\td\n") == total("x", "a\td\nc\tb\n") || total("x", "a\na\nb\n") == total("x", "c\nc\nb\n") || total("x", "a\n") == total("y", "a\n") {
		t.Error("other rows, or another salt, give the same total")
	}
}

func FuzzQuestion(f *testing.F) {
	f.Add([]byte(`{"ranges":"AgABAg==","versions":true}`))
	f.Add([]byte(`{"ranges":"EP////8P"}`))
	f.Add([]byte(`{"ranges":"EP////8PAA=="}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var q Question
		if json.Unmarshal(text, &q) != nil {
			return
		}
		numbers := q.Ranges.Numbers
		if !slices.IsSorted(numbers) || q.Ranges.Share() > 1 || !slices.Equal(carry(&link{}, q).Ranges.Numbers, numbers) {
			t.Fatalf("took %v", q)
		}
		if sums, err := q.Answer(t.Context(), bytes.NewReader(text)); err == nil && !q.isAnsweredBy(sums) {
			t.Fatalf("%v gave %v", q, sums)
		}
	})
}
