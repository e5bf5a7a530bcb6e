// Package digest owns how a table is read to be compared, and how the rows that differ are named.
package digest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

const (
	maxKeyText = 200
	// maxRows bounds the rows of one Answer.
	maxRows = 100_000
	// maxDifferences bounds the rows that are reported.
	maxDifferences = 100
)

// Source is a table to read.
type Source struct {
	SQL     string // its quoted name
	Columns []string
	// EachQuery is set for a projection at its origin. It calls read with queries that together give the rows.
	EachQuery func(read func(query string) error) error
	// Key has the places of the key in Columns; none if the whole row is the key.
	Key []int
	// Generated is set if some of the columns are generated.
	Generated bool
	// AsPrinted leaves the parts of values in the order of the database's encoding, as the first release does.
	// Otherwise equal values have the same hash in any encoding.
	AsPrinted bool
}

// SourceOf is the table as its origin has it, without its generated columns.
func SourceOf(t *catalog.Table) Source { return sourceOf(t, t.Stored()) }

func sourceOf(t *catalog.Table, columns []catalog.Column) Source {
	s := Source{SQL: t.SQL()}
	for i, c := range columns {
		s.Columns = append(s.Columns, c.Name)
		s.Generated = s.Generated || c.Generated != "" || c.Travels
		if slices.Contains(t.Key, c.Num) {
			s.Key = append(s.Key, i)
		}
	}
	return s
}

// Answer is a table's total, or some of its rows. The first release gives Sums in place of a total.
type Answer struct {
	Total *ranges.Total `json:"total,omitempty"`
	Count int64         `json:"count"`
	Sums  []uint64      `json:"sums,omitempty"`
	Rows  []Row         `json:"rows,omitempty"`
	// Generated says that generated columns were read, which the first release never does.
	Generated bool `json:"generated,omitempty"`
	// Unicode says that the rows were not read AsPrinted, as the first release always does.
	Unicode bool `json:"unicode,omitempty"`
}

// Row is one row's key, as text, and the hash of the whole row.
type Row struct {
	Key  string `json:"key"`
	Hash uint64 `json:"hash"`
}

// Total returns the table's row count and the sum of all its rows' hashes, as text.
func (s Source) Total(ctx context.Context, conn *pgconn.PgConn) (string, error) {
	var count, sum uint64
	err := s.scan(ctx, conn, func(row, _ []byte) {
		count++
		sum += hashOf(row)
	})
	return fmt.Sprintf("%d:%x", count, sum), err
}

// RowsIn returns the rows in some ranges of the Hashes with that salt.
func (s Source) RowsIn(ctx context.Context, conn *pgconn.PgConn, salt string, wanted ranges.Set) (Answer, error) {
	hasher := s.hasher(salt)
	return s.list(ctx, conn, func(row, _ []byte) bool { return wanted.Has(hasher.Place(row)) })
}

// list counts the rows that are wanted, and lists up to maxRows of them.
func (s Source) list(ctx context.Context, conn *pgconn.PgConn, isWanted func(row, key []byte) bool) (Answer, error) {
	var a Answer
	err := s.scan(ctx, conn, func(row, key []byte) {
		if !isWanted(row, key) {
			return
		}
		a.Count++
		if a.Count <= maxRows {
			text := strings.ReplaceAll(string(key[:min(len(key), maxKeyText)]), "\t", ", ")
			a.Rows = append(a.Rows, Row{Key: strings.ToValidUTF8(text, ""), Hash: hashOf(row)})
		}
	})
	return a, err
}

// Differences takes the Rows of ranges that differ, and names the rows in which the
// replica differs from its primary, in key order. More is set if it cannot name them all.
func (s Source) Differences(replica, primary Answer) (differences []status.Difference, more bool) {
	surplus := map[Row]int{}
	for _, row := range replica.Rows {
		surplus[row]++
	}
	for _, row := range primary.Rows {
		surplus[row]--
	}
	kinds := map[string]status.DifferenceKind{}
	for row, n := range surplus {
		if n == 0 {
			continue
		}
		switch {
		case kinds[row.Key] != "":
			kinds[row.Key] = status.Changed
		case n > 0:
			kinds[row.Key] = status.Extra
		default:
			kinds[row.Key] = status.Missing
		}
	}
	names := s.Columns
	if len(s.Key) > 0 {
		names = nil
		for _, i := range s.Key {
			names = append(names, s.Columns[i])
		}
	}
	// If one end's list was cut off at maxRows, a row that is not in it may still exist there.
	unsure := map[status.DifferenceKind]bool{status.Missing: replica.Count > maxRows, status.Extra: primary.Count > maxRows}
	for _, key := range slices.Sorted(maps.Keys(kinds)) {
		if !unsure[kinds[key]] && len(differences) < maxDifferences {
			differences = append(differences, status.Difference{Key: "(" + strings.Join(names, ", ") + ")=(" + key + ")", Kind: kinds[key]})
		}
	}
	cutOff := max(replica.Count, primary.Count) > maxRows
	// The ranges are known to differ, so there is at least one difference even if no key shows it.
	unnamed := len(differences) < max(1, len(kinds))
	return differences, cutOff || unnamed
}

func (s Source) scan(ctx context.Context, conn *pgconn.PgConn, each func(row, key []byte)) error {
	return s.copyTo(ctx, conn, &rowWriter{key: s.Key, each: each})
}

// copyTo uses a plain COPY where it can, which plans no query and so runs none of the table's code.
func (s Source) copyTo(ctx context.Context, conn *pgconn.PgConn, w io.Writer) error {
	if s.NeedsQuery() {
		return s.copyContained(ctx, conn, w)
	}
	w, err := s.inUnicodeOrder(ctx, conn, w)
	if err != nil {
		return err
	}
	_, err = conn.CopyTo(ctx, w, "COPY "+pg.Columns(s.SQL, s.Columns)+" TO STDOUT")
	return err
}

// rowWriter relies on COPY sending one row per message.
type rowWriter struct {
	key  []int
	each func(row, key []byte)
	buf  []byte
}

func (w *rowWriter) Write(line []byte) (int, error) {
	row := bytes.TrimSuffix(line, []byte("\n"))
	key := row
	if len(w.key) > 0 {
		key = w.buf[:0]
		place := 0
		for field := range bytes.SplitSeq(row, []byte("\t")) {
			if slices.Contains(w.key, place) {
				key = append(append(key, field...), '\t')
			}
			place++
		}
		w.buf = key
		key = bytes.TrimSuffix(key, []byte("\t"))
	}
	w.each(line, key)
	return len(line), nil
}

func hashOf(row []byte) uint64 {
	sum := sha256.Sum256(bytes.TrimSuffix(row, []byte("\n")))
	return binary.BigEndian.Uint64(sum[:])
}
