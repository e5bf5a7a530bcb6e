package spool

import (
	"io"

	"github.com/klauspost/compress/zstd"
)

// NewCompressor writes one frame of a file of rows. Frames that follow each other are read as one.
func NewCompressor(out io.Writer, options ...zstd.EOption) (*zstd.Encoder, error) {
	all := []zstd.EOption{
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true), zstd.WithWindowSize(1 << 20), zstd.WithEncoderConcurrency(2),
	}
	return zstd.NewWriter(out, append(all, options...)...)
}

// NewDecompressor reads a table's frames.
func NewDecompressor(in io.Reader) (*zstd.Decoder, error) {
	return zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
}
