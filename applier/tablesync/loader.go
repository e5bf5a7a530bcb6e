// Package tablesync loads a copy into the replica database. Into a table that has rows it
// writes only those that differ, and it overwrites none unasked that the origin may never have had.
package tablesync

import (
	"context"
	"slices"

	"satchel/applier/writer"
	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/ddlsync"
	"satchel/internal/replication/replica"
	"satchel/internal/replication/saved"
)

// Loader is one attempt at a job's next round, in one transaction.
type Loader struct {
	*Job
	writer *writer.Writer
	server pg.LockTable
	// onlyAdds is set if the copy has only tables that are new here.
	onlyAdds bool
	// spareLocks is how many more the transaction can take before they must be counted again.
	spareLocks int

	repairs []status.Repair
	// saved has the destroyed rows, once there are any.
	saved saved.Rows
	// emptied counts the rows that were saved of each table that a migration has emptied, by the origin's OIDs.
	emptied map[uint32]int64
	staging staging
}

// NewLoader starts an attempt, before its transaction begins. It plans the rounds, and adds the enum labels
// that the next one needs. The writer forgets its tables if the copy is of a new epoch.
func NewLoader(ctx context.Context, job *Job, w *writer.Writer) (*Loader, error) {
	if !job.isBegun && job.From.Epoch != job.At.Epoch {
		w.Tables = catalog.ReplicaTables{}
	}
	l := &Loader{Job: job, writer: w, emptied: map[uint32]int64{}, saved: saved.Rows{Folder: job.SavedDir, Subject: job.Replica + "-from-" + w.Origin}}
	if err := l.requireConsent(ctx); err != nil {
		return nil, err
	}
	if err := l.plan(ctx); err != nil {
		return nil, err
	}
	for _, t := range l.rounds[0].tables {
		if err := w.AddLabels(ctx, &t.Table); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// IsLast reports whether the round completes the copy. If not, the stream must stay at the copy's position.
func (l *Loader) IsLast() bool { return len(l.rounds) == 1 }

// Committed moves the job on to its next round, and reports whether there is none.
func (l *Loader) Committed() (isComplete bool) {
	l.Repairs = append(l.Repairs, l.repairs...)
	l.rounds = l.rounds[1:]
	l.isBegun = true
	return len(l.rounds) == 0
}

// ended has the tables that this round drops or lets go.
func (l *Loader) ended() []catalog.Entry {
	if l.isBegun {
		return nil
	}
	return l.Ended
}

// later has the tables of the other rounds, if this is the first.
func (l *Loader) later() (tables []*catalog.Table) {
	if l.isBegun {
		return nil
	}
	for _, r := range l.rounds[1:] {
		for _, t := range r.tables {
			tables = append(tables, &t.Table)
		}
	}
	return tables
}

// Load makes the round's tables match the copy. The kept ones must have been brought to its position already.
func (l *Loader) Load(ctx context.Context) error {
	r := l.rounds[0]
	if !l.isBegun {
		if err := l.haltTablesLeftBehind(ctx); err != nil {
			return err
		}
		if err := l.haltLaterRounds(ctx); err != nil {
			return err
		}
	}
	entries := slices.Clone(l.ended())
	for _, t := range r.tables {
		entries = append(entries, t.Entry)
	}
	l.writer.Epoch = l.At.Epoch
	migration, err := l.writer.BeginMigration(ctx, entries, l.later(), l.saveAllRows)
	if err != nil {
		return err
	}
	if err := l.loadTables(ctx, migration); err != nil {
		return err
	}
	if err := l.refuseLostCommits(); err != nil {
		return err
	}
	if err := l.reserveLocks(ctx, r.locks.toBuild); err != nil {
		return err
	}
	l.showStep("building indexes")
	if err := l.writer.FinishMigration(ctx, migration); err != nil {
		return err
	}
	return l.halt(ctx, slices.DeleteFunc(slices.Clone(r.tables), func(t candidate) bool { return !t.isAhead }))
}

func (l *Loader) loadTables(ctx context.Context, migration *ddlsync.Migration) error {
	loads, all, err := l.findDestinations(ctx, migration)
	if err != nil {
		return err
	}
	for _, load := range parentsFirst(loads) {
		if err := l.reserveLocks(ctx, load.locks.most); err != nil {
			return err
		}
		load.target, err = l.writer.Inspect(ctx, all[load.copied.Table.OID], all)
		if err != nil {
			return err
		}
		if err := load.run(ctx); err != nil {
			return load.fault(err)
		}
		if count := l.emptied[load.copied.Table.OID]; count > 0 {
			load.repair.Removed += count
			load.repair.SavedTo = l.saved.Path()
		}
		if load.overwrite {
			l.repairs = append(l.repairs, load.repair)
		} else if load.repair.SavedTo != "" {
			l.Log.Warn("saving the rows that a table has lost or changed while it was unlogged", "table", load.repair.Table, "file", load.repair.SavedTo)
		}
	}
	if l.staging.exists {
		l.writer.Tx.Conn.Queue(dropStaging)
	}
	var locals []uint32
	for _, load := range loads {
		if err := load.runActions(ctx, loads); err != nil {
			return err
		}
		locals = append(locals, load.target.Replica.Local)
	}
	conn, err := l.writer.Tx.Conn.Direct(ctx)
	if err != nil {
		return err
	}
	return replica.NoteCopied(ctx, conn, locals)
}

// findDestinations returns the tables that have rows to load, and all of the origin's tables as they will be.
func (l *Loader) findDestinations(ctx context.Context, migration *ddlsync.Migration) (loads []*tableLoad, all catalog.ReplicaTables, _ error) {
	all = catalog.ReplicaTables{}
	for _, t := range l.Tables {
		if known := l.writer.Tables[t.Table.OID]; known != nil {
			all[t.Table.OID] = known
		}
	}
	for _, t := range l.rounds[0].tables {
		oid := t.Table.OID
		destination, adopting, err := migration.Destination(ctx, oid)
		if err != nil {
			return nil, nil, err
		}
		all[oid] = destination
		if t.Table.Partitioned() {
			continue
		}
		before := l.writer.Tables[oid]
		wasHere := func(name string) bool { return !migration.Added(oid, name) }
		loads = append(loads, &tableLoad{
			loader:      l,
			conn:        l.writer.Tx.Conn,
			checker:     l.writer.Tx.Checker,
			copied:      t.Copied,
			locks:       t.locks,
			wasEqual:    t.effect == confirms,
			adopting:    adopting || l.Unrelated,
			diverged:    migration.HasDiverged(oid),
			overwrite:   l.mayOverwrite(t.Table.Table),
			wasUnlogged: before != nil && before.Unlogged,
			newColumns:  slices.DeleteFunc(catalog.Names(t.Table.Columns), wasHere),
			stashed:     migration.Stashed(oid),
			keyRetyping: migration.KeyRetyping(oid),
			repair:      status.Repair{Origin: l.writer.Origin, Replica: l.Replica, Table: t.Table.String()},
		})
	}
	return loads, all, nil
}

// parentsFirst orders the tables so that each follows those that it references at the
// origin, as far as circles allow. Replica triggers then see the rows in an order that the
// keys of their own tables are likely to accept.
func parentsFirst(loads []*tableLoad) (ordered []*tableLoad) {
	waiting := map[uint32]*tableLoad{}
	for _, load := range loads {
		waiting[load.copied.Table.OID] = load
	}
	var place func(oid uint32)
	place = func(oid uint32) {
		load := waiting[oid]
		if load == nil {
			return
		}
		delete(waiting, oid)
		for _, key := range load.copied.Table.ForeignKeys {
			place(key.Parent)
		}
		ordered = append(ordered, load)
	}
	for _, load := range loads {
		place(load.copied.Table.OID)
	}
	return ordered
}

func (l *Loader) showStep(step string) { l.Progress(&status.Progress{Step: step}) }

// Saved returns the file of saved rows, which is nil if there are none. The caller must sync
// and keep it before the commit, and close it in any case.
func (l *Loader) Saved() *saved.File { return l.saved.File }
