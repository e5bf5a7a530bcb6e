package capture

import (
	"errors"
	"testing"
)

func TestMessagesThatAreCutShortAreErrors(t *testing.T) {
	for _, whole := range []string{
		"R\x00\x00\x00\x01public\x00staff\x00d\x00\x01\x01id\x00\x00\x00\x00\x17\xff\xff\xff\xff",
		"T\x00\x00\x00\x02\x00\x00\x00\x00\x01\x00\x00\x00\x02",
		"M\x01\x00\x00\x00\x00\x00\x00\x00\x01prefix\x00\x00\x00\x00\x04text",
	} {
		message := []byte(whole)
		if err := upToDate(t).decoder.message(message); err != nil {
			t.Fatalf("%q: %v", message, err)
		}
		for size := 1; size < len(message); size++ {
			if err := upToDate(t).decoder.message(message[:size]); !errors.Is(err, errMalformed) {
				t.Errorf("%q: got %v", message[:size], err)
			}
		}
	}
}
