package safedelete

import (
	"context"
	"fmt"
	"time"

	"satchel/internal/admin/control"
	"satchel/internal/model/constraint"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
)

// call is one kind of request about a database, which is sent to the node beside it.
type call[Req, Res any] struct {
	path string
	// limit is the timeout. It is 0 for a request whose work grows with the tables.
	limit time.Duration
}

var (
	locateCall  = call[string, []location]{"/delete/locate", 10 * time.Second}
	declareCall = call[target, declarations]{"/delete/declare", 10 * time.Second}
	findCall    = call[findRequest, []match]{"/delete/find", 0}
	changeCall  = call[changeRequest, changeResult]{"/delete/change", 0}
	saveCall    = call[saveRequest, *control.SavedFile]{"/delete/save", 0}
)

type addressed[Req any] struct {
	Database string `json:"database"`
	Request  Req    `json:"request"`
}

func (c call[Req, Res]) serve(s *Service, answer func(*site, context.Context, Req) (Res, error)) {
	peer.Serve(s.o.Port, c.path, func(ctx context.Context, a addressed[Req]) (none Res, _ error) {
		site := s.sites[a.Database]
		if site == nil {
			return none, fmt.Errorf("its node has no database %q any more", a.Database)
		}
		if site.fault != nil {
			return none, site.fault
		}
		return answer(site, ctx, a.Request)
	})
}

func (c call[Req, Res]) ask(ctx context.Context, s *Service, database string, request Req) (result Res, _ error) {
	if c.limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.limit)
		defer cancel()
	}
	address, err := s.o.Host(database)
	if err == nil {
		result, err = peer.Call[addressed[Req], Res](ctx, s.o.Port, address, c.path, addressed[Req]{database, request})
	}
	if err != nil {
		return result, fmt.Errorf("cannot ask %q: %w", database, err)
	}
	return result, nil
}

// target is a table that has rows of its own, in the database that writes it.
type target struct {
	Database string `json:"database"`
	Table    string `json:"table"`
}

// location says where a table, or one of its partitions, is written.
type location struct {
	target
	// Shared is set if the map covers it.
	Shared bool `json:"shared"`
}

// declarations has the foreign keys to a target that one database declares.
type declarations struct {
	Keys []foreignKey `json:"keys"`
	// Replicas lists the databases that the table is sent to. Only its primary fills it.
	Replicas []string `json:"replicas"`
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
}

// column is a key column. It is compared with values of Type, by the operator Equals. If those are empty,
// the column's own type and its equality are used.
type column struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Equals string `json:"equals"`
	// Operator is Equals with the casts and collation that a foreign key uses. The first release sends none.
	Operator *pg.Operator `json:"operator,omitempty"`
}

// selection is the rows of a table whose columns hold one of the keys.
type selection struct {
	Table   string     `json:"table"`
	Columns []column   `json:"columns"`
	Keys    [][]string `json:"keys"`
}

type findRequest struct {
	selection
	// Except has rows of the same table to leave out.
	Except []selection `json:"except"`
	// Wanted has the columns whose values are needed.
	Wanted []string `json:"wanted"`
}

// match counts the rows that have one key and the same wanted values. NULL is nil.
type match struct {
	Key    int       `json:"key"`
	Rows   int64     `json:"rows"`
	Values []*string `json:"values"`
}

// edit deletes rows or, if it has Sets, gives those columns the value To: NULL or DEFAULT.
type edit struct {
	selection
	Sets []string          `json:"sets"`
	To   constraint.Action `json:"to"`
}

// changeRequest is one statement. A Trial is rolled back.
type changeRequest struct {
	Edits []edit `json:"edits"`
	Trial bool   `json:"trial"`
	// Save asks for the rows to be saved to a file first. Cycle says that they may reference each other.
	Save  bool `json:"save,omitempty"`
	Cycle bool `json:"circle,omitempty"`
}

// saveRequest asks for the rows of an edit to be saved to a file, but not changed.
type saveRequest struct {
	Edit edit `json:"edit"`
	// Except has rows of the same table to leave out.
	Except []selection `json:"except"`
}

// changeResult has each edit's row count, or why a constraint or trigger refused them all.
type changeResult struct {
	Rows    []int64            `json:"rows"`
	Refusal string             `json:"refusal"`
	Saved   *control.SavedFile `json:"saved,omitempty"`
}
