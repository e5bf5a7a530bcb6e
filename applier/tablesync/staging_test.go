package tablesync

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestPackerMakesAnArrayOfEachRow(t *testing.T) {
	for rows, want := range map[string]string{
		"":                        "",
		"\n":                      `{""}` + "\n",
		"\\N\n":                   "{NULL}\n",
		"1\t\\N\t\nNULL\t\t\\N\n": `{"1",NULL,""}` + "\n" + `{"NULL","",NULL}` + "\n",
		`\\N` + "\n":              `{"\\\\N"}` + "\n",
		`a"{,}\\\n\\` + "\tb\n":   `{"a\\"{,}\\\\\n\\\\","b"}` + "\n",
	} {
		got, err := io.ReadAll(iotest.OneByteReader(newPacker(iotest.OneByteReader(strings.NewReader(rows)))))
		if err != nil || string(got) != want {
			t.Errorf("%q is packed as %q (%v), want %q", rows, got, err, want)
		}
	}
}

func TestMergesShareOneTableUnlessTheyAreWide(t *testing.T) {
	wide := slices.Repeat([]string{"int8"}, sharedColumns+1)
	var s staging
	for i, step := range []struct {
		types   []string
		creates bool
		columns int
	}{
		{[]string{"int4", "text", "int4"}, true, 3},
		{[]string{"text", "date"}, false, 4},
		{wide, true, len(wide)},
		{wide, false, len(wide)},
		{[]string{"int8"}, true, 1},
		{nil, true, 0},
	} {
		sql, names := s.prepare(step.types)
		distinct := len(slices.Compact(slices.Sorted(slices.Values(names))))
		if strings.Contains(sql, createRows) != step.creates || len(s.columns) != step.columns || distinct != len(step.types) {
			t.Errorf("step %d leaves %d columns and uses %d, by %.200q", i, len(s.columns), distinct, sql)
		}
	}
}

func TestOnlyLastingErrorsHaveATableSentWhole(t *testing.T) {
	for code, want := range map[string]bool{"22003": true, "42703": true, "57014": false, "57P01": false, "53100": false, "55P03": false, "": false} {
		if isUnfit(code) != want {
			t.Errorf("%q is unfit: %t", code, !want)
		}
	}
}
