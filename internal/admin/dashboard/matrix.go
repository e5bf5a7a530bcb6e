package dashboard

import (
	"maps"
	"slices"
	"time"

	"satchel/internal/model/status"
)

// matrix is every table's role in every database, in a twentieth of the bytes
// that a list of them takes.
type matrix struct {
	Databases []string    `json:"databases"`
	Rows      []matrixRow `json:"rows"`
	// LastKnown has, by their indexes, the databases that cannot be asked now, and when they last were.
	LastKnown map[int]time.Time `json:"last_known,omitempty"`
}

type matrixRow struct {
	Name string `json:"name"`
	// Cells has one entry for each database: a cell constant, or for a replica
	// the index of its origin.
	Cells []int `json:"cells"`
	// Projected has the indexes of the databases in which the table is a projection.
	Projected []int `json:"projected,omitempty"`
	// ByPartition has those in which the table is unique itself, and has partitions that replicate.
	ByPartition []int        `json:"by_partition,omitempty"`
	Notes       []matrixNote `json:"notes,omitempty"`
	// Verified has the replicas that can be compared, by their indexes.
	Verified map[int]matrixVerdict `json:"verified,omitempty"`
}

type matrixVerdict struct {
	// Age is the seconds since the table was last found equal, if it ever was.
	Age     *int64 `json:"age,omitempty"`
	Differs bool   `json:"differs,omitempty"`
	Overdue bool   `json:"overdue,omitempty"`
}

func newMatrixVerdict(v *status.Verification, now time.Time) matrixVerdict {
	verdict := matrixVerdict{Differs: v.DiffersAt != nil, Overdue: v.IsOverdue}
	if v.EqualAt != nil {
		verdict.Age = new(max(0, int64(now.Sub(*v.EqualAt).Seconds())))
	}
	return verdict
}

// matrixNote is what some databases say alike of a table's projections or partitions.
type matrixNote struct {
	Databases []string `json:"databases"`
	Text      string   `json:"text"`
}

func (r *matrixRow) note(database, text string) {
	i := slices.IndexFunc(r.Notes, func(n matrixNote) bool { return n.Text == text })
	if i < 0 {
		i = len(r.Notes)
		r.Notes = append(r.Notes, matrixNote{Text: text})
	}
	r.Notes[i].Databases = append(r.Notes[i].Databases, database)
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
	m := matrix{Databases: slices.Sorted(maps.Keys(columns)), LastKnown: map[int]time.Time{}}
	for i, database := range m.Databases {
		columns[database] = i
	}
	rows := map[string]*matrixRow{}
	for _, table := range report.Tables {
		row := rows[table.Name]
		if row == nil {
			row = &matrixRow{Name: table.Name, Cells: slices.Repeat([]int{cellAbsent}, len(columns)), Verified: map[int]matrixVerdict{}}
			rows[table.Name] = row
		}
		if table.ProjectionOf != "" {
			row.Projected = append(row.Projected, columns[table.Database])
		}
		if table.ReplicatesByPartition() {
			row.ByPartition = append(row.ByPartition, columns[table.Database])
		}
		if table.LastKnownAt != nil {
			m.LastKnown[columns[table.Database]] = *table.LastKnownAt
		}
		if table.Verification != nil {
			row.Verified[columns[table.Database]] = newMatrixVerdict(table.Verification, time.Now())
		}
		for _, text := range table.Notes() {
			row.note(table.Database, text)
		}
		cell := &row.Cells[columns[table.Database]]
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
		m.Rows = append(m.Rows, *rows[name])
	}
	return m
}
