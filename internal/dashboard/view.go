package dashboard

import (
	"maps"
	"slices"
	"time"

	"satchel/internal/status"
)

// presentable returns a report without the errors that may quote row data, and
// with its ages moved on by its own age, so that caching never
// makes a copy look fresher than it is.
func presentable(report status.Report, age time.Duration) status.Report {
	report.Streams = slices.Clone(report.Streams)
	for i := range report.Streams {
		stream := &report.Streams[i]
		stream.Error = ""
		stream.StalenessSeconds += age.Seconds()
		if hasApplied(*stream) {
			stream.CommitAgeSeconds += age.Seconds()
		}
	}
	return report
}

// hasApplied reports whether latency and commit age are known.
func hasApplied(s status.Stream) bool { return s.LatencySeconds != 0 || s.CommitAgeSeconds != 0 }

// wasCurrent reports whether staleness is a measurement.
func wasCurrent(s status.Stream) bool { return s.StalenessSeconds < status.NeverCurrent.Seconds() }

// matrix is every table's role in every database, in a twentieth of the bytes
// that a list of them takes.
type matrix struct {
	Databases []string    `json:"databases"`
	Rows      []matrixRow `json:"rows"`
}

type matrixRow struct {
	Name string `json:"name"`
	// Cells has one entry for each database: a cell constant, or for a replica
	// the index of its origin.
	Cells []int `json:"cells"`
}

const (
	cellAbsent  = -1
	cellPrimary = -2
	cellUnique  = -3
)

func newMatrix(report status.Report) matrix {
	columns := map[string]int{}
	for _, member := range report.Members {
		for _, database := range member.Databases {
			columns[database] = 0
		}
	}
	for _, table := range report.Tables {
		columns[table.Database] = 0
		if table.Role == status.Replica {
			columns[table.Origin] = 0
		}
	}
	m := matrix{Databases: slices.Sorted(maps.Keys(columns))}
	for i, database := range m.Databases {
		columns[database] = i
	}
	rows := map[string][]int{}
	for _, table := range report.Tables {
		if rows[table.Name] == nil {
			rows[table.Name] = slices.Repeat([]int{cellAbsent}, len(columns))
		}
		cell := &rows[table.Name][columns[table.Database]]
		switch table.Role {
		case status.Primary:
			*cell = cellPrimary
		case status.Unique:
			*cell = cellUnique
		case status.Replica:
			*cell = columns[table.Origin]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		m.Rows = append(m.Rows, matrixRow{Name: name, Cells: rows[name]})
	}
	return m
}
