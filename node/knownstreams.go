package node

import (
	"sync"
	"time"

	"satchel/internal/model/status"
)

// figures are a stream's, as of some moment. They have none of its errors, which may quote row data.
type figures struct {
	Origin    string  `json:"origin"`
	Replica   string  `json:"replica"`
	Latency   float64 `json:"latency_seconds"`
	CommitAge float64 `json:"commit_age_seconds"`
	Staleness float64 `json:"staleness_seconds"`
	// Age is the seconds from the stream's report to that moment. The commit age and the staleness include it.
	Age float64 `json:"age_seconds"`
}

func figuresOf(s status.Stream) figures {
	return figures{Origin: s.Origin, Replica: s.Replica, Latency: s.LatencySeconds, CommitAge: s.CommitAgeSeconds, Staleness: s.StalenessSeconds}
}

// datedFigures have a time by this node's clock that is no later than their moment, so that counting from it never understates an age.
type datedFigures struct {
	figures
	asked time.Time
}

// at returns the figures that the stream has if it has stood still. It takes the longer of what
// the two clocks say, as the monotonic one stands still while the machine is suspended.
func (d datedFigures) at(now time.Time) figures {
	passed := max(0, now.Sub(d.asked), now.Round(0).Sub(d.asked.Round(0))).Seconds()
	f := d.figures
	f.Age += passed
	f.Staleness += passed
	if f.Latency != 0 || f.CommitAge != 0 {
		f.CommitAge += passed
	}
	return f
}

// knownStreams keeps each stream's latest figures, for when its node cannot be asked. Nodes pass them
// on as ages, so that one which restarts gets them back whatever its clock says. The zero value is empty.
type knownStreams struct {
	mu     sync.Mutex
	latest map[streamKey]datedFigures
}

// note takes a site's own streams and those that it has heard of, from an answer that was asked for at that time.
func (k *knownStreams) note(site siteReport, asked time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range site.Streams {
		k.keepLater(datedFigures{figuresOf(s), asked})
	}
	for _, f := range site.AwayStreams {
		k.keepLater(datedFigures{f, asked})
	}
}

// keepLater prefers the later report to the smaller staleness, as a replica may have been restored in between.
func (k *knownStreams) keepLater(news datedFigures) {
	if k.latest == nil {
		k.latest = map[streamKey]datedFigures{}
	}
	key := streamKey{news.Origin, news.Replica}
	old, isKnown := k.latest[key]
	if !isKnown || news.Age < old.Age+news.asked.Sub(old.asked).Seconds() {
		k.latest[key] = news
	}
}

// lookUp returns a stream's figures as of now.
func (k *knownStreams) lookUp(key streamKey, now time.Time) (figures, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	known, isKnown := k.latest[key]
	return known.at(now), isKnown
}
