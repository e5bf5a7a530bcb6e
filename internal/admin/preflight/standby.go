package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
)

// standbyFacts is what one server shows of its readiness for a failover.
type standbyFacts struct {
	Major   int
	Standby bool
	// Physical has the slots that a primary keeps for standbys, and Senders counts the standbys that are connected.
	Physical []string
	Senders  int
	// Awaited is synchronized_standby_slots, and IsSynchronous is set if there are synchronous_standby_names.
	Awaited       []string
	IsSynchronous bool

	// The rest is for a standby. HasSlot is set once it has a copy of the database's slot that would survive a promotion.
	WALLevel                                string
	Syncs, GivesFeedback, UsesSlot, HasSlot bool
	// Conninfo may hold a password.
	Conninfo string
}

const standbyQuery = `
SELECT current_setting('server_version_num')::int / 10000,
       pg_is_in_recovery(),
       ARRAY(SELECT slot_name::text FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary ORDER BY 1),
       (SELECT count(*) FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')
        AND pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE slot_type = 'logical' AND active)),
       array_remove(regexp_split_to_array(lower(coalesce(current_setting('synchronized_standby_slots', true), '')), '[\s,"]+'), ''),
       current_setting('synchronous_standby_names') <> '',
       current_setting('wal_level'),
       coalesce(current_setting('sync_replication_slots', true)::bool, false),
       current_setting('hot_standby_feedback')::bool,
       current_setting('primary_slot_name') <> '',
       EXISTS (SELECT FROM pg_replication_slots s WHERE slot_name = ` + schema.SlotName + `
               AND to_jsonb(s) @> '{"synced": true, "temporary": false, "invalidation_reason": null}'),
       current_setting('primary_conninfo')`

// failoverRisks has advice on each server of a database's URL.
func failoverRisks(ctx context.Context, url string, isOrigin bool) (findings []Finding) {
	hosts, _ := pg.Hosts(url) // a bad URL is reported as a failure to connect
	for _, host := range hosts {
		var found []Finding
		f, err := inspectStandby(ctx, url, host)
		switch {
		case err == nil && isOrigin:
			found = slotSurvival(f)
			// The other checks are of the URL's primary.
			if len(hosts) > 1 && f.Standby && f.WALLevel != "logical" {
				found = append(found, Finding{Problem: "wal_level is " + f.WALLevel + ", so nothing would flow after its promotion", Remedy: "set it to logical, and restart it"})
			}
		case err != nil && len(hosts) > 1 && pg.Unreachable(err):
			found = []Finding{Unreachable(err)}
		}
		for _, finding := range found {
			finding.Fatal = false
			if len(hosts) > 1 {
				finding.Problem = "server " + host + ": " + finding.Problem
			}
			findings = append(findings, finding)
		}
	}
	return findings
}

func inspectStandby(ctx context.Context, url, host string) (standbyFacts, error) {
	conn, err := pg.ConnectHost(ctx, url, host, "check")
	if err != nil {
		return standbyFacts{}, err
	}
	defer pg.Close(conn)
	rows, _ := conn.Query(ctx, standbyQuery) // the rows carry the error
	return pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[standbyFacts])
}

// firstWithFailoverSlots is the first major version that can synchronise a slot to a standby.
const firstWithFailoverSlots = 17

// slotSurvival says what keeps an origin's slot from surviving a failover.
func slotSurvival(f standbyFacts) []Finding {
	switch {
	case f.Major < firstWithFailoverSlots:
		return nil
	case f.Standby:
		return slotSynchronisation(f)
	default:
		return awaitedSlots(f)
	}
}

const costOfNoSlot = ", so after a failover every table is compared with its replicas before rows flow again"

func slotSynchronisation(f standbyFacts) []Finding {
	var missing []string
	if !f.Syncs {
		missing = append(missing, "sync_replication_slots = on")
	}
	if !f.GivesFeedback {
		missing = append(missing, "hot_standby_feedback = on")
	}
	if !f.UsesSlot {
		missing = append(missing, "primary_slot_name to a physical slot on the primary")
	}
	if !namesDatabase(f.Conninfo) {
		missing = append(missing, "a dbname in primary_conninfo")
	}
	switch {
	case len(missing) > 0:
		return []Finding{{
			Problem: "this standby does not synchronise replication slots" + costOfNoSlot,
			Remedy:  "set " + strings.Join(missing, ", and ") + ", and reload it",
		}}
	case !f.HasSlot:
		return []Finding{{
			Problem: "this standby has no lasting copy of the database's replication slot yet" + costOfNoSlot,
			Remedy:  "give it a minute while the primary's node runs; if that is not enough, the standby's log says why",
		}}
	}
	return nil
}

// namesDatabase gives the benefit of the doubt to a string that only the server can read.
func namesDatabase(conninfo string) bool {
	if strings.Contains(conninfo, "://") {
		config, err := pgconn.ParseConfig(conninfo)
		return err != nil || config.Database != ""
	}
	return strings.Contains(conninfo, "dbname")
}

func awaitedSlots(f standbyFacts) (findings []Finding) {
	for _, name := range f.Awaited {
		if !slices.Contains(f.Physical, name) {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("synchronized_standby_slots names %s, which is no physical slot here, so PostgreSQL sends no changes", name),
				Remedy:  "create that slot for a standby, or take it out of the setting",
			})
		}
	}
	if f.Senders > 0 && !f.IsSynchronous && len(f.Awaited) == 0 {
		findings = append(findings, Finding{
			Problem: "the server has a standby that is asynchronous, and synchronized_standby_slots is empty, so replicas can get ahead of it, and block after a failover",
			Remedy: "name the standby's slot in that setting, unless changes must flow while the standby is down; " +
				"`satchel check` beside the standby says whether it synchronises the replication slot",
		})
	}
	return findings
}
