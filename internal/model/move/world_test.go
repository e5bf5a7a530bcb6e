package move_test

import (
	"encoding/json"
	"fmt"
	"slices"

	"satchel/internal/model/move"
	"satchel/internal/model/placement"
)

// This file has the state that the explorations walk through: three databases that share one table, and their nodes.
// Values that are large or not comparable are made once and shared, so that equal states are equal Go values.

const tableName = "public.t"

// site is a database and its node.
type site uint8

const (
	a site = iota
	b
	c
	nowhere
)

var (
	sites     = []site{a, b, c}
	siteNames = []string{"a", "b", "c", ""}
	// everywhere only serves Facts.Sharing. Any database may be promoted, as the files may say anything at any time.
	everywhere = placement.Map{{Match: []string{tableName}, Primary: "a", Replicas: []string{"b", "c"}}}
)

func (s site) String() string { return siteNames[s] }

func siteNamed(name string) site { return site(slices.Index(siteNames, name)) }

// rows is a list of writes. They are numbered as they happen, so one bit for each also gives their order.
type rows uint8

func (r rows) isWithin(other rows) bool { return r&^other == 0 }

// isPrefix reports whether no write is missing before the last.
func (r rows) isPrefix() bool { return r&(r+1) == 0 }

// description is what a primary says of the table.
type description struct {
	term uint64
	past []move.Place
	// isOpening is set if the term began with the rows of the last place in past. Only the checks read openedWith.
	isOpening  bool
	openedWith rows
}

type entryKind uint8

const (
	epochBegins entryKind = iota
	written
	described
	handedOver
	withdrawn
)

// entry is one commit in a log.
type entry struct {
	kind       entryKind
	epoch, lsn uint8
	write      rows
	successor  site
	next       uint64
	table      *description
}

// queue has an origin's log. A restore does not shorten it, as replicas drain the epoch that has ended.
type queue struct{ entries []entry }

// table is the table's row in satchel_private.published or satchel_private.replica, with its contents.
type table struct {
	held            *description
	stopped         *move.Place
	rows            rows
	origin          site
	published, live bool
	heldEpoch       uint8
}

func (t table) isWritten() bool { return t.published && t.origin == nowhere }

// database is all that is committed in one, and so all that a restore takes back.
type database struct {
	table
	lsn uint8
	// applied counts the entries of each origin's queue that lie behind the stream.
	applied [3]uint8
}

// node is what a crash can take.
type node struct {
	history *move.History
	// promoting is the term that promote --lost has told of and not opened, and promotingFrom the origin that it saw.
	promoting     uint64
	promotingFrom site
}

// request asks for a hand-over. The term stands for the version of the description that it names.
type request struct {
	term               uint64
	primary, successor site
}

// counts says how often some events have happened, or how often they may.
type counts struct {
	writes, moves, losses, restores uint8
	// faults are crashes, copies that a stream could have spared, and waits that end too soon.
	faults uint8
}

type world struct {
	databases [3]database
	nodes     [3]node
	queues    [3]*queue
	// dropped counts the entries of each queue that were lost with data_dir.
	dropped [3]uint8
	// request is the last that was sent. It may arrive at any later time, several times or never.
	request  request
	backup   *database
	backupOf site
	used     counts
	// isRescued is set once a cluster that had come to rest without a writer has been given one.
	isRescued bool
}

func (w *world) writers() (count int) {
	for _, s := range sites {
		if w.databases[s].isWritten() {
			count++
		}
	}
	return count
}

func (w *world) allWrites() rows { return 1<<w.used.writes - 1 }

func (w *world) head(s site) entry { return w.queues[s].entries[len(w.queues[s].entries)-1] }

// place is satchel_private.place_of, and what the mover reads for a table that is written.
func (w *world) place(s site) move.Place {
	d := &w.databases[s]
	if d.stopped != nil {
		return *d.stopped
	}
	if d.origin == nowhere {
		return move.Place{Primary: s.String(), Term: d.held.term}
	}
	at := w.queues[d.origin].entries[d.applied[d.origin]-1]
	p := move.Place{Primary: d.origin.String(), Term: d.held.term, Written: uint64(at.lsn)}
	if at.epoch == d.heldEpoch {
		p.Epoch = uint64(at.epoch)
	}
	if d.live {
		p.LSN = uint64(at.lsn)
	}
	return p
}

