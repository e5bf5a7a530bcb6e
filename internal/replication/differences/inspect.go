package differences

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Inspect makes the inventory of some tables at their primary. It only reads the catalog, and runs
// no user's code. Satchel must be installed in the database, and conn must not be in a transaction.
func Inspect(ctx context.Context, conn *pgx.Conn, tables []uint32) (Inventory, error) {
	var inv Inventory
	err := reading(ctx, conn, func(tx pgx.Tx) error { return inv.inspect(ctx, tx, tables) })
	if err != nil {
		return Inventory{}, err
	}
	return inv, nil
}

func (inv *Inventory) inspect(ctx context.Context, tx pgx.Tx, moving []uint32) error {
	family, err := query[uint32](ctx, tx, "family", moving)
	if err != nil {
		return err
	}
	for _, oid := range moving {
		if !slices.Contains(family, oid) {
			return fmt.Errorf("no table has the OID %d; if it has just been dropped, try again", oid)
		}
	}
	if inv.Tables, err = query[Table](ctx, tx, "tables", family, moving); err != nil {
		return err
	}
	grants, err := query[[]Grant](ctx, tx, "grants", family)
	if err != nil {
		return err
	}
	for i := range inv.Tables {
		inv.Tables[i].Grants = grants[i]
	}
	if inv.Domains, err = query[Domain](ctx, tx, "domains", family, []Name{}); err != nil {
		return err
	}
	if err := inv.inspectNeeds(ctx, tx); err != nil {
		return err
	}
	names := inv.tableNames()
	for _, needs := range inv.needs() {
		names = append(names, needs.Sequences...)
	}
	if inv.Sequences, err = readSequences(ctx, tx, names); err != nil {
		return err
	}
	inv.Roles, err = query[Role](ctx, tx, "roles", inv.roleNames())
	return err
}

// inspectNeeds fills in all Needs, and adds the functions that they name. Those have needs of
// their own, so it takes a round for each level of calls.
func (inv *Inventory) inspectNeeds(ctx context.Context, tx pgx.Tx) error {
	known := map[string]bool{}
	for {
		var pending []*Needs
		var addresses []address
		for _, needs := range inv.needs() {
			if needs.Address != (address{}) {
				pending = append(pending, needs)
				addresses = append(addresses, needs.Address)
			}
		}
		if len(pending) == 0 {
			return nil
		}
		answers, err := query[Needs](ctx, tx, "needs", addresses)
		if err != nil {
			return err
		}
		var signatures []string
		for i, needs := range answers {
			*pending[i] = needs
			for _, signature := range needs.Functions {
				if !known[signature] {
					known[signature] = true
					signatures = append(signatures, signature)
				}
			}
		}
		functions, err := query[Function](ctx, tx, "functions", signatures, []Name{})
		if err != nil {
			return err
		}
		inv.Functions = append(inv.Functions, functions...)
	}
}
