package receive

import (
	"satchel/internal/model/ranges"
	"satchel/internal/model/wire"
)

// patchProgress is stored in the download's header. The file of rows has the patched tables first.
type patchProgress struct {
	Patched []section `json:"patched,omitempty"`
	// Next counts the manifest's tables that have been dealt with.
	Next int `json:"next,omitempty"`
	// Arriving is set while the next table's patch is being appended.
	Arriving *arrivingPatch `json:"arriving,omitempty"`
	// rewritten has the large tables of which most rows differ. It is not stored, as it only makes the load faster.
	rewritten []uint32
}

type section struct {
	OID    uint32 `json:"oid"`
	Offset int64  `json:"offset"`
	Length int64  `json:"length"`
	// patch is not stored, as it only makes the load faster.
	patch *Patch
}

// Patch is the part of a copied table that came from the origin. The replica's own rows gave the rest.
type Patch struct {
	Ranges ranges.Set
	// offset and length place its rows in the file.
	offset, length int64
}

// A patch is worth merging by itself while it has no more than largestShare of the table's ranges, and no more than mostRanges.
const largestShare, mostRanges = 0.25, 1 << 18

// patches returns those that this session has received, by the origin's OIDs.
func (p patchProgress) patches() map[uint32]*Patch {
	patches := map[uint32]*Patch{}
	for _, s := range p.Patched {
		patches[s.OID] = s.patch
	}
	return patches
}

type arrivingPatch struct {
	Ranges ranges.Set `json:"ranges"`
	// Offset is where it begins in the file.
	Offset int64 `json:"offset"`
}

func (p patchProgress) end() int64 {
	if len(p.Patched) == 0 {
		return 0
	}
	last := p.Patched[len(p.Patched)-1]
	return last.Offset + last.Length
}

// fits reports whether a file of that size has all that it is said to. After a crash it may not.
func (p patchProgress) fits(size int64) bool {
	return size >= p.end() && (p.Arriving == nil || size >= p.Arriving.Offset)
}

// relocate gives the manifest the places that the tables have in the replica's file. It returns the patched ones.
func (p patchProgress) relocate(m *wire.Manifest) (oids []uint32) {
	if len(p.Patched) == 0 {
		return nil
	}
	sections := map[uint32]section{}
	for _, s := range p.Patched {
		sections[s.OID] = s
		oids = append(oids, s.OID)
	}
	m.Size = p.end()
	for _, t := range m.Without(oids) {
		t.Offset = m.Size
		m.Size += t.Length
	}
	for i, t := range m.Tables {
		if s, isPatched := sections[t.Table.OID]; isPatched {
			m.Tables[i].Offset = s.Offset
			m.Tables[i].Length = s.Length
		}
	}
	return oids
}
