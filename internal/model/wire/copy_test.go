package wire

import (
	"errors"
	"reflect"
	"testing"
)

func TestManifestIsPackedOnlyWhenAsked(t *testing.T) {
	sent := &Manifest{ID: "one", Tables: []Copied{{Length: 7}}}
	for _, packed := range []bool{false, true} {
		state, err := CopyRequest{Packed: packed}.Answer(sent)
		if err != nil || (state.Manifest == nil) != packed {
			t.Fatalf("asked with %t, got %+v and %v", packed, state, err)
		}
		if got, err := state.Ready(); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("asked with %t, got %+v and %v", packed, got, err)
		}
	}
	if _, err := (CopyState{Packed: []byte("junk")}).Ready(); !errors.Is(err, ErrProtocol) {
		t.Errorf("junk gives %v", err)
	}
}
