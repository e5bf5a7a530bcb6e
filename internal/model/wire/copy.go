package wire

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/copyformat"
	"satchel/internal/model/move"
	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
)

// CopyRequest asks for a copy of the tables that the replica lacks or has in
// another version, and of those in Want. Asking with the same ID resumes.
type CopyRequest struct {
	Subscription
	ID   string   `json:"id"`
	Want []uint32 `json:"want"`
	// Values asks for some generated columns as ordinary ones. Earlier releases ignore it.
	Values catalog.Values `json:"values,omitempty"`
	// Unicode asks for Sums that do not depend on the database's encoding. The first release ignores it.
	Unicode bool `json:"unicode,omitempty"`
	// Packed asks for the manifest in compressed form, as that of many tables may not fit a message. The first release ignores it.
	Packed bool `json:"packed,omitempty"`
	// Hashes asks for the tables' totals, as the replica has rows of its own. The first release ignores it.
	Hashes bool `json:"hashes,omitempty"`
	// WrittenLSN says that the replica holds no commit past it. The first release sends none, and follows no Failover.
	WrittenLSN uint64 `json:"written_lsn,omitempty"`
	// MayStart says that the replica has no table of the stream, and expects some through a move.
	MayStart bool `json:"may_start,omitempty"`
}

// CopyState has one of its fields set.
type CopyState struct {
	Manifest *Manifest        `json:"manifest,omitempty"`
	Packed   []byte           `json:"packed,omitempty"`
	Progress *status.Progress `json:"progress,omitempty"`
	Refusal  *Refusal         `json:"refusal,omitempty"`
	// Failover is for the replica to follow before it asks again.
	Failover *Failover `json:"failover,omitempty"`
	// Moves is as in a Notice.
	Moves *move.History `json:"moves,omitempty"`
	// Start answers MayStart with a position to stream from.
	Start *change.Position `json:"start,omitempty"`
}

// maxManifest bounds a manifest's JSON.
const maxManifest = 1 << 30

// Answer returns the state of a copy that is ready, in the form that the request asks for.
func (r CopyRequest) Answer(m *Manifest) (CopyState, error) {
	if !r.Packed {
		return CopyState{Manifest: m}, nil
	}
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(compressor).Encode(m), compressor.Close())
	return CopyState{Packed: packed.Bytes()}, err
}

// Ready returns the manifest, or nil if the copy is still being made.
func (s CopyState) Ready() (*Manifest, error) {
	if s.Packed == nil {
		return s.Manifest, nil
	}
	var m Manifest
	text, err := gzip.NewReader(bytes.NewReader(s.Packed))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(text, maxManifest)).Decode(&m)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	return &m, nil
}

// Manifest describes a copy.
type Manifest struct {
	// ID differs from the request's, and changes if the origin had to start over.
	ID string `json:"id"`
	// At is the position that the copied rows are at.
	At change.Position `json:"at"`
	// Tables has every table that flows at that position.
	Tables []Copied `json:"tables"`
	// Ended has the replica's tables that flow no more.
	Ended []catalog.Entry `json:"ended"`
	Size  int64           `json:"size"`
	// FollowsRules says that the origin would have made the copy again, had the replica's rules come to send
	// other tables. The first release goes by the request's ID alone.
	FollowsRules bool `json:"follows_rules,omitempty"`
	// Unrelated says that the replica's position may be from a history that a restore has undone.
	Unrelated bool `json:"unrelated,omitempty"`
	// LostCommits says that the replica holds commits which a failover has lost.
	LostCommits bool `json:"lost_commits,omitempty"`
	// Unicode says that the request's was heeded.
	Unicode bool `json:"unicode,omitempty"`
	// MostRanges bounds those of a PatchRequest. It is set if the tables have totals.
	MostRanges int `json:"most_ranges,omitempty"`
}

// Without returns the tables that have rows, except for some, in the order of the spool.
func (m *Manifest) Without(oids []uint32) (tables []*Copied) {
	isLeftOut := map[uint32]bool{}
	for _, oid := range oids {
		isLeftOut[oid] = true
	}
	for i := range m.Tables {
		if t := &m.Tables[i]; t.Length > 0 && !isLeftOut[t.Table.OID] {
			tables = append(tables, t)
		}
	}
	slices.SortFunc(tables, func(a, b *Copied) int { return cmp.Compare(a.Offset, b.Offset) })
	return tables
}

// Mentioned returns the tables that the copy has, or of which it says how they ended.
func (m *Manifest) Mentioned() map[uint32]bool {
	mentioned := map[uint32]bool{}
	for _, t := range m.Tables {
		mentioned[t.Table.OID] = true
	}
	for _, e := range m.Ended {
		mentioned[e.Table.OID] = true
	}
	return mentioned
}

// Copied is one table of a Manifest.
type Copied struct {
	catalog.Entry
	// Kept says that the replica's own rows are good, once the stream has brought them to At.
	Kept bool `json:"kept,omitempty"`
	// Offset and Length place the rows in the spool: the stored columns as COPY gives them, compressed with zstd.
	Offset int64 `json:"offset,omitempty"`
	Length int64 `json:"length,omitempty"`
	// Binary is set for COPY's binary format, which only columns of the same types can read.
	Binary bool `json:"binary,omitempty"`
	// Sums are the ColumnSums of digest.Computed, for the replica to check its generated columns by.
	// The first release sends none.
	Sums []uint64 `json:"sums,omitempty"`
	// Total is that of the rows as they are spooled, with the manifest's ID for a salt. HashesAt places their hashes at the origin.
	Total    *ranges.Total `json:"total,omitempty"`
	HashesAt int64         `json:"hashes_at,omitempty"`
}

// CopyFormat is that of the rows.
func (c Copied) CopyFormat() copyformat.Format { return copyformat.Format(c.Binary) }

// Hasher returns one for the rows.
func (c Copied) Hasher(salt string) *ranges.Hasher {
	var key []int
	for i, column := range c.Table.Stored() {
		if slices.Contains(c.Table.Key, column.Num) {
			key = append(key, i)
		}
	}
	return ranges.NewHasher(c.CopyFormat(), key, salt)
}

// Format is COPY's option for the rows.
func (c Copied) Format() string { return c.CopyFormat().Option() }

// SpoolRequest asks for a copy's bytes from an offset on.
type SpoolRequest struct {
	Route
	ID     string `json:"id"`
	Offset int64  `json:"offset"`
	// Without has the tables to leave out. Offset then counts only the others' bytes.
	Without []uint32 `json:"without,omitempty"`
}
