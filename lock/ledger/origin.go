package ledger

import (
	"cmp"
	"hash/fnv"
	"iter"
	"maps"
	"slices"

	"satchel/internal/model/change"
)

const (
	// maxKeyPositions is how many keys of one origin keep a position of their own.
	maxKeyPositions = 4096
	bucketCount     = 1024
)

// origin remembers how far one database's earlier holders wrote. A key's next
// holder waits for the latest of the key's own position, its bucket and the floor, so moving a
// position to a coarser level can add waiting but never lose any.
type origin struct {
	Node string `json:"node"`
	// Keys has, by the key's hash, the positions that some replica has not acknowledged.
	Keys map[uint64]change.Position `json:"marks"`
	// Buckets takes the older positions from Keys when a replica stays away for long.
	Buckets map[uint64]change.Position `json:"buckets"`
	// Scopes has positions that stand for many keys, which have left a home, until every replica has acknowledged them.
	Scopes []scopePosition `json:"scopes,omitempty"`
	// Floor covers what every replica acknowledged. Only a replica that was
	// restored or added since has to wait for it.
	Floor change.Position `json:"floor"`
}

type scopePosition struct {
	Scope
	At change.Position `json:"at"`
}

// recordScope keeps one position for the same patterns.
func (o *origin) recordScope(s scopePosition) {
	i := slices.IndexFunc(o.Scopes, func(other scopePosition) bool { return other.Keys.Equal(s.Keys) })
	if i < 0 {
		o.Scopes = append(o.Scopes, s)
	} else if o.Scopes[i].At.Before(s.At) {
		o.Scopes[i] = s
	}
}

// Hash stands for a key among the positions.
func Hash(key string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(key)) // a hash takes every write
	return h.Sum64()
}

// later returns the later position. It also orders positions that compare equal, so that the order in which a map
// yields them cannot make voters differ.
func later(p, q change.Position) change.Position {
	if cmp.Or(p.Compare(q), cmp.Compare(p.Time, q.Time)) < 0 {
		return q
	}
	return p
}

// position is what the next holder of a key with some hash waits for. IsIn says which scopes count.
func (o *origin) position(key uint64, isIn func(Scope) bool) change.Position {
	at := later(o.Floor, later(o.Buckets[key%bucketCount], o.Keys[key]))
	for _, s := range o.Scopes {
		if isIn(s.Scope) {
			at = later(at, s.At)
		}
	}
	return at
}

// dropKey stops a key's next holders from waiting for what the origin wrote under it.
// Its bucket stays, as other keys depend on that.
func (o *origin) dropKey(key string) {
	delete(o.Keys, Hash(key))
	for i, s := range o.Scopes {
		if s.Contains(key) {
			o.Scopes[i].Broken = append(slices.Clone(s.Broken), key)
		}
	}
}

// spillToBuckets moves the older half of Keys into buckets. Those are the likeliest
// to have reached the replicas that are online, which then wait for nothing more.
func (o *origin) spillToBuckets() {
	median := slices.SortedFunc(maps.Values(o.Keys), change.Position.Compare)[len(o.Keys)/2]
	for key, at := range o.Keys {
		if !median.Before(at) {
			o.Buckets[key%bucketCount] = later(o.Buckets[key%bucketCount], at)
			delete(o.Keys, key)
		}
	}
}

func (l *Ledger) origin(database, node string) *origin {
	o := l.origins[database]
	if o == nil {
		o = &origin{Keys: map[uint64]change.Position{}, Buckets: map[uint64]change.Position{}}
		l.origins[database] = o
	}
	o.Node = node
	return o
}

func (o *origin) record(keys iter.Seq[string], at change.Position) {
	for key := range keys {
		o.Keys[Hash(key)] = later(o.Keys[Hash(key)], at)
	}
	for len(o.Keys) > maxKeyPositions {
		o.spillToBuckets()
	}
}

func (l *Ledger) after(key string) Positions {
	return l.afterHash(Hash(key), func(s Scope) bool { return s.Contains(key) })
}

func (l *Ledger) afterHash(h uint64, isIn func(Scope) bool) Positions {
	after := Positions{}
	for name, o := range l.origins {
		if at := o.position(h, isIn); !at.IsZero() {
			after[name] = at
		}
	}
	return after
}

func (o *origin) levels() []map[uint64]change.Position {
	return []map[uint64]change.Position{o.Keys, o.Buckets}
}

// compactPositions merges into the floor every position that all replicas have acknowledged.
func (l *Ledger) compactPositions(acknowledged Positions) {
	for name, through := range acknowledged {
		o := l.origins[name]
		if o == nil {
			continue
		}
		for _, level := range o.levels() {
			for key, at := range level {
				if !through.Before(at) {
					o.Floor = later(o.Floor, at)
					delete(level, key)
				}
			}
		}
		for _, s := range o.Scopes {
			if !through.Before(s.At) {
				o.Floor = later(o.Floor, s.At)
			}
		}
		o.Scopes = slices.DeleteFunc(o.Scopes, func(s scopePosition) bool { return !through.Before(s.At) })
	}
}

// CanCompact reports whether a CompactPositions command would change anything.
func (l *Ledger) CanCompact(acknowledged Positions) bool {
	for name, through := range acknowledged {
		o := l.origins[name]
		if o == nil {
			continue
		}
		for at := range o.unacknowledged() {
			if !through.Before(at) {
				return true
			}
		}
	}
	return false
}

// LatestPosition returns the latest position of a database that any holder must wait for.
func (l *Ledger) LatestPosition(database string) change.Position {
	o := l.origins[database]
	if o == nil {
		return change.Position{}
	}
	return o.latest()
}

func (o *origin) latest() change.Position {
	latest := o.Floor
	for at := range o.unacknowledged() {
		latest = later(latest, at)
	}
	return latest
}

// unacknowledged yields every position but the floor.
func (o *origin) unacknowledged() iter.Seq[change.Position] {
	return func(yield func(change.Position) bool) {
		for _, level := range o.levels() {
			for _, at := range level {
				if !yield(at) {
					return
				}
			}
		}
		for _, s := range o.Scopes {
			if !yield(s.At) {
				return
			}
		}
	}
}

// Writers lists the nodes whose writes under a key some replica may still lack.
func (l *Ledger) Writers(key string) []string {
	var nodes []string
	for _, o := range l.origins {
		_, isPending := o.Keys[Hash(key)]
		if isPending || slices.ContainsFunc(o.Scopes, func(s scopePosition) bool { return s.Contains(key) }) {
			nodes = append(nodes, o.Node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
