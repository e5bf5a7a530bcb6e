package copyformat

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	null, empty = "\xff\xff\xff\xff", "\x00\x00\x00\x00"
	a, awkward  = "\x00\x00\x00\x01a", "\x00\x00\x00\x03\n\xff\xff"
	two, none   = "\x00\x02", "\x00\x00"
)

var long = strings.Repeat("x", 1<<17)

var samples = map[Format][][]string{
	Text:   {{"a\tb\n", "\\N\t\n", long + "\tb\n"}, {"\n", "\n"}, {}},
	Binary: {{two + a + null, two + awkward + empty, two + "\x00\x02\x00\x00" + long + a}, {none, none}, {}},
}

func readAll(f Format, output string) (rows []string, _ error) {
	r := f.NewReader(iotest.HalfReader(strings.NewReader(output)))
	for {
		var row strings.Builder
		if err := r.CopyRow(&row); err != nil {
			return rows, err
		}
		rows = append(rows, row.String())
	}
}

func TestRowsAreFoundInMessagesAndInFiles(t *testing.T) {
	for f, tables := range samples {
		for i, want := range tables {
			messages := append(slices.Clone(want), f.Trailer())
			messages[0] = f.Header() + messages[0]
			var got []string
			w := f.EachRow(func(row []byte) error { got = append(got, string(row)); return nil })
			for _, message := range messages {
				_, _ = io.WriteString(w, message)
			}
			stored, err := readAll(f, strings.Join(messages, ""))
			if !slices.Equal(got, want) || !slices.Equal(stored, want) || !errors.Is(err, io.EOF) {
				t.Errorf("binary %t, sample %d: %d and %d rows, and %v", f, i, len(got), len(stored), err)
			}
		}
	}
}

func TestOutputThatIsCutShortDoesNotEndWell(t *testing.T) {
	whole := binaryHeader + two + awkward + null + binaryTrailer
	for size := range len(whole) {
		if _, err := readAll(Binary, whole[:size]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes gave %v", size, err)
		}
	}
	if _, err := readAll(Text, "a\nb"); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("half a line gave %v", err)
	}
}

func TestFields(t *testing.T) {
	for row, want := range map[string][]string{"a\t\\N\n": {"a\t", "\\N\n"}, two + null + awkward: {null, awkward}} {
		f := Format(strings.HasPrefix(row, two))
		first, rest := f.CutField(f.Fields([]byte(row)))
		second, rest := f.CutField(rest)
		if string(first) != want[0] || string(second) != want[1] || len(rest) > 0 {
			t.Errorf("%q has the fields %q and %q, and then %q", row, first, second, rest)
		}
	}
}

func TestSplitLast(t *testing.T) {
	for format, c := range map[Format]struct{ both, row, last string }{
		Text:   {"a\\tb\t\\N\t(0,1)\n", "a\\tb\t\\N\n", "(0,1)\n"},
		Binary: {"\x00\x03\x00\x00\x00\x01a\xff\xff\xff\xff\x00\x00\x00\x02id", "\x00\x02\x00\x00\x00\x01a\xff\xff\xff\xff", "\x00\x01\x00\x00\x00\x02id"},
	} {
		if row, last := format.SplitLast([]byte(c.both), 2, nil, nil); string(row) != c.row || string(last) != c.last {
			t.Errorf("%q: got %q and %q", c.both, row, last)
		}
	}
}
