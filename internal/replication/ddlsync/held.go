package ddlsync

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Held is a replica table: the origin's description that it last matched, and
// how that maps onto the table here. It is immutable.
type Held struct {
	// Local is the table's OID here.
	Local uint32 `json:"-"`
	// Live is set while the table receives the stream.
	Live bool `json:"-"`

	Epoch   uint64        `json:"epoch"`
	Version uint64        `json:"version"`
	Table   catalog.Table `json:"table"`
	// Whole is set unless the first release stored Table, and left out the fields that it did not know.
	Whole bool `json:"whole,omitempty"`
	// Numbers has the number here of each of the origin's columns. It holds while
	// Local equals Numbered: restoring a dump renumbers both.
	Numbers  map[int16]int16 `json:"numbers"`
	Numbered uint32          `json:"numbered"`
	// Indexes has the names here of the origin's indexes whose own were taken.
	Indexes map[string]string `json:"indexes,omitempty"`
}

// Holdings are one origin's tables here in one epoch, by the origin's OIDs.
type Holdings map[uint32]*Held

// Load reads an origin's tables of one epoch.
func Load(ctx context.Context, db pg.Querier, origin string, epoch uint64) (Holdings, error) {
	rows, _ := db.Query(ctx, `
		SELECT rel::oid, live, held FROM satchel_private.replica
		WHERE origin = $1 AND (held ->> 'epoch')::bigint = $2 AND EXISTS (SELECT FROM pg_class WHERE oid = rel)`, origin, epoch)
	list, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*Held, error) {
		var h Held
		var local uint32
		var live bool
		err := row.Scan(&local, &live, &h)
		h.Local, h.Live = local, live
		return &h, err
	})
	holdings := Holdings{}
	for _, h := range list {
		holdings[h.Table.OID] = h
	}
	return holdings, err
}

// Column returns the column of local that stands for one of the origin's, or nil.
// The number decides, as the DBA may have run a migration here first; the name
// finds a column that has been added again since.
func (h *Held) Column(c catalog.Column, local *catalog.Table) *catalog.Column {
	if numbered := local.Column(h.Numbers[c.Num]); numbered != nil && h.Numbered == h.Local {
		return numbered
	}
	return local.ColumnNamed(c.Name)
}

// Replaced reports whether here is not the column that received c's values.
func (h *Held) Replaced(c, here catalog.Column) bool {
	return h.Numbered == h.Local && h.Numbers[c.Num] != here.Num
}

func (h *Held) index(name string) string {
	if h != nil && h.Indexes[name] != "" {
		return h.Indexes[name]
	}
	return name
}

// types returns the live tables' types by OID.
func (hs Holdings) types() map[uint32]catalog.Type {
	types := map[uint32]catalog.Type{}
	for _, h := range hs {
		for _, t := range h.Table.Types {
			if h.Live {
				types[t.OID] = t
			}
		}
	}
	return types
}

// Outline describes a table of this database.
func Outline(ctx context.Context, db pg.Querier, oid uint32) (*catalog.Table, error) {
	var t *catalog.Table
	err := db.QueryRow(ctx, `SELECT satchel_private.outline($1)`, oid).Scan(&t)
	return t, err
}

// Holds reports whether a column of type here keeps every value of type there, with the same text.
func Holds(here, there catalog.Column) bool {
	const int2, int4, int8, numeric, text, varchar = 21, 23, 20, 1700, 25, 1043
	integers := []uint32{int2, int4, int8, numeric}
	rank, theirs := slices.Index(integers, here.TypeOID), slices.Index(integers, there.TypeOID)
	isText := func(c catalog.Column) bool { return c.TypeOID == text || c.TypeOID == varchar }
	switch {
	case here.Type == there.Type:
		return true
	case theirs >= 0:
		return rank >= theirs && here.TypeMod < 0
	default:
		return isText(here) && isText(there) && (here.TypeMod < 0 || there.TypeMod >= 0 && here.TypeMod >= there.TypeMod)
	}
}
