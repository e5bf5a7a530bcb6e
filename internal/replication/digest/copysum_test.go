package digest

import (
	"strings"
	"testing"
)

func TestCopySumIgnoresOnlyTheOrderOfRows(t *testing.T) {
	const (
		header, trailer = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00", "\xff\xff"
		null, empty     = "\xff\xff\xff\xff", "\x00\x00\x00\x00"
		a, b            = "\x00\x00\x00\x01a", "\x00\x00\x00\x02\n\xff"
		two, none       = "\x00\x02", "\x00\x00"
	)
	for _, c := range []struct {
		one, other string
		equal      bool
	}{
		{"a\tb\nc\td\n", "c\td\na\tb\n", true},
		{"a\tb\nc\td\n", "a\td\nc\tb\n", false},
		{"\n\n", "\n", false},
		{header + two + a + null + two + b + empty + trailer, header + two + b + empty + two + a + null + trailer, true},
		{header + two + a + null + two + b + empty + trailer, header + two + a + empty + two + b + null + trailer, false},
		{header + none + none + trailer, header + none + trailer, false},
		{header + trailer, "", true},
	} {
		binary := strings.HasPrefix(c.one, header)
		whole, piecemeal := &CopySum{Binary: binary}, &CopySum{Binary: binary}
		_, _ = whole.Write([]byte(c.one))
		for _, char := range []byte(c.other) {
			_, _ = piecemeal.Write([]byte{char})
		}
		if whole.Equal(piecemeal) != c.equal {
			t.Errorf("%q and %q: equal is %t", c.one, c.other, !c.equal)
		}
	}
}
