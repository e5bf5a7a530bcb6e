package projector

import (
	"context"
	"fmt"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
)

// Relation is what PostgreSQL's own catalog says of a table, or of whatever else has a table's name.
type Relation struct {
	// Table has the names, and of each column the name, type, collation and whether it is generated.
	Table catalog.Table `json:"table"`
	// Kind is pg_identify_object's word for it.
	Kind          string `json:"kind"`
	IsPartitioned bool   `json:"is_partitioned"`
	IsLogged      bool   `json:"is_logged"`
	// Required names the columns that an INSERT must give.
	Required []string `json:"required"`
	// Children names the tables that inherit from it, and are not partitions.
	Children []string `json:"children"`
	// Obstacle is as from satchel_private.obstacle_to_full, which a database may not have yet.
	Obstacle string `json:"obstacle"`
	// Origin is set for a replica, and IsFed once that origin has described it.
	Origin string `json:"origin"`
	IsFed  bool   `json:"is_fed"`
}

// IsTable reports whether it is an ordinary or a partitioned table.
func (r Relation) IsTable() bool { return r.Kind == "table" }

// familyQuery walks pg_inherits itself, as pg_partition_tree would lock the tables. Its verb is for the list of replicas.
const familyQuery = `
	WITH RECURSIVE family(oid, depth) AS (
		SELECT c.oid, 0 FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = substr($1, length(n.nspname) + 2)::name
		WHERE starts_with($1, n.nspname || '.') AND n.nspname || '.' || c.relname = $1
		UNION ALL
		SELECT c.oid, depth + 1 FROM family JOIN pg_inherits i ON i.inhparent = family.oid JOIN pg_class c ON c.oid = i.inhrelid
		WHERE c.relispartition)
	SELECT jsonb_agg(jsonb_build_object(
		'table', jsonb_build_object('oid', c.oid::bigint, 'schema', n.nspname, 'name', c.relname, 'path', tree.path,
			'shy', lower(c.relname) = ANY ($2) OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),
			'columns', CASE depth WHEN 0 THEN columns.list END),
		'kind', (pg_identify_object('pg_class'::regclass, c.oid, 0)).type,
		'is_partitioned', c.relkind = 'p', 'is_logged', c.relpersistence = 'p' AND c.relkind <> 'f',
		'required', columns.required,
		'children', (
			SELECT array_agg(kn.nspname || '.' || k.relname ORDER BY kn.nspname, k.relname)
			FROM pg_inherits i JOIN pg_class k ON k.oid = i.inhrelid JOIN pg_namespace kn ON kn.oid = k.relnamespace
			WHERE i.inhparent = c.oid AND NOT k.relispartition),
		'obstacle', CASE WHEN c.relkind <> 'r' OR c.relreplident = 'f' THEN NULL WHEN columns.has_virtual THEN 'virtual column' ELSE (
			SELECT 'publication' FROM pg_publication p LEFT JOIN pg_publication_rel pr ON pr.prpubid = p.oid AND pr.prrelid = ANY (tree.oids)
			WHERE p.pubname <> 'satchel' AND (p.pubupdate OR p.pubdelete)
			  AND (pr.prattrs IS NOT NULL OR columns.has_stored AND to_jsonb(p) ->> 'pubgencols' = 'n')
			  AND (pr.oid IS NOT NULL OR p.puballtables OR EXISTS (
				SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = ANY (tree.schemas)))
			LIMIT 1) END,
		'origin', r.origin, 'is_fed', r.held ? 'table'
	) ORDER BY depth, c.oid)
	FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
	LEFT JOIN %s AS r ON r.rel = c.oid::regclass,
	LATERAL (
		SELECT array_agg(an.nspname || '.' || a.relname ORDER BY height), array_agg(a.oid), array_agg(an.oid)
		FROM (SELECT c.oid, 0 UNION ALL SELECT rel::oid, height FROM pg_partition_ancestors(c.oid) WITH ORDINALITY AS up(rel, height) WHERE rel::oid <> c.oid) AS up(oid, height)
		JOIN pg_class a USING (oid) JOIN pg_namespace an ON an.oid = a.relnamespace) AS tree(path, oids, schemas),
	LATERAL (
		SELECT jsonb_agg(jsonb_build_object(
		           'num', attnum, 'name', attname, 'type', format_type(atttypid, atttypmod), 'type_oid', atttypid::bigint, 'type_mod', atttypmod,
		           'collation', nullif(attcollation, t.typcollation)::regcollation::text, 'generated', attgenerated::text) ORDER BY attnum),
		       array_agg(attname ORDER BY attnum) FILTER (WHERE attnotnull AND NOT atthasdef AND attidentity = '' AND t.typdefault IS NULL),
		       bool_or(attgenerated = 'v'), bool_or(attgenerated = 's')
		FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
		WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns(list, required, has_virtual, has_stored)`

// ReadFamily returns what has a name, and then its partitions, or nothing. It locks none of them, and works
// with any version of the satchel schema, or without one.
func ReadFamily(ctx context.Context, db pg.Querier, name string) (family []Relation, _ error) {
	var isInstalled bool
	if err := db.QueryRow(ctx, `SELECT to_regclass('satchel_private.replica') IS NOT NULL`).Scan(&isInstalled); err != nil {
		return nil, err
	}
	replicas := "(SELECT NULL::regclass AS rel, NULL::text AS origin, NULL::jsonb AS held)"
	if isInstalled {
		replicas = "satchel_private.replica"
	}
	err := db.QueryRow(ctx, fmt.Sprintf(familyQuery, replicas), name, placement.HistoryTables).Scan(&family)
	return family, err
}
