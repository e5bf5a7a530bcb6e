package receive

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"

	"satchel/internal/model/wire"
	"satchel/internal/replication/spool"
)

// ErrUnusableCopy says that a copy cannot be loaded, and must be made again.
var ErrUnusableCopy = errors.New("the copy must be made again")

// Copy is a copy that has arrived in full.
type Copy struct {
	wire.Manifest
	path      string
	expires   time.Time
	patches   map[uint32]*Patch
	rewritten []uint32
}

// Patch returns that of a table, or nil if it has none that is worth merging by itself.
func (c *Copy) Patch(oid uint32) *Patch { return c.patches[oid] }

// IsRewritten reports whether a table is large, and most of its rows were found to differ.
func (c *Copy) IsRewritten(oid uint32) bool { return slices.Contains(c.rewritten, oid) }

// HasExpired reports whether the copy has waited so long, compared with what it cost, that making it again is cheap.
func (c *Copy) HasExpired() bool { return time.Now().After(c.expires) }

// Kept returns the tables whose rows the copy leaves to the stream, by the origin's OIDs.
func (c *Copy) Kept() map[uint32]bool {
	kept := map[uint32]bool{}
	for _, t := range c.Tables {
		if t.Kept {
			kept[t.Table.OID] = true
		}
	}
	return kept
}

// Subscription returns the one that goes with the copy, for a replica that is at from.
// It names the copy's tables, so that the same stream serves once those are loaded.
func (c *Copy) Subscription(from wire.Subscription) wire.Subscription {
	sub := from
	if len(c.Kept()) == 0 {
		sub.At = c.At
	}
	sub.Retired = slices.Clone(from.Retired)
	for _, e := range c.Ended {
		sub.Retired = append(sub.Retired, e.Table.OID)
	}
	sub.Tables = nil
	for _, t := range c.Tables {
		held := wire.Holding(&t.Table, t.Version)
		if t.Table.Projected && !t.Kept {
			held.CopiedAt = c.At
		}
		sub.Tables = append(sub.Tables, held)
	}
	return sub
}

// Rows reads one table out of a copy, as COPY wrote it.
type Rows struct {
	file    *os.File
	section *io.SectionReader
	offset  int64
	decoder *zstd.Decoder
	// input is the decoder, with what it lacks of COPY's output around it.
	input    io.Reader
	progress func(done int64)
	damaged  atomic.Bool
}

// Open starts reading a table. Progress is told how far into the whole copy that has come.
func (c *Copy) Open(t wire.Copied, progress func(done int64)) (*Rows, error) {
	file, err := os.Open(c.path)
	if err != nil {
		return nil, errors.Join(ErrUnusableCopy, err)
	}
	section := io.NewSectionReader(file, t.Offset, t.Length)
	decoder, err := spool.NewDecompressor(section)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Rows{file: file, section: section, offset: t.Offset, decoder: decoder, input: decoder, progress: progress}, nil
}

// OpenPatch starts reading a table that has only the patch's rows.
func (c *Copy) OpenPatch(t wire.Copied, patch *Patch) (*Rows, error) {
	t.Offset = patch.offset
	t.Length = patch.length
	rows, err := c.Open(t, func(int64) {})
	if err == nil {
		rows.input = io.MultiReader(strings.NewReader(t.CopyFormat().Header()), rows.decoder, strings.NewReader(t.CopyFormat().Trailer()))
	}
	return rows, err
}

func (r *Rows) Read(p []byte) (int, error) {
	n, err := r.input.Read(p)
	r.damaged.Store(err != nil && !errors.Is(err, io.EOF))
	read, _ := r.section.Seek(0, io.SeekCurrent) // cannot fail
	r.progress(r.offset + read)
	return n, err
}

// Err says whether reading has failed. A COPY that was fed from here reports only its own side of that.
func (r *Rows) Err() error {
	if r.damaged.Load() {
		return fmt.Errorf("%w, as it was damaged", ErrUnusableCopy)
	}
	return nil
}

// Close frees the file.
func (r *Rows) Close() {
	r.decoder.Close()
	_ = r.file.Close() // it was only read
}
