package differences

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/status"
)

// Missing lists what the old primary has and this database lacks. The gaps come in the order in
// which a superuser can run their SQL. It only reads the catalog, and runs no user's code. Satchel
// must be installed in the database, and conn must not be in a transaction.
func Missing(ctx context.Context, conn *pgx.Conn, theirs Inventory) ([]status.Gap, error) {
	var ours Inventory
	err := reading(ctx, conn, func(tx pgx.Tx) error { return ours.readCounterparts(ctx, tx, theirs) })
	if err != nil {
		return nil, err
	}
	return compare(theirs, ours), nil
}

// readCounterparts reads what this database has under the names in the old primary's inventory.
func (inv *Inventory) readCounterparts(ctx context.Context, tx pgx.Tx, theirs Inventory) error {
	named, err := query[uint32](ctx, tx, "relations", theirs.tableNames())
	if err != nil {
		return err
	}
	family, err := query[uint32](ctx, tx, "family", named)
	if err != nil {
		return err
	}
	if inv.Tables, err = query[Table](ctx, tx, "tables", family, named); err != nil {
		return err
	}
	var domains, functions, sequences []Name
	for _, d := range theirs.Domains {
		domains = append(domains, d.Name)
	}
	for _, f := range theirs.Functions {
		functions = append(functions, f.Name)
	}
	for _, s := range theirs.Sequences {
		sequences = append(sequences, s.Name, s.Table)
	}
	if inv.Domains, err = query[Domain](ctx, tx, "domains", []uint32{}, domains); err != nil {
		return err
	}
	if inv.Functions, err = query[Function](ctx, tx, "functions", []string{}, functions); err != nil {
		return err
	}
	if inv.Sequences, err = readSequences(ctx, tx, sequences); err != nil {
		return err
	}
	if inv.Roles, err = query[Role](ctx, tx, "roles", theirs.roleNames()); err != nil {
		return err
	}
	answers, err := query[found](ctx, tx, "found", theirs.relationSchemas(), wantedGrants(theirs, *inv))
	if err != nil {
		return err
	}
	inv.found = answers[0]
	return nil
}

// relationSchemas returns the schemas in which the SQL for an inventory may need or create a relation.
func (inv *Inventory) relationSchemas() (schemas []string) {
	for _, t := range inv.Tables {
		schemas = append(schemas, t.Schema)
	}
	for _, needs := range inv.needs() {
		for _, table := range needs.Tables {
			schemas = append(schemas, table.Schema)
		}
	}
	slices.Sort(schemas)
	return slices.Compact(schemas)
}
