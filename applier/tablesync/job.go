package tablesync

import (
	"log/slog"

	"satchel/applier/receive"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// Job is a copy that waits to be loaded.
type Job struct {
	*receive.Copy
	// Resync is the command that the copy is for, or nil.
	Resync *Resync
	// Replica is the name of this database, and From its position before the copy.
	Replica string
	From    change.Position
	// Lost has the notes of lost tables that the copy answers; see replica.Lost.
	Lost []string
	// SavedDir is the folder for the rows that are destroyed.
	SavedDir string
	Progress func(*status.Progress)
	Log      *slog.Logger

	// Repairs has what it took to make each table of the resync equal, in the rounds that were committed.
	Repairs []status.Repair
	// rounds are those that are still to be loaded, and isBegun is set once one has been committed.
	rounds  []round
	isBegun bool
	// sameRows says whether the tables that were read have the copy's rows, by their OIDs here.
	sameRows map[uint32]bool
}

// Resync is an operator's permission to overwrite some tables with a copy.
type Resync struct {
	Tables placement.Selection
	// Cancelled returns why the command was given up, or nil while it stands.
	Cancelled func() error
}

func (j *Job) mayOverwrite(t placement.Table) bool {
	return j.Resync != nil && j.Resync.Tables.Covers(t)
}

// retried ends a remedy. A resync that fails is given up, so that it overwrites nothing later.
func (j *Job) retried() string {
	if j.Resync != nil {
		return "then run the command again"
	}
	return "the copy is retried by itself"
}

// IsCancelled reports whether the copy was for a resync that has been given up. It must not be committed then.
func (j *Job) IsCancelled() bool { return j.Resync != nil && j.Resync.Cancelled() != nil }
