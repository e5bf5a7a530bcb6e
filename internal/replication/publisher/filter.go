package publisher

import (
	"encoding/json"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/projection"
	"satchel/internal/platform/memory"
)

// filter takes out of a chain of chunks what one replica is not to have. It
// follows the descriptions in them, as a new name can change a table's rule.
type filter struct {
	flows  func(placement.Table) bool
	tables map[uint32]bool // those that flow at the current place in the chain
	// retired has those that have flowed and left. The replica is told when one is dropped.
	retired []uint32
	// sentThrough is how far the replica has been sent. A chunk can begin before that, at
	// any time: the queue merges small chunks, some of which may have gone out.
	sentThrough change.Position
	// guest is nil in a member's stream.
	guest *guestView
	// replica is its name, and outside as in wire.Moves. Unopened has the tables among those whose entries are awaited.
	replica  string
	outside  map[string]uint64
	unopened []uint32

	// feeds are the projections that the replica has.
	feeds    []*feed
	evaluate func(*projection.State, []change.Row) ([]change.Row, error)
	shared   *sharedWork
}

// apply returns the chunk as the replica is to get it. It avoids decompressing a chunk that is kept or
// dropped whole.
func (f *filter) apply(c change.Chunk) (change.Chunk, error) {
	defer func() { f.sentThrough = c.Last }()
	kept := change.Chunk{After: c.After, Last: c.Last, Part: c.Part, Open: c.Open}
	feeds := slices.DeleteFunc(slices.Clone(f.feeds), func(feed *feed) bool { return !feed.concerns(c) })
	wanted := func(oid uint32) bool { return f.tables[oid] }
	switch {
	case c.After.Before(f.sentThrough):
		kept.After = f.sentThrough
	case c.Schema:
		return f.rebuild(c, kept, feeds)
	case len(feeds) > 0:
		whole := slices.DeleteFunc(slices.Clone(c.Tables), func(oid uint32) bool { return !wanted(oid) })
		return f.shared.chunks.get(f.sharedKey(c, whole, feeds...), func() (change.Chunk, error) { return f.rebuild(c, kept, feeds) })
	// The first and last part of a large transaction hold its Begin and Commit.
	case !slices.ContainsFunc(c.Tables, wanted) && (c.Whole() || c.Part > 0 && c.Open):
		return kept, nil
	case !slices.ContainsFunc(c.Tables, func(oid uint32) bool { return !wanted(oid) }):
		return c, nil
	}
	return f.rebuild(c, kept, feeds)
}

// rebuild returns a chunk with the given header, and what the replica gets of c.
func (f *filter) rebuild(c, header change.Chunk, feeds []*feed) (change.Chunk, error) {
	records, err := c.Records()
	if err != nil {
		return header, err
	}
	segments, err := f.project(c, records, feeds)
	if err != nil {
		return header, err
	}
	records, err = f.filterRecords(records, segments, &header)
	return header.With(records), err
}

// filterRecords returns the records to keep with the segments among them, and notes in the header what they hold.
func (f *filter) filterRecords(records []byte, segments []segment, header *change.Chunk) ([]byte, error) {
	size := len(records)
	out := memory.Allocate(size)[:0]
	var txnStart int
	var (
		alreadySent bool // the replica has this transaction
		useful      bool // something of this transaction is kept
		wanted      bool // the rows of the current table are kept
	)
	for {
		for ; len(segments) > 0 && segments[0].At == size-len(records); segments = segments[1:] {
			out = append(out, segments[0].Records...)
			segments[0].noteIn(header)
			useful = true
		}
		if len(records) == 0 {
			return out, nil
		}
		r, rest, err := change.Next(records)
		if err != nil {
			return nil, err
		}
		records = rest
		keep := wanted
		switch r.Kind {
		case change.Begin:
			var txn change.Transaction
			txn, err = r.Begin()
			txnStart = len(out)
			alreadySent = txn.CommitStart < f.sentThrough.LSN
			useful = false
			keep = true
		case change.Commit:
			keep = useful || !header.Whole()
			if !keep {
				out = out[:txnStart]
			}
		case change.Table:
			var oid uint32
			oid, _, err = r.Table()
			wanted = f.tables[oid] && !alreadySent
			keep = wanted
			useful = useful || wanted
			if wanted && !slices.Contains(header.Tables, oid) {
				header.Tables = append(header.Tables, oid)
			}
		case change.Describe:
			r.Body, err = f.describe(r.Body)
			keep = r.Body != nil
			useful = useful || keep
			header.Schema = header.Schema || keep
		}
		if err != nil {
			return nil, err
		}
		if keep {
			out = r.Append(out)
		}
	}
}

// describe follows a table's description. It returns the description if the replica gets the table, a
// tombstone if it has just stopped getting it, and otherwise nil.
func (f *filter) describe(body []byte) ([]byte, error) {
	var entry catalog.Entry
	if err := json.Unmarshal(body, &entry); err != nil {
		return nil, err
	}
	oid := entry.Table.OID
	if entry.Fate == "" && f.flows(entry.Table.Table) && !f.isOutdated(entry) {
		f.unopened = slices.DeleteFunc(f.unopened, func(awaited uint32) bool { return awaited == oid })
		f.tables[oid] = true
		if f.guest != nil {
			f.guest.names[oid] = entry.Table.Table
			f.guest.described = append(f.guest.described, entry)
		}
		return body, nil
	}
	ended := tombstone(entry)
	if word := entry.HandOver; word != nil {
		ended.HandOver = &catalog.HandOver{To: word.To, Term: word.Term}
		if word.To == f.replica {
			ended.HandOver = word
		}
	}
	isHeld := f.tables[oid]
	if f.guest != nil {
		var known placement.Table
		known, isHeld = f.guest.names[oid]
		delete(f.guest.names, oid)
		if isHeld {
			ended = disguised(ended, known, f.guest.mayName)
		}
	}
	if isHeld {
		delete(f.tables, oid)
		if entry.Fate != catalog.Dropped && entry.HandOver == nil {
			f.retired = append(f.retired, oid)
		}
		return json.Marshal(ended)
	}
	if (entry.Gone || entry.Fate == catalog.Dropped) && slices.Contains(f.retired, oid) {
		return json.Marshal(goneEntry(entry))
	}
	return nil, nil
}

// isOutdated reports whether an entry is of a term that the replica has behind it.
func (f *filter) isOutdated(e catalog.Entry) bool {
	held, isOutside := f.outside[e.Table.Path[0]]
	return isOutside && !f.tables[e.Table.OID] && e.Table.Term <= held
}

// goneEntry says no more than that a table which had left the stream has been dropped.
func goneEntry(e catalog.Entry) catalog.Entry {
	return catalog.Entry{Version: e.Version, Fate: catalog.Left, Gone: true, Table: catalog.Table{OID: e.Table.OID}}
}

// tombstone reduces a description to what became of the table. The replica may no longer see its columns
// or anything else.
func tombstone(e catalog.Entry) catalog.Entry {
	if e.Fate == "" {
		e.Fate = catalog.Left
	}
	t := e.Table
	return catalog.Entry{Version: e.Version, Fate: e.Fate, Gone: e.Gone, Table: catalog.Table{
		OID: t.OID, Schema: t.Schema, Name: t.Name, Table: t.Table, Bound: t.Bound, Inherits: t.Inherits, Unlogged: t.Unlogged,
	}}
}
