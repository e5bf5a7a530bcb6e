package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
)

// Unused finds what looks set up and does nothing: names in the map that replicate no table,
// and slots of Satchel's that no node reads. It passes over a database that does not answer,
// which is reported as such elsewhere.
func Unused(ctx context.Context, m placement.Map, databases map[string]pg.Querier) []Finding {
	var findings []Finding
	slots := map[slotID]slot{}
	configured := map[slotID]bool{}
	for _, name := range slices.Sorted(maps.Keys(databases)) {
		if kinds, err := relationKinds(ctx, databases[name], exactNames(m, name)); err == nil {
			findings = append(findings, judgeNames(name, kinds)...)
		}
		idle, _ := idleSlots(ctx, databases[name]) // none, if it does not answer
		for _, s := range idle {
			id := slotID{s.Server, s.Name}
			slots[id] = s
			configured[id] = configured[id] || s.Own
		}
	}
	var strays []slot
	for id, s := range slots {
		if !configured[id] {
			strays = append(strays, s)
		}
	}
	slices.SortFunc(strays, func(a, b slot) int { return slices.Compare([]string{a.Server, a.Name}, []string{b.Server, b.Name}) })
	for _, s := range strays {
		findings = append(findings, s.finding())
	}
	return findings
}

// exactNames lists the tables that the map names one by one as primary in a database.
func exactNames(m placement.Map, database string) (names []string) {
	for _, rule := range m {
		if rule.Primary == database && rule.Projection == nil {
			names = append(names, rule.Match...)
		}
	}
	return slices.DeleteFunc(names, placement.IsWildcard)
}

// relationKind is what a name stands for in a database.
type relationKind struct {
	Name string
	// Kind is pg_identify_object's word for it, and empty if nothing has the name.
	Kind string
}

// relationKinds returns those of the names that are not a table's whose rows PostgreSQL logs.
func relationKinds(ctx context.Context, db pg.Querier, names []string) ([]relationKind, error) {
	if len(names) == 0 {
		return nil, nil
	}
	rows, _ := db.Query(ctx, `
		SELECT DISTINCT name, concat(CASE c.relpersistence WHEN 'u' THEN 'unlogged ' END, (pg_identify_object('pg_class'::regclass, c.oid, 0)).type)
		FROM unnest($1::text[]) AS name
		LEFT JOIN (pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace) ON n.nspname || '.' || c.relname = name
		WHERE (c.relkind IN ('r', 'p') AND c.relpersistence = 'p') IS NOT TRUE
		ORDER BY name`, names)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[relationKind])
}

func judgeNames(database string, kinds []relationKind) (findings []Finding) {
	for _, k := range kinds {
		finding := Finding{
			Problem: fmt.Sprintf("the map names %s, and %q has no such table", k.Name, database),
			Remedy:  "correct the name, which must be spelt as the catalog stores it, or create the table",
		}
		if k.Kind != "" {
			finding.Problem = fmt.Sprintf("the map names the %s %s of %q, which cannot be replicated", k.Kind, k.Name, database)
			finding.Remedy = "name only ordinary, logged tables"
		}
		findings = append(findings, finding)
	}
	return findings
}

type slotID struct{ server, name string }

// slot is a slot of Satchel's that no node is reading.
type slot struct {
	Server, Name, Database string
	// Own is set if it belongs to the database that was asked.
	Own bool
	// Kept is the size of the WAL that it keeps, in words.
	Kept string
}

// idleSlots lists those of a whole server. The advisory lock shows a database that some node has claimed.
func idleSlots(ctx context.Context, db pg.Querier) ([]slot, error) {
	rows, _ := db.Query(ctx, `
		SELECT extract(epoch FROM pg_postmaster_start_time()) || ':' || current_setting('port'), slot_name, database,
		       database = current_database(), pg_size_pretty(coalesce(pg_current_wal_lsn() - restart_lsn, 0))
		FROM pg_replication_slots
		WHERE slot_name ~ '^satchel_\d+$' AND slot_type = 'logical' AND NOT active AND NOT EXISTS (
			SELECT FROM pg_locks l WHERE locktype = 'advisory' AND l.database = datoid AND granted
			   AND classid = hashtext('satchel')::oid AND objid = hashtext('node')::oid)`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[slot])
}

func (s slot) finding() Finding {
	return Finding{
		Problem: fmt.Sprintf("no node reads the replication slot %s of the database %q, which keeps %s of WAL", s.Name, s.Database, s.Kept),
		Remedy:  fmt.Sprintf("start that database's node or, if it is no longer replicated, run SELECT pg_drop_replication_slot('%s')", s.Name),
	}
}
