package schema

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/sequence"
)

// removalRetry is the pause between two tries at tables that are busy.
const removalRetry = time.Second

// UnsetSequencesError says that a removal is complete, but has left these sequences behind their tables' rows.
type UnsetSequencesError []string

func (e UnsetSequencesError) Error() string {
	return "set these sequences with setval before their tables are written: " + strings.Join(e, "; ")
}

// Remove takes everything of Satchel's out of a database, and leaves its tables as they were. It sets the
// sequences of each replica table beyond its rows, and ends with an UnsetSequencesError if it cannot. It fails,
// changing nothing, if a user's object depends on Satchel's. It keeps trying tables that are busy, and tells
// waiting of them. If it is cut short, it can run again, or a node can take the database up as after the loss
// of its slot. The roles stay, as they belong to the whole server.
//
// The database may have been prepared by any earlier version, so this uses only what all of them have.
func Remove(ctx context.Context, conn *pgx.Conn, waiting func(what string)) error {
	installed, err := Installed(ctx, conn, "")
	if err != nil {
		return err
	}
	if !installed {
		return DropSlot(ctx, conn)
	}
	if _, err := conn.Exec(ctx, refuseDependents); err != nil {
		return errors.New(pg.Explain(err))
	}
	if err := DropSlot(ctx, conn); err != nil {
		return err
	}
	// Without rules, the event triggers put no table back.
	if _, err := conn.Exec(ctx, `DELETE FROM satchel_private.rule`); err != nil {
		return err
	}
	var told string
	sequences := replicaSequences{passed: map[uint32]bool{}}
	for {
		busy, err := tryRemoval(ctx, conn, &sequences)
		if err != nil {
			return errors.New(pg.Explain(err))
		}
		if busy == "" && len(sequences.unset) > 0 {
			slices.Sort(sequences.unset)
			return slices.Compact(sequences.unset)
		}
		if busy == "" {
			return nil
		}
		if busy != told {
			told = busy
			waiting(busy)
		}
		if !wake.After(ctx, removalRetry) {
			return ctx.Err()
		}
	}
}

// replicaSequences remembers the tables whose sequences are set, as each try would read their rows again.
type replicaSequences struct {
	passed map[uint32]bool
	unset  UnsetSequencesError
}

// pass sets the sequences of the replica tables beyond their rows. It returns the tables for which it must be tried again.
func (s *replicaSequences) pass(ctx context.Context, conn *pgx.Conn) (busy map[uint32]bool, _ error) {
	var replicas []uint32
	if err := conn.QueryRow(ctx, `SELECT ARRAY(SELECT rel::oid FROM satchel_private.replica)`).Scan(&replicas); err != nil {
		return nil, err
	}
	tables, err := sequence.TablesToPass(ctx, conn, replicas)
	if err != nil {
		return nil, err
	}
	// Shuffling gives each table its turn in some round.
	rand.Shuffle(len(tables), func(a, b int) { tables[a], tables[b] = tables[b], tables[a] })
	busy = map[uint32]bool{}
	var waited time.Duration
	for _, table := range tables {
		if s.passed[table] {
			continue
		}
		// Many tables may share a busy sequence, and each try at it holds up the application.
		if waited >= waitingPerRound {
			busy[table] = true
			continue
		}
		unset, err := sequence.PassRows(ctx, conn, table, 0)
		if isBusy(err) || errors.Is(err, pg.ErrTableChanged) {
			busy[table] = true
			waited += longWait
			continue
		}
		if err != nil {
			return nil, err
		}
		s.passed[table] = true
		s.unset = append(s.unset, unset...)
	}
	return busy, nil
}

// leftover is what must be undone for one table.
type leftover struct {
	OID       uint32
	Name, SQL string
	// Essential is unset if the table only has to leave the publication. Dropping that takes no lock on
	// the table, but one on each row that is still in it.
	Essential bool
}

// leftoversAtOnce bounds the locks that dropping the publication takes.
const leftoversAtOnce = 100

const leftoversQuery = `
	SELECT rel::oid, rel::text, format('SELECT satchel_private.unpublish(%s, 0)', rel::oid), identity IS NOT NULL FROM satchel_private.published
	UNION ALL
	SELECT rel::oid, rel::text, format('SELECT satchel_private.unguard(%s)', rel::oid), true FROM satchel_private.replica
	UNION ALL
	SELECT oid, oid::regclass::text, format('ALTER TABLE %s OWNER TO CURRENT_USER', oid::regclass), true FROM pg_class
	WHERE relowner = to_regrole('satchel_owner') AND relkind IN ('r', 'p')`

// tryRemoval frees each table in a transaction of its own, and then drops the rest. It returns what is busy, if anything is.
func tryRemoval(ctx context.Context, conn *pgx.Conn, sequences *replicaSequences) (busy string, _ error) {
	behind, err := sequences.pass(ctx, conn)
	if err != nil {
		return "", err
	}
	rows, _ := conn.Query(ctx, leftoversQuery)
	leftovers, err := pgx.CollectRows(rows, pgx.RowToStructByPos[leftover])
	if err != nil {
		return "", err
	}
	// A table keeps its guard until its sequences are set, as an insert would take a key that is in use.
	if i := slices.IndexFunc(leftovers, func(l leftover) bool { return behind[l.OID] }); i >= 0 {
		busy = fmt.Sprintf("the transaction that uses %s or one of its sequences", leftovers[i].Name)
	}
	leftovers = slices.DeleteFunc(leftovers, func(l leftover) bool { return behind[l.OID] })
	jobs := make([]tableJob, len(leftovers))
	for i, l := range leftovers {
		// The event triggers would put the table back, or take the statement for a change by hand.
		jobs[i] = tableJob{l.OID, `INSERT INTO satchel_private.nested DEFAULT VALUES; ` + l.SQL + `; DELETE FROM satchel_private.nested`}
	}
	failures, err := runJobs(ctx, conn, jobs)
	if err != nil {
		return "", err
	}
	for i, l := range leftovers {
		failure := failures[i]
		if failure != nil && !isBusy(failure) {
			return "", failure
		}
		if failure != nil && (l.Essential || len(failures) > leftoversAtOnce) {
			return fmt.Sprintf("the transaction or vacuum that uses %s", l.Name), nil
		}
	}
	if busy != "" {
		return busy, nil
	}
	_, err = conn.Exec(ctx, lockTimeout(longWait)+refuseDependents+removal)
	if isBusy(err) {
		return "a dump or a migration that uses the satchel schemas", nil
	}
	return "", err
}

//go:embed remove_check.sql
var refuseDependents string

//go:embed remove.sql
var removal string
