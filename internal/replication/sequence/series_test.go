package sequence

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/testbed/testdb"
)

const top, bottom = math.MaxInt64, math.MinInt64

func called(last, step int64) catalog.Sequence {
	return catalog.Sequence{LastValue: last, IsCalled: true, Start: last, Increment: step}
}

func uncalled(next, step int64) catalog.Sequence {
	return catalog.Sequence{LastValue: next, Start: next, Increment: step}
}

func outcome(value int64, ok bool) string {
	if !ok {
		return "none"
	}
	return strconv.FormatInt(value, 10)
}

func TestFollowing(t *testing.T) {
	for name, c := range map[string]struct {
		ours   series
		theirs catalog.Sequence
		want   string
	}{
		"same series":           {series{uncalled(1, 1), allValues}, called(41, 1), "42"},
		"theirs not called":     {series{uncalled(1, 1), allValues}, uncalled(41, 1), "41"},
		"same step":             {series{called(11, 10), allValues}, called(41, 10), "51"},
		"later offset":          {series{uncalled(2, 10), allValues}, called(41, 10), "42"},
		"earlier offset":        {series{uncalled(1, 10), allValues}, uncalled(42, 10), "51"},
		"ours is ahead":         {series{called(92, 10), allValues}, called(45, 10), "52"},
		"descending":            {series{uncalled(-2, -10), allValues}, called(-43, -10), "-52"},
		"opposite directions":   {series{uncalled(-1, -1), allValues}, called(5, 1), "none"},
		"the last value":        {series{uncalled(1, 1), bounds{1, 42}}, called(41, 1), "42"},
		"above the bounds":      {series{uncalled(1, 1), bounds{1, 41}}, called(41, 1), "none"},
		"below the bounds":      {series{uncalled(100, 1), bounds{100, 200}}, called(41, 1), "none"},
		"overflow":              {series{uncalled(1, 1), allValues}, called(top, 1), "none"},
		"underflow":             {series{uncalled(-1, -1), allValues}, called(bottom, -1), "none"},
		"across the whole type": {series{uncalled(bottom, 1), allValues}, called(top-1, 1), "9223372036854775807"},
		"the greatest step":     {series{uncalled(top, bottom), allValues}, called(5, -1), "-1"},
	} {
		if got := outcome(c.ours.following(c.theirs)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestHasReached(t *testing.T) {
	for _, c := range []struct {
		ours  catalog.Sequence
		value int64
		want  bool
	}{
		{uncalled(5, 1), 5, true},
		{uncalled(5, 10), 6, false},
		{called(5, 10), 15, true},
		{called(5, 10), 16, false},
		{called(-5, -10), -14, true},
		{called(-5, -10), -16, false},
		{called(top, 1), top, true},
		{called(bottom, 1), top, false},
	} {
		if got := (series{c.ours, allValues}).hasReached(c.value); got != c.want {
			t.Errorf("%+v at %d: got %t", c.ours, c.value, got)
		}
	}
}

func TestPassing(t *testing.T) {
	up := series{uncalled(1, 1), bounds{1, top}}
	for name, c := range map[string]struct {
		ours   series
		key    *int64
		margin int64
		column bounds
		want   string
	}{
		"no margin":           {up, new(int64(41)), 0, allValues, "42"},
		"negative margin":     {up, new(int64(41)), -5, allValues, "42"},
		"margin in steps":     {series{uncalled(2, 10), allValues}, new(int64(45)), 3, allValues, "82"},
		"no key":              {up, nil, 100, allValues, "101"},
		"cut by the column":   {up, new(int64(766)), 1000, bounds{-32768, 32767}, "1087"},
		"cut by the sequence": {series{uncalled(1, 10), bounds{1, 10011}}, new(int64(1)), 1000, allValues, "111"},
		"descending":          {series{uncalled(-1, -1), bounds{-1011, -1}}, new(int64(-10)), 1000, allValues, "-21"},
		"the greatest margin": {series{uncalled(bottom, 1), allValues}, nil, top, allValues, "-9038904596117680292"},
		"sequence is full":    {up, new(int64(top)), 0, allValues, "none"},
		"column is full":      {up, new(int64(32767)), 0, bounds{-32768, 32767}, "none"},
	} {
		if got := outcome(c.ours.passing(c.key, c.margin, c.column)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestKeyScanner(t *testing.T) {
	up := series{uncalled(1, 1), bounds{-10, 100}}
	down := series{uncalled(-1, -1), bounds{bottom, -1}}
	for _, c := range []struct {
		ours       series
		kind       columnKind
		rows, want string
	}{
		{up, numberKind, `5 \N 70 101 NaN Infinity 99999999999999999999 9`, "70"},
		{up, numberKind, `7.90 100.5`, "7"},
		{up, numberKind, `-0.5 -3.00`, "-1"},
		{up, numberKind, `\N -11`, "none"},
		{down, numberKind, `-7.9 -3 4 -9223372036854775808.5`, "-7"},
		{up, textKind, `INV-9 2024/INV-0012\tb none \N INV-500 1-99999999999999999999`, "12"},
		{down, textKind, `INV--9 INV--12 none`, "-12"},
	} {
		keys := keyScanner{series: c.ours, kind: c.kind}
		for row := range strings.FieldsSeq(c.rows) {
			_, err := keys.Write([]byte(row + "\n"))
			testdb.Must(t, err)
		}
		got := "none"
		if keys.last != nil {
			got = outcome(*keys.last, true)
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.rows, got, c.want)
		}
	}
}
