package safedelete

import (
	"context"
	"fmt"
	"slices"
	"time"

	"satchel/internal/admin/control"
	"satchel/internal/model/constraint"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
)

// call is one kind of request about a database, which is sent to the node beside it.
type call[Req request, Res any] struct {
	path string
	// limit is the timeout. It is 0 for a request whose work grows with the tables.
	limit time.Duration
}

var (
	locateCall  = call[tableName, []location]{"/delete/locate", 10 * time.Second}
	declareCall = call[declareRequest, declarations]{"/delete/declare", 10 * time.Second}
	sourceCall  = call[projectionID, source]{"/delete/source", 10 * time.Second}
	findCall    = call[findRequest, []match]{"/delete/find", 0}
	changeCall  = call[changeRequest, changeResult]{"/delete/change", 0}
	saveCall    = call[saveRequest, *control.SavedFile]{"/delete/save", 0}
)

// request is the body of a call.
type request interface {
	// usesProjections reports whether a node that knows no projections would misread it.
	usesProjections() bool
}

// projectedPath is added to the path of such a request, which that node then refuses.
const projectedPath = "/projected"

type addressed[Req any] struct {
	Database string `json:"database"`
	Request  Req    `json:"request"`
}

func (c call[Req, Res]) serve(s *Service, answer func(*site, context.Context, Req) (Res, error)) {
	handle := func(ctx context.Context, a addressed[Req]) (none Res, _ error) {
		site := s.sites[a.Database]
		if site == nil {
			return none, fmt.Errorf("its node has no database %q any more", a.Database)
		}
		if site.fault != nil {
			return none, site.fault
		}
		return answer(site, ctx, a.Request)
	}
	peer.Serve(s.o.Port, c.path, handle)
	peer.Serve(s.o.Port, c.path+projectedPath, handle)
}

func (c call[Req, Res]) ask(ctx context.Context, s *Service, database string, request Req) (result Res, _ error) {
	if c.limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.limit)
		defer cancel()
	}
	path := c.path
	if request.usesProjections() {
		path += projectedPath
	}
	host, err := s.o.Host(database)
	if err == nil {
		result, err = peer.Call[addressed[Req], Res](ctx, s.o.Port, host, path, addressed[Req]{database, request})
	}
	if err != nil {
		return result, fmt.Errorf("cannot ask %q: %w", database, err)
	}
	return result, nil
}

// tableName is "schema.table".
type tableName string

func (tableName) usesProjections() bool { return false }

// projectionID names a projection by its table at one replica. The zero value stands for a whole table.
type projectionID struct {
	Replica string `json:"replica"`
	Table   string `json:"table"`
}

func (p projectionID) isSet() bool { return p != projectionID{} }

func (projectionID) usesProjections() bool { return true }

// source is what a projection's primary says of it. It has nothing of what the projection withholds.
type source struct {
	projectionID
	// From is the table that the map names, and Tables are those that have its rows.
	From   string   `json:"from"`
	Tables []string `json:"tables"`
	// Columns says where each of the projection's columns comes from.
	Columns map[string]provenance `json:"columns"`
}

// provenance is equal for columns that have the same values, in a table and in its projections.
type provenance struct {
	// Column is the table's. It is empty for an expression, which is known by its rule's place in the map and its name.
	Column string `json:"column,omitempty"`
	Rule   int    `json:"rule,omitempty"`
	Output string `json:"output,omitempty"`
}

// target is a table that has rows of its own, in the database that writes it.
type target struct {
	Database string `json:"database"`
	Table    string `json:"table"`
	// Local is set for a projection's table at its replica, which writes only its local columns.
	Local bool `json:"local,omitempty"`
}

// location says where a table, or one of its partitions, is written.
type location struct {
	target
	// Shared is set if the map covers it.
	Shared bool `json:"shared"`
	// Projection is set in place of the table if the name is that of a projection.
	Projection projectionID `json:"projection,omitzero"`
}

// declareRequest asks for the foreign keys to a table or, if Projected, to the projection of that name.
type declareRequest struct {
	target
	Projected bool `json:"projected,omitempty"`
	// FollowsProjections is set by every node but those of the first release, which would overlook them.
	FollowsProjections bool `json:"follows_projections"`
}

func (r declareRequest) usesProjections() bool { return r.Projected || r.Local }

// declarations has the foreign keys to a target that one database declares.
type declarations struct {
	Keys []foreignKey `json:"keys"`
	// Replicas lists the databases that are sent the whole table, and Projections has what others are sent.
	// Only its primary fills them.
	Replicas    []string `json:"replicas"`
	Projections []source `json:"projections,omitempty"`
	// Identity has the key of a projection, if it has one.
	Identity []string `json:"identity,omitempty"`
	// Saves is set by every node that can save rows, which the first release could not.
	Saves bool `json:"saves"`
}

