package node

import (
	"context"

	"satchel/internal/model/status"
	"satchel/internal/replication/schema"
)

// tables lists the database's tables for a report.
func (db *database) tables(ctx context.Context) (tables []status.Table, _ error) {
	locals, err := schema.Tables(ctx, db.pool)
	if err != nil {
		return nil, err
	}
	verified, err := db.verifiedTables(ctx)
	partitions := countPartitions(locals)
	for _, local := range locals {
		t := status.Table{Name: local.Table.Path[0], Database: db.name, Role: roleOf(local), Origin: local.Origin, Verification: verified[local.OID].Verification}
		if counts := partitions[t.Name]; len(counts) > 1 || counts[t.Role] == 0 {
			t.Partitions = counts
		}
		tables = append(tables, t)
	}
	return tables, err
}

func roleOf(local schema.Local) status.Role {
	switch {
	case local.Published:
		return status.Primary
	case local.Origin != "":
		return status.Replica
	default:
		return status.Unique
	}
}

// countPartitions returns, by the name of each partitioned table, the roles of the lowest partitions under it.
func countPartitions(locals []schema.Local) map[string]status.RoleCounts {
	counts := map[string]status.RoleCounts{}
	for _, local := range locals {
		for _, ancestor := range local.Table.Path[1:] {
			counts[ancestor] = status.RoleCounts{}
		}
	}
	for _, local := range locals {
		if _, isPartitioned := counts[local.Table.Path[0]]; isPartitioned {
			continue
		}
		for _, ancestor := range local.Table.Path[1:] {
			counts[ancestor][roleOf(local)]++
		}
	}
	return counts
}
