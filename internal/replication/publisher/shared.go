package publisher

import (
	"time"

	"github.com/jellydator/ttlcache/v3"
	"golang.org/x/sync/singleflight"

	"satchel/internal/model/change"
	"satchel/internal/model/projection"
)

// What one stream has made of a chunk is kept for the others, within these bounds.
const (
	sharedFor                          = time.Minute
	sharedChunkSize, sharedSegmentSize = 48 << 20, 16 << 20
	// entryOverhead estimates the memory of an entry, beyond its records.
	entryOverhead = 512
)

// sharedWork has the projecting done once for all replicas. Those that get the same tables share the
// compressed chunk, and any others each projection's records.
type sharedWork struct {
	chunks   *cache[change.Chunk]
	segments *cache[[]projection.Segment]
	// states has the projections' latest, by revision.
	states *ttlcache.Cache[uint64, *projection.State]
}

func newSharedWork() *sharedWork {
	segmentsSize := func(segments []projection.Segment) (size int) {
		for _, s := range segments {
			size += cap(s.Records) + entryOverhead/8
		}
		return size
	}
	return &sharedWork{
		chunks:   newCache(sharedChunkSize, change.Chunk.Size),
		segments: newCache(sharedSegmentSize, segmentsSize),
		states:   ttlcache.New(ttlcache.WithCapacity[uint64, *projection.State](rememberedStates)),
	}
}

const rememberedStates = 512

// remember lets a stream start from a state's revision after later migrations. Without that, a copy that
// takes longer than the time between two of them would be made again for ever.
func (w *sharedWork) remember(state *projection.State) {
	w.states.Set(state.Table.Revision, state.Clone(), ttlcache.NoTTL)
}

// stateAt returns the state of an earlier revision, if that is known and makes the same rows as today's. Otherwise it returns today's.
func (w *sharedWork) stateAt(revision uint64, today *projection.State) *projection.State {
	earlier := w.states.Get(revision)
	if revision == today.Table.Revision || earlier == nil || earlier.Value().Basis() != today.Basis() {
		return today
	}
	return earlier.Value().Clone()
}

// dropExpired frees memory. Nothing else does while no projected table is written.
func (w *sharedWork) dropExpired() {
	w.chunks.recent.DeleteExpired()
	w.segments.recent.DeleteExpired()
}

type cache[T any] struct {
	recent   *ttlcache.Cache[string, T]
	building singleflight.Group
}

func newCache[T any](limit uint64, size func(T) int) *cache[T] {
	cost := func(item ttlcache.CostItem[string, T]) uint64 { return uint64(size(item.Value) + entryOverhead) }
	return &cache[T]{recent: ttlcache.New(ttlcache.WithTTL[string, T](sharedFor), ttlcache.WithMaxCost(limit, cost))}
}

// get returns the value for a key, which only one caller builds. The empty key is never shared.
func (c *cache[T]) get(key string, build func() (T, error)) (T, error) {
	if key == "" {
		return build()
	}
	found, err, _ := c.building.Do(key, func() (any, error) {
		if item := c.recent.Get(key); item != nil {
			return item.Value(), nil
		}
		value, err := build()
		if err == nil {
			c.recent.Set(key, value, ttlcache.DefaultTTL)
		}
		return value, err
	})
	return found.(T), err
}
