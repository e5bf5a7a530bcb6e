package receive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"satchel/applier/progress"
	"satchel/internal/model/catalog"
	"satchel/internal/model/copyformat"
	"satchel/internal/model/ranges"
	"satchel/internal/model/wire"
	"satchel/internal/replication/spool"
)

// tables has rows of text, by OID.
type tables map[uint32][]string

func someRows(from, to int, version string) (rows []string) {
	for id := from; id < to; id++ {
		rows = append(rows, fmt.Sprintf("%d\t%x\n", id, sha256.Sum256(fmt.Append(nil, id, version))))
	}
	return rows
}

func (own tables) Find(context.Context, *wire.Manifest) (map[uint32]bool, error) {
	found := map[uint32]bool{}
	for oid := range own {
		found[oid] = true
	}
	return found, nil
}

func (own tables) Write(_ context.Context, t wire.Copied, w io.Writer) error {
	for _, row := range own[t.Table.OID] {
		if _, err := io.WriteString(w, row); err != nil {
			return err
		}
	}
	return nil
}

func (tables) Release() {}

// patchingOrigin has a copy with hashes. Each answer is cut after cutAfter bytes of rows, and every other question fails.
type patchingOrigin struct {
	Source
	t        *testing.T
	tables   tables
	cutAfter int
	// sent counts the bytes of rows, and onSums is called at each question.
	sent, questions int
	onSums          func()
}

func (o *patchingOrigin) compressed(rows []string) []byte {
	compressor, err := spool.NewCompressor(nil)
	must(o.t, err)
	return compressor.EncodeAll([]byte(strings.Join(rows, "")), nil)
}

func (o *patchingOrigin) hashes(oid uint32) (_ io.Reader, total ranges.Total) {
	var file bytes.Buffer
	w := ranges.NewWriter(&file)
	must(o.t, o.tables.Write(o.t.Context(), copiedTable(oid), copiedTable(oid).Hasher("id").Into(w)))
	must(o.t, w.Flush())
	return &file, w.Total
}

func copiedTable(oid uint32) wire.Copied {
	return wire.Copied{Entry: catalog.Entry{Table: catalog.Table{OID: oid, Columns: []catalog.Column{{Num: 1}, {Num: 2}}, Key: []int16{1}}}}
}

func (o *patchingOrigin) manifest() *wire.Manifest {
	m := &wire.Manifest{ID: "id", At: at(20), MostRanges: 1000}
	for oid := range uint32(len(o.tables)) {
		t := copiedTable(oid)
		_, total := o.hashes(oid)
		t.Total = &total
		t.Offset = m.Size
		t.Length = int64(len(o.compressed(o.tables[oid])))
		m.Size += t.Length
		m.Tables = append(m.Tables, t)
	}
	return m
}

func (o *patchingOrigin) Copy(context.Context, wire.CopyRequest) (wire.CopyState, error) {
	return wire.CopyState{Manifest: o.manifest()}, nil
}

func (o *patchingOrigin) cut(rest []byte) (sent []byte, isAll bool) {
	sent = rest[:min(len(rest), o.cutAfter)]
	o.sent += len(sent)
	return sent, len(sent) == len(rest)
}

func (o *patchingOrigin) Spool(_ context.Context, request wire.SpoolRequest) (io.ReadCloser, error) {
	var all []byte
	for _, t := range o.manifest().Without(request.Without) {
		all = append(all, o.compressed(o.tables[t.Table.OID])...)
	}
	sent, _ := o.cut(all[request.Offset:])
	return io.NopCloser(bytes.NewReader(sent)), nil
}

func (o *patchingOrigin) Sums(ctx context.Context, request wire.SumsRequest) (ranges.Sums, error) {
	o.onSums()
	if o.questions++; o.questions%2 == 0 {
		return ranges.Sums{}, errors.New("cut")
	}
	hashes, _ := o.hashes(request.OID)
	return request.Answer(ctx, hashes)
}

