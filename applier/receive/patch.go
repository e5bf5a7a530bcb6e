package receive

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/klauspost/compress/zstd"

	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/disk"
	"satchel/internal/replication/digest"
	"satchel/internal/replication/spool"
)

// Where the replica has a table's rows already, the origin sends only a patch: its rows in the ranges that differ. The
// replica's own rows fill the other ranges. The result must have the origin's total, so it is the same copy.

// ErrUnreadable says that the replica's rows of a table cannot be read as the origin's. The whole table is then sent.
var ErrUnreadable = errors.New("its rows here cannot be read as the primary's")

var (
	errChanged = errors.New("its rows here changed while they were compared")
	errDense   = errors.New("too many of its rows differ")
)

// OwnRows are those that the replica has of a copy's tables.
type OwnRows interface {
	// Find returns the tables that have rows here, by the origin's OIDs.
	Find(ctx context.Context, m *wire.Manifest) (map[uint32]bool, error)
	// Write writes such a table's rows as the origin's COPY would, or fails with ErrUnreadable.
	Write(ctx context.Context, t wire.Copied, w io.Writer) error
	// Release frees the connection until the next call. It comes before each wait for the origin.
	Release()
}

// Comparison is that of one table with a copy. A stream keeps it between sessions, so that a cut link does not start it over.
type Comparison struct {
	manifestID string
	oid        uint32
	hashes     *digest.Hashes
	search     ranges.Search
}

// Clear frees its file.
func (c *Comparison) Clear() {
	c.hashes.Close()
	*c = Comparison{}
}

// The progress is stored after saveEvery, and before a patch that is expected to be larger than largePatch.
const saveEvery, largePatch = 2 * time.Second, 256 << 10

// fewestRewritten is the size from which it is worth a round trip to find out whether most of a table's rows differ.
const fewestRewritten = 100_000

// patcher appends tables to a file of rows.
type patcher struct {
	Download
	*patchProgress
	manifest   *wire.Manifest
	file       *os.File
	compressor *zstd.Encoder
	save       func() error
}

func (d Download) patchTables(ctx context.Context, file *os.File, header *downloadHeader, m *wire.Manifest) (err error) {
	if m.MostRanges == 0 || header.Patching.Next == len(m.Tables) {
		return nil
	}
	p := patcher{Download: d, patchProgress: &header.Patching, manifest: m, file: file}
	p.save = func() error { return spool.WriteHeader(d.Files, header) }
	if p.compressor, err = spool.NewCompressor(nil); err != nil {
		return err
	}
	defer d.Own.Release()
	return errors.Join(p.run(ctx), p.save())
}

func (p *patcher) run(ctx context.Context) error {
	if p.Arriving == nil { // a crash may have left more than was noted
		if err := p.file.Truncate(p.end()); err != nil {
			return err
		}
	}
	hasRows, err := p.Own.Find(ctx, p.manifest)
	if err != nil {
		return err
	}
	for saved := time.Now(); p.Next < len(p.manifest.Tables); {
		t := p.manifest.Tables[p.Next]
		if t.Total != nil && (hasRows[t.Table.OID] || p.Arriving != nil) {
			if err := p.patchOrLeave(ctx, t); err != nil {
				return err
			}
		}
		wasLarge := p.Arriving != nil && isLarge(t, p.Arriving.Ranges)
		p.Comparison.Clear()
		p.Arriving = nil
		p.Next++
		if wasLarge || time.Since(saved) > saveEvery {
			saved = time.Now()
			if err := p.save(); err != nil {
				return err
			}
		}
	}
	return nil
}

// patchOrLeave leaves nothing in the file of a table that is to be sent whole, nor a frame that is half written.
func (p *patcher) patchOrLeave(ctx context.Context, t wire.Copied) error {
	err := p.patch(ctx, t)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrUnreadable), errors.Is(err, errChanged):
		p.Log.Warn("a table is sent whole", "table", t.Table.String(), "reason", err)
		return p.file.Truncate(p.end())
	case errors.Is(err, errDense):
		return nil
	case p.Arriving == nil:
		return errors.Join(err, p.file.Truncate(p.end()))
	}
	return err
}

// expectedSize takes each range to have one row that differs, and its share of the others.
func expectedSize(t wire.Copied, differing ranges.Set) int64 {
	share := differing.Share() + float64(len(differing.Numbers))/float64(t.Total.Rows)
	return int64(min(share, 1) * float64(t.Length))
}

func isLarge(t wire.Copied, differing ranges.Set) bool {
	return expectedSize(t, differing) > largePatch
}

func (p *patcher) patch(ctx context.Context, t wire.Copied) error {
	if p.Arriving == nil {
		if err := p.begin(ctx, t); err != nil {
			return err
		}
	}
	if err := p.appendPatch(ctx, t); err != nil {
		return err
	}
	end, err := p.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if err := p.appendFrame(func(w io.Writer) error { return writeText(w, t.CopyFormat().Trailer()) }); err != nil {
		return err
	}
	return p.check(t, &Patch{Ranges: p.Arriving.Ranges, offset: p.Arriving.Offset, length: end - p.Arriving.Offset})
}

