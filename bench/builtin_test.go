package bench

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"satchel/internal/testbed"
)

// tuning is one way to set built-in replication up.
type tuning struct {
	name string
	// options are the subscription's, and decodingMemory is its WAL sender's logical_decoding_work_mem.
	options, decodingMemory string
}

var (
	binary = tuning{"binary", "binary, streaming = off", "256MB"}
	// No tuning is the fastest at everything. Little memory makes a large transaction stream sooner.
	everyTuning = []tuning{{"defaults", "enabled", "64MB"}, binary, {"streaming", "binary, streaming = parallel", "8MB"}}
)

// subscriber is a database that built-in replication feeds. Its subscription and slot have its name.
type subscriber struct {
	*testbed.DB
	tuning tuning
}

// subscribe returns once the first copy is in place.
func (d *duel) subscribe(s subscriber) {
	options := s.tuning.options
	if s.Int(`SELECT current_setting('server_version_num')::int`) < 160000 {
		options = strings.Replace(options, "parallel", "on", 1)
	}
	source, err := url.Parse(d.source)
	testbed.Must(d.b, err)
	query := source.Query()
	query.Set("options", "--logical_decoding_work_mem="+s.tuning.decodingMemory)
	source.RawQuery = query.Encode()
	s.Exec(fmt.Sprintf(`CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION builtin WITH (%s)`, s.Name, source, options))
	await(d.b, s.DB, 10*time.Millisecond, `SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel`)
}

func (s subscriber) enable() { s.Exec(`ALTER SUBSCRIPTION ` + s.Name + ` ENABLE`) }

func (d *duel) disable(subscribers ...subscriber) {
	for _, s := range subscribers {
		s.Exec(`ALTER SUBSCRIPTION ` + s.Name + ` DISABLE`)
		await(d.b, d.origin.DB, 10*time.Millisecond, `SELECT NOT active FROM pg_replication_slots WHERE slot_name = '`+s.Name+`'`)
	}
}

func (d *duel) theirDatabases() (dbs []*testbed.DB) {
	for _, s := range d.theirs {
		dbs = append(dbs, s.DB)
	}
	return dbs
}

// timesByTuning has each round's time.
type timesByTuning map[string][]time.Duration

// fastest returns the times with the lowest median, and a list of all medians.
func (t timesByTuning) fastest() (times []time.Duration, all string) {
	var medians []string
	for name, candidate := range t {
		medians = append(medians, fmt.Sprintf("%s %.2f s", name, median(candidate).Seconds()))
		if times == nil || median(candidate) < median(times) {
			times = candidate
		}
	}
	slices.Sort(medians)
	return times, strings.Join(medians, ", ")
}
