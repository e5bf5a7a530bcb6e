package publisher

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"satchel/internal/model/catalog"
	"satchel/internal/model/ranges"
	"satchel/internal/model/wire"
	"satchel/internal/replication/spool"
)

// How many ranges a patch may have. A guest's must fit its messages.
const mostRanges, mostGuestRanges = 1 << 22, 1 << 20

var errNoSuchTable = errors.New("the copy has no hashes of that table")

// copiedTable is one table in the files of a finished copy.
type copiedTable struct {
	wire.Copied
	rows, hashes *os.File
}

func (r *subscription) openCopied(id string, oid uint32) (*copiedTable, error) {
	job, err := r.finishedCopy(id)
	if err != nil {
		return nil, err
	}
	copied := catalog.Find(job.Manifest.Tables, func(t wire.Copied) bool { return t.Table.OID == oid && t.Total != nil })
	if copied == nil {
		return nil, errNoSuchTable
	}
	t := &copiedTable{Copied: *copied}
	if t.rows, err = r.openSpooled(job, r.spool(r.Replica).Rows()); err != nil {
		return nil, err
	}
	if t.hashes, err = r.openSpooled(job, r.spool(r.Replica).Hashes()); err != nil {
		return nil, errors.Join(err, t.rows.Close())
	}
	return t, nil
}

func (t *copiedTable) close() { _ = errors.Join(t.rows.Close(), t.hashes.Close()) } // they were only read

func (t *copiedTable) readHashes() io.Reader {
	return io.NewSectionReader(t.hashes, t.HashesAt, t.Total.Size())
}

// sendSums answers a question about a copy or a scan. It needs no snapshot, and no database.
func (r *subscription) sendSums(ctx context.Context, l duplex, request wire.SumsRequest) error {
	sum := r.sumCopied
	if request.OID == 0 {
		sum = r.sumScanned
	}
	sums, err := sum(ctx, request)
	if err != nil {
		return err
	}
	return reply(l, wire.MessageFrame, sums)
}

func (r *subscription) sumCopied(ctx context.Context, request wire.SumsRequest) (ranges.Sums, error) {
	t, err := r.openCopied(request.ID, request.OID)
	if err != nil {
		return ranges.Sums{}, err
	}
	defer t.close()
	return request.Answer(ctx, r.metered(ctx, t.readHashes()))
}

// sendPatch answers with an empty message, the patch in chunks, and another empty message.
func (r *subscription) sendPatch(ctx context.Context, l duplex, request wire.PatchRequest) error {
	t, err := r.openCopied(request.ID, request.OID)
	if err != nil {
		return err
	}
	defer t.close()
	if err := reply(l, wire.MessageFrame, struct{}{}); err != nil {
		return err
	}
	rows, err := spool.NewDecompressor(io.NewSectionReader(t.rows, t.Offset, t.Length))
	if err != nil {
		return err
	}
	defer rows.Close()
	chunks := bufio.NewWriterSize(&chunkWriter{duplex: l, skip: request.Offset}, 32<<10)
	compressor, err := spool.NewCompressor(chunks, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	err = request.Ranges.CopyRows(ctx, compressor, t.CopyFormat().NewReader(r.metered(ctx, rows)), t.readHashes())
	if errors.Is(err, ranges.ErrDamaged) && ctx.Err() == nil {
		r.dropSpool(r.Replica)
	}
	if err != nil {
		return err
	}
	if err := errors.Join(compressor.Close(), chunks.Flush()); err != nil {
		return err
	}
	return reply(l, wire.MessageFrame, struct{}{})
}

// chunkWriter sends bytes as frames, apart from the first few.
type chunkWriter struct {
	duplex
	skip int64
}

func (w *chunkWriter) Write(p []byte) (int, error) {
	skipped := min(w.skip, int64(len(p)))
	w.skip -= skipped
	if skipped == int64(len(p)) {
		return len(p), nil
	}
	_, err := w.out.Write(wire.Append(nil, wire.ChunkFrame, p[skipped:]))
	return len(p), err
}
