package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/dustin/go-humanize"
)

const (
	// The disk of data_dir is often PostgreSQL's too. So what passes through it leaves a tenth of it free, or
	// mostReserved if that is less.
	mostReserved = 2e9
	// The free space is looked at whenever a file passes a multiple of lookEvery.
	lookEvery = 1 << 20
)

// ErrNoRoom is in the errors of RequireRoom.
var ErrNoRoom = errors.New("too little room")

// RequireRoom fails with an *os.PathError if a file of the given size cannot grow by more and leave the disk its reserve.
func RequireRoom(file *os.File, size, more int64) error {
	if (size+more)/lookEvery == size/lookEvery {
		return nil
	}
	var space syscall.Statfs_t
	err := syscall.Fstatfs(int(file.Fd()), &space)
	if err == nil {
		block := int64(space.Bsize) //nolint:unconvert // the type differs by system
		err = judgeRoom(int64(space.Blocks)*block, int64(space.Bavail)*block, more)
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: file.Name(), Err: err}
	}
	return nil
}

// judgeRoom takes a disk that reports no size, as some network file systems do, to have room.
func judgeRoom(total, free, more int64) error {
	reserve := min(total/10, mostReserved)
	if total == 0 || free-more >= reserve {
		return nil
	}
	return fmt.Errorf("%w: %s more are needed, and %s of the disk stay free for PostgreSQL", ErrNoRoom,
		humanize.Bytes(uint64(max(more, lookEvery))), humanize.Bytes(uint64(reserve)))
}

// WithinRoom writes to a file at its offset, as long as RequireRoom allows.
func WithinRoom(file *os.File) io.Writer { return roomWriter{file} }

type roomWriter struct{ file *os.File }

func (w roomWriter) Write(p []byte) (int, error) {
	size, err := w.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	if err := RequireRoom(w.file, size, int64(len(p))); err != nil {
		return 0, err
	}
	return w.file.Write(p)
}
