package disk

import (
	"errors"
	"math"
	"os"
	"testing"
)

func TestReserve(t *testing.T) {
	for _, test := range []struct {
		total, free, more int64
		fits              bool
	}{
		{1e9, 200e6, 100e6, true},
		{1e9, 200e6, 101e6, false},
		{1e12, 50e9, 48e9, true},
		{1e12, 50e9, 49e9, false},
		{0, 0, 1e9, true},
	} {
		if err := judgeRoom(test.total, test.free, test.more); (err == nil) != test.fits {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestFileThatCannotFitIsRefused(t *testing.T) {
	file, err := Scratch(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	err = RequireRoom(file, 0, math.MaxInt64/2)
	if _, isPathError := errors.AsType[*os.PathError](err); !isPathError || !errors.Is(err, ErrNoRoom) {
		t.Errorf("got %v", err)
	}
}
