// Package scan hashes a table a few pages at a time, so that no snapshot or lock is held for long.
//
// A scan is not of one moment. It has each row once that is not written meanwhile. It may have
// any other in any version, several times, or not at all.
package scan

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/ranges"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/spool"
)

// A transaction begins no further slice after stepTime. With the time-outs, it lasts about a second at most.
const (
	stepTime     = 100 * time.Millisecond
	lockTimeout  = 100 * time.Millisecond
	sliceTimeout = 800 * time.Millisecond
)

// The server ends the transaction itself if the node stalls.
var settings = pg.Settings{"enable_seqscan": "off", "lock_timeout": lockTimeout.String(), "idle_in_transaction_session_timeout": "1s"}

// ErrLost says that the files no longer have the finished scan that was asked about.
var ErrLost = errors.New("the hashes of the table were lost")

// ErrRewritten says that a migration or TRUNCATE has replaced the table's pages, so that the scan starts over.
var ErrRewritten = errors.New("the table was rewritten")

// Scan is one reading of a table. Its files outlive the node.
type Scan struct {
	Files spool.Files
	// ID tells it from the earlier one that the files may have.
	ID string
}

// Find describes the table as a transaction sees it.
type Find func(context.Context, *pgx.Conn) (Table, error)

// Step reads the next slices, and returns the table's total once it has read all. It fails with
// pg.ErrTableChanged while a migration has the table.
func (s Scan) Step(ctx context.Context, target *pg.Target, salt string, find Find) (*ranges.Total, error) {
	at := s.load()
	if at.IsDone {
		return &at.Total, nil
	}
	conn, err := target.Connect(ctx, "verify", settings)
	if err != nil {
		return nil, err
	}
	defer pg.Close(conn)
	file, err := s.openAt(at.Total.Size())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := reader{conn: conn, salt: salt, at: at, out: disk.WithinRoom(file)}
	err = r.readSome(ctx, find)
	// A pause here could let a table grow faster than it is read.
	for err == nil && r.at.isInNewPages() {
		err = r.readSome(ctx, find)
	}
	if err := errors.Join(err, spool.WriteHeader(s.Files, r.at)); err != nil || !r.at.IsDone {
		return nil, err
	}
	return &r.at.Total, nil
}

// load starts over if a crash has cut the hashes short. They are not synced, as wrong ones only cost another scan.
func (s Scan) load() cursor {
	at, err := spool.ReadHeader[cursor](s.Files)
	if err != nil || at.ID != s.ID {
		return newCursor(s.ID)
	}
	if info, err := os.Stat(s.Files.Hashes()); err != nil || info.Size() < at.Total.Size() {
		return newCursor(s.ID)
	}
	return at
}

func (s Scan) openAt(size int64) (*os.File, error) {
	if size == 0 {
		return disk.Create(s.Files.Hashes())
	}
	file, err := os.OpenFile(s.Files.Hashes(), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(size, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Read calls f with the hashes of a finished scan.
func (s Scan) Read(f func(hashes io.Reader) (ranges.Sums, error)) (ranges.Sums, error) {
	at := s.load()
	if !at.IsDone {
		return ranges.Sums{}, ErrLost
	}
	file, err := os.Open(s.Files.Hashes())
	if err != nil {
		return ranges.Sums{}, err
	}
	defer file.Close()
	return f(io.LimitReader(file, at.Total.Size()))
}