func (o *patchingOrigin) Patch(ctx context.Context, request wire.PatchRequest) (*Conn, error) {
	var rows strings.Builder
	hashes, _ := o.hashes(request.OID)
	must(o.t, request.Ranges.CopyRows(ctx, &rows, copyformat.Text.NewReader(strings.NewReader(strings.Join(o.tables[request.OID], ""))), hashes))
	sent, isAll := o.cut(o.compressed([]string{rows.String()})[request.Offset:])
	frames := wire.Append(nil, wire.ChunkFrame, sent)
	if isAll {
		frames = wire.Append(frames, wire.MessageFrame, []byte("{}"))
	}
	return NewConn(io.NopCloser(bytes.NewReader(frames)), discard{io.Discard}), nil
}

func TestAPatchedCopyIsTheOriginsWhateverInterruptsIt(t *testing.T) {
	const equal, damaged, different, small, absent = 0, 1, 2, 3, 4
	for name, test := range map[string]struct {
		// meddle follows each failure, and onSums each question.
		meddle func(d *Download, origin *patchingOrigin)
		onSums func(own tables)
		// most is the share of the copy that may be sent. Two of its four large tables have to be.
		most float64
	}{
		"the link is cut": {most: 0.56},
		"the node restarts while a patch arrives": {most: 0.56, meddle: func(d *Download, origin *patchingOrigin) {
			if origin.sent > 0 && d.Comparison.oid == damaged {
				d.Comparison.Clear()
			}
		}},
		"the power fails": {most: 0.66, meddle: func(d *Download, origin *patchingOrigin) {
			if origin.sent == origin.cutAfter {
				origin.sent++ // so that it happens once
				must(t, os.Truncate(d.Files.Rows(), 10))
			}
		}},
		"a row is edited between the two readings": {most: 0.81, onSums: func(own tables) { own[damaged][500] = "500\tedited\n" }},
	} {
		origin := &patchingOrigin{t: t, cutAfter: 2000, tables: tables{
			equal: someRows(0, 1000, ""), damaged: someRows(0, 1000, ""), different: someRows(0, 1000, ""), small: someRows(0, 5, ""), absent: someRows(0, 1000, ""),
		}}
		own := tables{
			equal: someRows(0, 1000, ""), damaged: slices.Concat(someRows(0, 30, "old"), someRows(40, 1010, "")), different: someRows(0, 1000, "old"), small: someRows(0, 4, ""),
		}
		origin.onSums = func() {
			if test.onSums != nil {
				test.onSums(own)
			}
		}
		d := &Download{
			Source: origin, Files: spool.Files{Dir: t.TempDir(), Name: "hr"}, Progress: progress.NewTracker(quiet), Log: quiet,
			HasRows: true, Own: own, Comparison: &Comparison{}, Scratch: t.TempDir(),
		}
		copied, err := d.Run(t.Context())
		for tries := 0; err != nil && tries < 200; tries++ {
			if test.meddle != nil {
				test.meddle(d, origin)
			}
			copied, err = d.Run(t.Context())
		}
		must(t, err)
		requireTables(t, copied, origin.tables)
		// A stream that could not load the copy comes for it again.
		copied, err = d.Run(t.Context())
		must(t, err)
		requireTables(t, copied, origin.tables)
		if share := float64(origin.sent) / float64(origin.manifest().Size); share > test.most {
			t.Errorf("%s: %.2f of the copy was sent", name, share)
		}
	}
}

func requireTables(t *testing.T, copied *Copy, want tables) {
	t.Helper()
	for _, table := range copied.Tables {
		rows, err := copied.Open(table, func(int64) {})
		must(t, err)
		text, err := io.ReadAll(rows)
		rows.Close()
		must(t, err)
		if got := slices.Sorted(strings.Lines(string(text))); !slices.Equal(got, slices.Sorted(slices.Values(want[table.Table.OID]))) {
			t.Errorf("table %d has %d rows, which are not the origin's", table.Table.OID, len(got))
		}
	}
}
