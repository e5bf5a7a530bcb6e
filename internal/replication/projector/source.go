package projector

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
)

// source is what the origin has under the name that a projection is made from.
type source struct {
	id            uint32
	salt          string
	schemaChanges int64
	// members has the table and then its partitions. It is empty if there is no such table.
	members []member
}

// member is one table of a source.
type member struct {
	Name string `json:"name"`
	// Entry is nil unless the table is published.
	Entry    *catalog.Entry `json:"entry"`
	IsLogged bool           `json:"is_logged"`
	// Origin is set for a replica.
	Origin string `json:"origin"`
	// Obstacle is as from satchel_private.obstacle_to_full.
	Obstacle string `json:"obstacle"`
}

func (s source) table() *catalog.Table { return &s.members[0].Entry.Table }

// findSource reads all in one statement, and so at one moment. It takes no lock on the tables.
func findSource(ctx context.Context, db pg.Querier, rule placement.Rule) (s source, _ error) {
	err := db.QueryRow(ctx, `
		SELECT id, salt::text, satchel_private.projection_stamp(), (
			SELECT jsonb_agg(jsonb_build_object(
				'name', n.nspname || '.' || c.relname, 'entry', nullif(p.entry, '{}'), 'is_logged', c.relpersistence = 'p' AND c.relkind <> 'f',
				'origin', r.origin, 'obstacle', CASE WHEN c.relkind = 'r' AND c.relreplident <> 'f' THEN satchel_private.obstacle_to_full(c.oid) END
			) ORDER BY c.oid <> root.oid, c.oid)
			FROM pg_class root, LATERAL (
				WITH RECURSIVE tree(member) AS (
					SELECT root.oid UNION ALL
					SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member WHERE root.relkind = 'p' AND NOT inhdetachpending)
				TABLE tree) AS tree
			JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = c.relnamespace
			LEFT JOIN satchel_private.published p ON p.rel = member::regclass LEFT JOIN satchel_private.replica r ON r.rel = member::regclass
			WHERE root.oid = (SELECT satchel_private.table_named($2)))
		FROM satchel_private.projection WHERE name = $1`, rule.Target(), rule.Projection.From).Scan(&s.id, &s.salt, &s.schemaChanges, &s.members)
	if err != nil {
		return s, fmt.Errorf("looking for the projection %s: %w", rule.Target(), err)
	}
	return s, nil
}

// judge says why the log does not carry all of the source's rows, whole, or returns nil.
func (s source) judge(rule placement.Rule) *Mistake {
	from := fromOf(rule)
	if len(s.members) == 0 {
		return from.mistake("is not a table there", from.edit("")+"; or create the table, or give it its name back")
	}
	for _, m := range s.members {
		if mistake := m.unfitFor(rule); mistake != nil {
			return mistake
		}
		if !m.isCapturedFor(rule) {
			from.name = m.Name
			return from.mistake("is not being captured with its old rows yet", fmt.Sprintf(
				"see `satchel status` beside %q, and let any transaction that uses the table end; Satchel keeps trying", rule.Primary))
		}
	}
	return nil
}

// unfitFor says why the log can never carry the table's rows as it is now, or returns nil.
func (m member) unfitFor(rule placement.Rule) *Mistake {
	from := fromOf(rule)
	from.name = m.Name
	switch {
	case m.Origin != "":
		return from.mistake(fmt.Sprintf("is a replica of %q there", m.Origin), "make the projection in the database that writes the table")
	case !m.IsLogged:
		return from.mistake("is unlogged or foreign", fmt.Sprintf("at %q, run ALTER TABLE ... SET LOGGED on it, or detach it", rule.Primary))
	case m.Obstacle != "":
		return ObstacleToFull(rule, m.Name, m.Obstacle)
	}
	return nil
}

func (m member) isCapturedFor(rule placement.Rule) bool {
	if m.Entry == nil {
		return false
	}
	t := &m.Entry.Table
	return slices.Contains(t.Path, rule.Projection.From) && (t.Full || t.Partitioned())
}

// ObstacleToFull words an answer of satchel_private.obstacle_to_full.
func ObstacleToFull(rule placement.Rule, table, obstacle string) *Mistake {
	from := fromOf(rule)
	from.name = table
	const problem = "needs REPLICA IDENTITY FULL, under which PostgreSQL would refuse to update it while "
	if obstacle == "publication" {
		return from.mistake(problem+"another publication leaves some of its columns out", fmt.Sprintf(
			"at %q, have each publication of the table carry all columns, generated ones too, or take the table out of it", rule.Primary))
	}
	return from.mistake(problem+"it has a virtual generated column", fmt.Sprintf("at %q, replace that column by a STORED one", rule.Primary))
}