// begin finds the ranges that differ, and appends the replica's rows in the others.
func (p *patcher) begin(ctx context.Context, t wire.Copied) error {
	p.Progress.SetCopyProgress(&status.Progress{
		Step: "comparing " + t.Table.String() + " with the copy", Done: int64(p.Next), Total: int64(len(p.manifest.Tables)),
	})
	if err := disk.RequireRoom(p.file, p.end(), t.Length+t.Total.Size()); err != nil {
		return err
	}
	differing, err := p.findDiffering(ctx, t)
	if err != nil {
		return err
	}
	if err := p.appendFrame(func(w io.Writer) error { return p.writeOwnRows(ctx, t, differing, w) }); err != nil {
		return err
	}
	offset, err := p.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	p.Arriving = &arrivingPatch{Ranges: differing, Offset: offset}
	if isLarge(t, differing) {
		return p.save()
	}
	return nil
}

func (p *patcher) findDiffering(ctx context.Context, t wire.Copied) (ranges.Set, error) {
	c := p.Comparison
	if c.manifestID != p.manifest.ID || c.oid != t.Table.OID {
		c.Clear()
		hashes, err := digest.NewHashes(p.Scratch, t.Hasher(p.manifest.ID), func(w io.Writer) error { return p.Own.Write(ctx, t, w) })
		if err != nil {
			return ranges.Set{}, err
		}
		search := ranges.Search{Rows: t.Total.Rows, Bytes: t.Length, MostRanges: p.manifest.MostRanges}
		*c = Comparison{manifestID: p.manifest.ID, oid: t.Table.OID, hashes: hashes, search: search}
	}
	if c.hashes.Total == *t.Total {
		return ranges.Set{}, nil
	}
	askOrigin := func(ctx context.Context, q ranges.Question) (ranges.Sums, error) {
		p.Own.Release()
		return p.Source.Sums(ctx, wire.SumsRequest{Route: p.From.Route, ID: p.manifest.ID, OID: t.Table.OID, Question: q})
	}
	ends := ranges.Ends{Here: c.hashes.Answer, There: askOrigin}
	differing, isWorthIt, err := c.search.Run(ctx, ends)
	if err != nil || isWorthIt {
		return differing, err
	}
	if t.Total.Rows < fewestRewritten {
		return differing, errDense
	}
	isRewritten, err := c.search.MostRowsDiffer(ctx, ends)
	if isRewritten {
		p.rewritten = append(p.rewritten, t.Table.OID)
	}
	return differing, cmp.Or(err, errDense)
}

func (p *patcher) writeOwnRows(ctx context.Context, t wire.Copied, except ranges.Set, w io.Writer) error {
	if err := writeText(w, t.CopyFormat().Header()); err != nil {
		return err
	}
	hasher := t.Hasher(p.manifest.ID)
	return p.Own.Write(ctx, t, t.CopyFormat().EachRow(func(row []byte) error {
		if except.Has(hasher.Place(row)) {
			return nil
		}
		_, err := w.Write(row)
		return err
	}))
}

func writeText(w io.Writer, text string) error {
	_, err := io.WriteString(w, text)
	return err
}

func (p *patcher) appendFrame(write func(io.Writer) error) error {
	if _, err := p.file.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	p.compressor.Reset(disk.WithinRoom(p.file))
	buffer := bufio.NewWriterSize(p.compressor, 32<<10)
	// The compressor writes in the background until it is closed.
	return errors.Join(write(buffer), buffer.Flush(), p.compressor.Close())
}

// appendPatch goes on from what the file has of it.
func (p *patcher) appendPatch(ctx context.Context, t wire.Copied) error {
	differing := p.Arriving.Ranges
	if len(differing.Numbers) == 0 {
		return nil
	}
	size, err := p.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	have := size - p.Arriving.Offset
	p.Own.Release()
	conn, err := p.Source.Patch(ctx, wire.PatchRequest{Route: p.From.Route, ID: p.manifest.ID, OID: t.Table.OID, Ranges: differing, Offset: have})
	if err != nil {
		return err
	}
	defer conn.Close()
	expected := expectedSize(t, differing)
	for {
		p.Progress.SetCopyProgress(&status.Progress{Step: "receiving what differs in " + t.Table.String(), Done: have, Total: max(have, expected)})
		chunk, err := wire.ReceiveChunk(conn.Reader)
		if chunk == nil {
			return err
		}
		if _, err := disk.WithinRoom(p.file).Write(chunk); err != nil {
			return err
		}
		have += int64(len(chunk))
	}
}

// check reads the table back. Its total is another if the rows here have changed between the two readings.
func (p *patcher) check(t wire.Copied, patch *Patch) error {
	size, err := p.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	patched := section{OID: t.Table.OID, Offset: p.end(), Length: size - p.end()}
	rows, err := spool.NewDecompressor(io.NewSectionReader(p.file, patched.Offset, patched.Length))
	if err != nil {
		return err
	}
	defer rows.Close()
	if total, err := t.Hasher(p.manifest.ID).Total(rows); err != nil || total != *t.Total {
		return errChanged
	}
	if len(p.Arriving.Ranges.Numbers) > 0 {
		p.Log.Info("only a part of a table was sent", "table", t.Table.String(), "bytes", size-p.Arriving.Offset, "of", t.Length)
	}
	if patch.Ranges.Share() <= largestShare && len(patch.Ranges.Numbers) <= mostRanges {
		patched.patch = patch
	}
	p.Patched = append(p.Patched, patched)
	return nil
}
