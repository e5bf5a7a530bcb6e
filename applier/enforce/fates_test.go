package enforce

import "testing"

func TestEachRowKeepsItsLatestFate(t *testing.T) {
	f := &fates{folder: t.TempDir()}
	defer f.close()
	rows := [][2]string{{"1", "(0,1)"}, {"2", "(0,1)"}, {"1", "(0,513)"}, {"1", "(1,1)"}, {"1", "(4096,1)"}, {"1", "(4294967294,1)"}}
	for _, step := range []struct{ to, had fate }{{updated, untouched}, {updated, updated}, {deleted, updated}, {updated, deleted}, {deleted, deleted}} {
		for _, row := range rows {
			if had, err := f.raise(row[0], row[1], step.to); err != nil || had != step.had {
				t.Fatalf("row %v had fate %d (%v), want %d", row, had, err, step.had)
			}
		}
	}
}