var tablePath = placement.Named(tableName)

// read is the mover's query for a table.
func (w *world) read(s site) move.Table {
	d := &w.databases[s]
	t := move.Table{Table: tablePath, Origin: d.origin.String(), Published: d.published, Place: w.place(s), Stopped: d.stopped != nil, Live: d.live}
	if d.published && len(d.held.past) > 0 {
		t.Before = d.held.past[len(d.held.past)-1]
	}
	return t
}

func (w *world) facts(s site) move.Facts {
	return move.Facts{Database: s.String(), File: everywhere, Tables: []move.Table{w.read(s)}, History: *w.nodes[s].history}
}

func (w *world) String() (text string) {
	for _, s := range sites {
		d := w.databases[s]
		text += fmt.Sprintf("%s: rows %04b, origin %q, published %t, live %t, stopped %t, place %+v\n   past %+v\n   knows %+v\n",
			s, d.rows, d.origin, d.published, d.live, d.stopped != nil, w.place(s), d.held.past, *w.nodes[s].history)
	}
	return text
}

// memo keeps the results of a pure function.
type memo[K comparable, V any] map[K]V

func (m *memo[K, V]) get(key K, compute func() V) V {
	value, found := (*m)[key]
	if found {
		return value
	}
	if *m == nil {
		*m = memo[K, V]{}
	}
	value = compute()
	(*m)[key] = value
	return value
}

// values has the one copy of each shared value.
type values struct {
	noHistory    *move.History
	places       memo[move.Place, *move.Place]
	backups      memo[database, *database]
	histories    memo[string, *move.History]
	merges       memo[[2]*move.History, *move.History]
	descriptions memo[descriptionKey, *description]
	queues       memo[queueKey, *queue]
}

type descriptionKey struct {
	before *description
	end    *move.Place
	term   uint64
	rows   rows
}

type queueKey struct {
	before *queue
	last   entry
}

func (v *values) sharePlace(p move.Place) *move.Place {
	return v.places.get(p, func() *move.Place { return new(p) })
}

func (v *values) shareHistory(h move.History) *move.History {
	text, _ := json.Marshal(h)
	return v.histories.get(string(text), func() *move.History { return new(h) })
}

func (v *values) merge(ours, theirs *move.History) *move.History {
	return v.merges.get([2]*move.History{ours, theirs}, func() *move.History { return v.shareHistory(ours.Merge(*theirs)) })
}

// opening describes a table that begins a term where it was stopped.
func (v *values) opening(t table, term uint64) *description {
	return v.descriptions.get(descriptionKey{t.held, t.stopped, term, t.rows}, func() *description {
		return &description{term: term, past: move.Extend(t.held.past, *t.stopped), isOpening: true, openedWith: t.rows}
	})
}

func (v *values) renewal(before *description, term uint64) *description {
	return v.descriptions.get(descriptionKey{before: before, term: term}, func() *description { return &description{term: term, past: before.past} })
}

// commit adds an entry to a database's log.
func (v *values) commit(w *world, s site, e entry) {
	w.databases[s].lsn++
	e.lsn = w.databases[s].lsn
	e.epoch = w.head(s).epoch
	if e.kind == epochBegins {
		e.epoch++
	}
	before := w.queues[s]
	w.queues[s] = v.queues.get(queueKey{before, e}, func() *queue { return &queue{append(slices.Clone(before.entries), e)} })
}

// firstWorld has the table written at a, and empty everywhere.
func (v *values) firstWorld() (w world) {
	v.noHistory = v.shareHistory(move.History{})
	first := &description{term: 1}
	for _, s := range sites {
		w.databases[s] = database{table: table{held: first, origin: a, live: true, heldEpoch: 1}, lsn: 1, applied: [3]uint8{1, 1, 1}}
		w.nodes[s].history = v.noHistory
		w.queues[s] = &queue{[]entry{{kind: epochBegins, epoch: 1, lsn: 1}}}
		w.dropped[s] = 1
	}
	w.databases[a].table = table{held: first, origin: nowhere, published: true}
	return w
}