type foreignKey struct {
	Name  string `json:"name"`
	Child string `json:"child"`
	// Homes says where the child, or each of its partitions, is written.
	Homes []target `json:"homes"`
	// Columns are the child's, and Referenced the parent's.
	Columns    []column          `json:"columns"`
	Referenced []string          `json:"referenced"`
	OnDelete   constraint.Action `json:"on_delete"`
	OnUpdate   constraint.Action `json:"on_update"`
	// Sets has the columns that ON DELETE sets, if not all.
	Sets []string `json:"sets"`
	// Projected is set if Homes has a projection, by its primary and its name here.
	Projected bool `json:"projected,omitempty"`
	// LocalColumns and LocalReferenced have those columns of either end that are the replica's own, in a projection's table.
	LocalColumns    []string `json:"local_columns,omitempty"`
	LocalReferenced []string `json:"local_referenced,omitempty"`
}

// column is a key column. It is compared with values of Type, by the operator Equals. If those are empty,
// the column's own type and its equality are used.
type column struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Equals string `json:"equals"`
	// ChildType is the column's where the key is declared, which for a projection may be wider than at its primary.
	ChildType string `json:"child_type,omitempty"`
	// Operator is Equals with the casts and collation that a foreign key uses. The first release sends none.
	Operator *pg.Operator `json:"operator,omitempty"`
}

// selection is the rows of a table whose columns hold one of the keys.
type selection struct {
	Table   string     `json:"table"`
	Columns []column   `json:"columns"`
	Keys    [][]string `json:"keys"`
	// Through, if set, is a projection of the table. Columns are then its columns, and only its rows count.
	Through projectionID `json:"through,omitzero"`
	// Unless has resets of the same table. Rows that one of them would take out of the projection, or give another key there, are left out.
	Unless []edit `json:"unless,omitempty"`
}

func (s selection) usesProjections() bool { return s.Through.isSet() }

type findRequest struct {
	selection
	// Except has rows of the same table to leave out.
	Except []selection `json:"except"`
	// Wanted has the columns whose values are needed.
	Wanted []string `json:"wanted"`
	// WantedIn, if set, is a projection of the table. Wanted are then its columns, and only its rows count.
	WantedIn projectionID `json:"wanted_in,omitzero"`
	// Foresee asks what that projection would make of the rows after a reset.
	Foresee reset `json:"foresee,omitzero"`
}

func (r findRequest) usesProjections() bool {
	return r.Through.isSet() || r.WantedIn.isSet() || slices.ContainsFunc(r.Except, selection.usesProjections)
}

// match counts the rows that have one key and the same wanted values. NULL is nil.
type match struct {
	Key    int       `json:"key"`
	Rows   int64     `json:"rows"`
	Values []*string `json:"values"`
	// Leaves and Changed answer Foresee: the rows would leave the projection, or these wanted columns would change.
	Leaves  bool     `json:"leaves,omitempty"`
	Changed []string `json:"changed,omitempty"`
}

// reset gives the columns Sets, by their names in the table, the value To: NULL or DEFAULT.
type reset struct {
	Sets []string          `json:"sets"`
	To   constraint.Action `json:"to"`
}

// edit deletes rows or, if it has Sets, resets them.
type edit struct {
	selection
	reset
}

// changeRequest is one statement. A Trial is rolled back.
type changeRequest struct {
	Edits []edit `json:"edits"`
	Trial bool   `json:"trial"`
	// Save asks for the rows to be saved to a file first. Cycle says that they may reference each other.
	Save  bool `json:"save,omitempty"`
	Cycle bool `json:"circle,omitempty"`
}

func (r changeRequest) usesProjections() bool {
	return slices.ContainsFunc(r.Edits, edit.usesProjections)
}

// saveRequest asks for the rows of an edit to be saved to a file, but not changed.
type saveRequest struct {
	Edit edit `json:"edit"`
	// Except has rows of the same table to leave out.
	Except []selection `json:"except"`
}

func (r saveRequest) usesProjections() bool {
	return r.Edit.usesProjections() || slices.ContainsFunc(r.Except, selection.usesProjections)
}

// changeResult has each edit's row count, or why a constraint or trigger refused them all.
type changeResult struct {
	Rows    []int64            `json:"rows"`
	Refusal string             `json:"refusal"`
	Saved   *control.SavedFile `json:"saved,omitempty"`
}
