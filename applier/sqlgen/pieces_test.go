package sqlgen

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"satchel/applier/table"
	"satchel/internal/model/change"
)

func TestLongValuesAreEncodedInPieces(t *testing.T) {
	long := strings.Repeat("a\tb", copyPiece)
	rows := []change.Row{
		{{State: change.Text, Text: []byte(long)}, {State: change.Null}},
		{{State: change.Text}, {State: change.Text, Text: []byte(long[:copyPiece])}},
	}
	escape := strings.NewReplacer("\t", `\t`).Replace
	want := escape(long) + "\t\\N\n\t" + escape(long[:copyPiece]) + "\n"
	columns := []table.Column{{Place: 0}, {Place: 1}}

	var written strings.Builder
	if _, err := (&TextRows{Columns: columns, Rows: rows}).WriteTo(&written); err != nil || written.String() != want {
		t.Errorf("writing gives %d bytes (%v), want %d", written.Len(), err, len(want))
	}

	var q Query
	q.bind(rows, 0)
	q.bind(rows, 1)
	if !bytes.Equal(slices.Concat(q.MatrixPieces()...), q.Matrix()) || !bytes.Equal(slices.Concat(q.Params[1].ArrayPieces()...), q.Params[1].Array()) {
		t.Error("an array differs from its pieces")
	}
}
