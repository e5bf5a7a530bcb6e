package dashboard

import (
	"maps"
	"slices"

	"satchel/internal/model/status"
)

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
