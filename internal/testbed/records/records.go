// Package records builds the records of an origin's transactions, for tests that need no origin.
package records

import (
	"io"

	"satchel/internal/model/change"
)

// Null and Unchanged stand for those values in Row.
const (
	Null      = ""
	Unchanged = "(unchanged)"
)

// Row makes a row of texts.
func Row(texts ...string) change.Row {
	row := make(change.Row, len(texts))
	for i, text := range texts {
		switch text {
		case Null:
			row[i].State = change.Null
		case Unchanged:
			row[i].State = change.Unchanged
		default:
			row[i] = change.Value{State: change.Text, Text: []byte(text)}
		}
	}
	return row
}

// Change is the record of a change to a row. An insert has no old row, and a delete no new one.
func Change(kind change.Kind, old, next change.Row) change.Record {
	record := change.Record{Kind: kind}
	if kind == change.Update || kind == change.Delete {
		record.Body = appendRow(record.Body, old)
	}
	if kind == change.Update || kind == change.Insert {
		record.Body = appendRow(record.Body, next)
	}
	return record
}

func appendRow(body []byte, row change.Row) []byte {
	body = change.AppendWidth(body, len(row))
	for _, v := range row {
		body = v.Append(body)
	}
	return body
}

// Table is the record that names the table of the changes after it.
func Table(oid, fingerprint uint32) change.Record {
	record, _, _ := change.Next(change.AppendTable(nil, oid, fingerprint)) // it was made just now
	return record
}

// Script gives its records one by one.
type Script []change.Record

// Transaction is a script of the given records, between a Begin and a Commit.
func Transaction(body ...change.Record) *Script {
	script := Script{{Kind: change.Begin}}
	script = append(script, body...)
	script = append(script, change.Record{Kind: change.Commit})
	return &script
}

// Next implements batch.Records.
func (s *Script) Next() (change.Record, error) {
	if len(*s) == 0 {
		return change.Record{}, io.EOF
	}
	record := (*s)[0]
	*s = (*s)[1:]
	return record, nil
}
