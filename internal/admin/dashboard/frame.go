package dashboard

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"math"
	"slices"
	"sort"

	"satchel/internal/model/status"
)

// byUrgency lists the states from best to worst. A state's index is stored.
var byUrgency = []status.StreamState{status.Streaming, status.Copying, status.Offline, status.Blocked}

// The figures of a point.
const (
	latency = iota
	commitAge
	staleness
	queued
	figureCount
)

// unknown is below every real figure, so that any measurement replaces it.
const unknown = -1

// point is the worst that one stream did in one step of time.
type point struct {
	stream  uint64
	urgency uint8
	figures [figureCount]float32
}

const pointSize = 8 + 1 + 4*figureCount

func streamID(origin, replica string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(origin + "\x00" + replica))
	return hash.Sum64()
}

// pointsOf takes a sample. A queue's size is known only if its origin was asked.
func pointsOf(report status.Report) []point {
	asked := report.Answered()
	points := make([]point, len(report.Streams))
	for i, stream := range report.Streams {
		points[i] = newPoint(stream)
		if !asked[stream.Origin] && stream.QueuedBytes == 0 {
			points[i].figures[queued] = unknown
		}
	}
	return points
}

func newPoint(s status.Stream) point {
	p := point{
		stream:  streamID(s.Origin, s.Replica),
		urgency: uint8(max(0, slices.Index(byUrgency, s.State))), //nolint:gosec // One of four.
		figures: [figureCount]float32{unknown, unknown, unknown, float32(s.QueuedBytes)},
	}
	if s.HasApplied() {
		p.figures[latency] = float32(s.LatencySeconds)
		p.figures[commitAge] = float32(s.CommitAgeSeconds)
	}
	if s.WasCurrent() {
		p.figures[staleness] = float32(s.StalenessSeconds)
	}
	return p
}

func (p point) worst(q point) point {
	p.urgency = max(p.urgency, q.urgency)
	for i, figure := range q.figures {
		p.figures[i] = max(p.figures[i], figure)
	}
	return p
}

// frame is the stored points of all streams for one step: fixed-size and sorted
// by stream, so that one can be found without decoding the others.
type frame []byte

func (f frame) len() int { return len(f) / pointSize }

func (f frame) at(i int) point {
	b := f[i*pointSize:]
	p := point{stream: binary.BigEndian.Uint64(b), urgency: b[8]}
	for j := range p.figures {
		p.figures[j] = math.Float32frombits(binary.BigEndian.Uint32(b[9+4*j:]))
	}
	return p
}

func (f frame) find(stream uint64) (point, bool) {
	i, found := sort.Find(f.len(), func(i int) int { return cmp.Compare(stream, f.at(i).stream) })
	if !found {
		return point{}, false
	}
	return f.at(i), true
}

// merged returns a new frame with the worst of f and points for each stream.
func (f frame) merged(points []point) frame {
	all := append(make([]point, 0, len(points)+f.len()), points...)
	for i := range f.len() {
		all = append(all, f.at(i))
	}
	slices.SortFunc(all, func(p, q point) int { return cmp.Compare(p.stream, q.stream) })
	out := make(frame, 0, len(points)*pointSize)
	for i, p := range all {
		if i+1 < len(all) && all[i+1].stream == p.stream {
			all[i+1] = p.worst(all[i+1])
			continue
		}
		out = append(binary.BigEndian.AppendUint64(out, p.stream), p.urgency)
		for _, figure := range p.figures {
			out = binary.BigEndian.AppendUint32(out, math.Float32bits(figure))
		}
	}
	return out
}
