package applier

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"

	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/peer"
)

var (
	errStaleCopy   = errors.New("the copy must be made again")
	errDamagedCopy = fmt.Errorf("%w, as it was damaged", errStaleCopy)
)

// tableCopy is a copy that has arrived in full.
type tableCopy struct {
	wire.Manifest
	path  string
	kept  map[uint32]bool
	order *resyncOrder
	// expires is when a copy that cannot be loaded is worth making again.
	expires time.Time
}

// download is stored beside a copy's bytes, so that it resumes after a restart.
type download struct {
	RequestID  string `json:"request_id"`
	ManifestID string `json:"manifest_id"`
	// A copy is of use only from the state that it was asked from.
	Batch int64         `json:"batch"`
	Rules placement.Map `json:"rules"`
	Want  []uint32      `json:"want"`
	Order string        `json:"order"`
}

func (db *Database) copyPath(origin, suffix string) string {
	return filepath.Join(db.CopyDir, origin+suffix)
}

func (db *Database) removeCopy(origin string) {
	for _, suffix := range []string{".json", ".rows"} {
		if err := os.Remove(db.copyPath(origin, suffix)); err != nil && !errors.Is(err, os.ErrNotExist) {
			db.Log.Warn("cannot remove a copy", "error", err)
		}
	}
}

// fetchCopy has the origin make a copy, and downloads it.
func (s *stream) fetchCopy(ctx context.Context, from wire.Subscription) (*tableCopy, error) {
	began, order := time.Now(), s.currentOrder()
	wanted := download{RequestID: rand.Text(), Batch: s.batchNumber, Rules: from.Rules, Want: slices.Clone(s.want)}
	if order != nil {
		wanted.Order = order.id
	}
	for _, t := range from.Tables {
		if order.covers(t.Table) {
			wanted.Want = append(wanted.Want, t.OID)
		}
	}
	slices.Sort(wanted.Want)
	statePath := s.db.copyPath(s.origin, ".json")
	var state download
	_ = disk.ReadJSON(statePath, &state) // without it, the copy starts afresh
	if state.RequestID == "" || state.Batch != wanted.Batch || state.Order != wanted.Order || !state.Rules.Equal(wanted.Rules) || !slices.Equal(state.Want, wanted.Want) {
		state = wanted
		if err := disk.WriteJSON(statePath, state); err != nil {
			return nil, diskFault(err, s.unreachable)
		}
	}
	manifest, err := s.awaitManifest(ctx, wire.CopyRequest{Subscription: from, ID: state.RequestID, Want: state.Want})
	if err != nil {
		return nil, err
	} else if manifest.At.Before(s.position) {
		s.db.removeCopy(s.origin)
		return nil, errStaleCopy
	}
	c := &tableCopy{Manifest: *manifest, path: s.db.copyPath(s.origin, ".rows"), kept: map[uint32]bool{}, order: order}
	if state.ManifestID != manifest.ID {
		state.ManifestID = manifest.ID
		s.log.Info("receiving a copy", "bytes", manifest.Size)
		if err := errors.Join(os.WriteFile(c.path, nil, 0o600), disk.WriteJSON(statePath, state)); err != nil {
			return nil, diskFault(err, s.unreachable)
		}
	}
	if err := s.download(ctx, c, from.Route); err != nil {
		return nil, diskFault(err, s.unreachable)
	}
	for _, t := range c.Tables {
		if t.Kept {
			c.kept[t.Table.OID] = true
		}
	}
	c.expires = time.Now().Add(max(5*time.Second, 20*time.Since(began)))
	s.showProgress("waiting to load the copy", 0, 0)
	return c, nil
}

func (s *stream) awaitManifest(ctx context.Context, request wire.CopyRequest) (*wire.Manifest, error) {
	for {
		state, err := call[wire.CopyRequest, wire.CopyState](ctx, s, wire.CopyPath, request)
		switch {
		case err != nil:
			return nil, err
		case state.Refusal != nil:
			return nil, state.Refusal
		}
		if s.gauge.connected(0); state.Manifest != nil {
			return state.Manifest, nil
		}
		s.gauge.setProgress(state.Progress)
	}
}

func call[Request, Result any](ctx context.Context, s *stream, path string, request Request) (result Result, _ error) {
	address, err := s.db.Host(s.origin)
	if err == nil {
		result, err = peer.Call[Request, Result](ctx, s.db.Port, address, path, request)
	}
	return result, s.unreachable(err)
}

func (s *stream) download(ctx context.Context, c *tableCopy, route wire.Route) (err error) {
	file, err := os.OpenFile(c.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	have, err := file.Seek(0, io.SeekEnd)
	if err != nil || have >= c.Size {
		return err
	}
	talk, err := converse(ctx, s, wire.SpoolPath, wire.SpoolRequest{Route: route, ID: c.ID, Offset: have})
	if err != nil {
		return err
	}
	defer talk.close()
	if _, err := wire.Receive[int64](talk.in); err != nil {
		return err
	}
	for have < c.Size {
		s.showProgress("receiving the copy from "+s.origin, have, c.Size)
		n, err := io.CopyN(file, talk.in, min(64<<10, c.Size-have))
		if have += n; err != nil {
			return err
		}
	}
	return nil
}

// subscription is the stream that goes with the copy. It names the copy's tables,
// so that the same stream serves once those are loaded.
func (c *tableCopy) subscription(from wire.Subscription) wire.Subscription {
	if from.Tables = nil; len(c.kept) == 0 {
		from.At = c.At
	}
	for _, t := range c.Tables {
		from.Tables = append(from.Tables, wire.Holding{OID: t.Table.OID, Version: t.Version, Table: t.Table.Table})
	}
	return from
}

func (c *tableCopy) old() bool { return time.Now().After(c.expires) }

// finishCopy follows the commit of the copy.
func (s *stream) finishCopy() {
	s.log.Info("the copy is in place", "tables", len(s.copy.Tables)-len(s.copy.kept))
	s.db.removeCopy(s.origin)
	s.copy, s.needCopy, s.want = nil, false, nil
	s.gauge.copied()
}

// copiedRows reads one table out of a copy.
type copiedRows struct {
	file     *os.File
	section  *io.SectionReader
	unpacker *zstd.Decoder
	progress func(done int64)
	failed   atomic.Bool
}

func (c *tableCopy) open(t wire.Copied, progress func(done int64)) (*copiedRows, error) {
	file, err := os.Open(c.path)
	if err != nil {
		return nil, errors.Join(errStaleCopy, err)
	}
	r := &copiedRows{file: file, section: io.NewSectionReader(file, t.Offset, t.Length), progress: func(read int64) { progress(t.Offset + read) }}
	if r.unpacker, err = zstd.NewReader(r.section, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

func (r *copiedRows) Read(p []byte) (int, error) {
	n, err := r.unpacker.Read(p)
	r.failed.Store(err != nil && !errors.Is(err, io.EOF))
	read, _ := r.section.Seek(0, io.SeekCurrent) // cannot fail
	r.progress(read)
	return n, err
}

func (r *copiedRows) Close() {
	r.unpacker.Close()
	_ = r.file.Close() // only read
}
