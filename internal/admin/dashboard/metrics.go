package dashboard

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"satchel/internal/model/status"
)

func metricsHandler(report func() (status.Report, error), verified *cache[[]status.Table]) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector(report),
		tableCollector{verified},
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("satchel_"+name, help, labels, nil)
}

var (
	statusUp      = describe("status_up", "Whether the node could report on itself. At 0 the other satchel metrics are missing.")
	buildInfo     = describe("build_info", "The node's name and version.", "node", "version")
	memberUp      = describe("member_up", "Whether this node sees the member as alive.", "member")
	memberLink    = describe("member_link", "1 for the way in which this node reaches a live member.", "member", "link", "via")
	hasLeader     = describe("raft_has_leader", "Whether this node knows a Raft leader, which locks need.")
	isLeader      = describe("raft_is_leader", "Whether this node is the Raft leader.")
	disagreements = describe("map_disagreements", "Differences between placement maps that this node sees.")
	problems      = describe("problems", "Faults of no one database or stream that this node sees.")

	databaseUp      = describe("database_up", "Whether the node is serving the database, or waits beside a standby that is up.", "database")
	databaseStandby = describe("database_standby", "Whether the database is on a standby server, and waits for its promotion.", "database")
	queueBytes      = describe("database_queue_bytes", "What the database's queue holds for its replicas.", "database")
	slotBytes       = describe("database_slot_bytes", "WAL that the database's replication slot keeps. It is missing while the server cannot be asked.", "database")

	guestUp        = describe("guest_up", "Whether a guest that this node feeds is connected and reports.", "guest")
	guestState     = describe("guest_stream_state", "1 for the state that a guest's stream is in, 0 for the others.", "origin", "replica", "state")
	guestStaleness = describe("guest_stream_staleness_seconds", "The age of a guest's copy, as the guest reports it.", "origin", "replica")
	guestDiffers   = describe("guest_stream_differs", "Whether a guest reports a table that differs from its primary.", "origin", "replica")

	streamState     = describe("stream_state", "1 for the state that the stream is in, 0 for the others.", "origin", "replica", "state")
	streamLatency   = describe("stream_latency_seconds", "Time from commit at the origin to commit at the replica, for the last transaction applied.", "origin", "replica")
	streamCommitAge = describe("stream_commit_age_seconds", "Time since the last transaction applied committed at the origin.", "origin", "replica")
	streamStaleness = describe("stream_staleness_seconds", "Upper bound on the age of the replica's copy.", "origin", "replica")
	streamQueued    = describe("stream_queued_bytes", "What the origin's queue holds beyond the replica's position.", "origin", "replica")
	streamCopied    = describe("stream_copy_progress_ratio", "How far the current step of a copy has come, from 0 to 1.", "origin", "replica")

	tableEqualAt = describe("table_found_equal_timestamp_seconds", "When the replica table was last found equal to its primary, or 0.", "origin", "replica", "table")
	tableDiffers = describe("table_differs", "Whether the replica table is known to differ from its primary.", "origin", "replica", "table")
	tableOverdue = describe("table_verification_overdue", "Whether the replica table has not been compared for twice verify_every.", "origin", "replica", "table")
)

// collector exports each database's and each stream's series at one node only,
// the one that knows the figure first-hand, so sums over all nodes are right.
type collector func() (status.Report, error)

// Describe lists nothing, which spares the Source a call at registration.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	g := gauges(out)
	report, err := c()
	g.flag(statusUp, err == nil)
	if err != nil {
		return
	}
	g.set(buildInfo, 1, report.Node, report.Version)
	if !report.IsGuest {
		g.flag(hasLeader, report.RaftLeader != "")
		g.flag(isLeader, report.RaftLeader == report.Node)
	}
	g.set(disagreements, float64(len(report.Disagreements)))
	g.set(problems, float64(len(report.Problems)))
	for _, member := range report.Members {
		g.flag(memberUp, member.State == status.Alive, member.Name)
		if member.Link != "" {
			g.set(memberLink, 1, member.Name, string(member.Link), member.Via)
		}
	}
	atGuest := map[string]bool{}
	for _, guest := range report.Guests {
		if guest.Node == report.Node && !report.IsGuest {
			g.flag(guestUp, guest.State == status.Alive, guest.Name)
			for _, name := range guest.Databases {
				atGuest[name] = true
			}
		}
	}
	local := map[string]bool{}
	for _, database := range report.Databases {
		if database.Node == report.Node {
			local[database.Name] = database.State == ""
			g.flag(databaseStandby, database.State == status.Standby, database.Name)
			g.flag(databaseUp, database.Error == "", database.Name)
			g.set(queueBytes, float64(database.QueueBytes), database.Name)
			if !database.IsSlotUnknown {
				g.set(slotBytes, float64(database.SlotBytes), database.Name)
			}
		}
	}
	for _, stream := range report.Streams {
		if local[stream.Origin] {
			g.set(streamQueued, float64(stream.QueuedBytes), stream.Origin, stream.Replica)
		}
		if local[stream.Origin] && atGuest[stream.Replica] {
			g.toGuest(stream)
		}
		if local[stream.Replica] {
			g.incoming(stream)
		}
	}
}

// tableCollector exports each replica table's series at the node beside it.
type tableCollector struct{ tables *cache[[]status.Table] }

func (tableCollector) Describe(chan<- *prometheus.Desc) {}

func (c tableCollector) Collect(out chan<- prometheus.Metric) {
	g := gauges(out)
	tables, _, _ := c.tables.get() // satchel_status_up and satchel_database_up show a failure
	for _, t := range tables {
		equalAt := 0.0
		if t.Verification.EqualAt != nil {
			equalAt = float64(t.Verification.EqualAt.Unix())
		}
		g.set(tableEqualAt, equalAt, t.Origin, t.Database, t.Name)
		g.flag(tableDiffers, t.Verification.DiffersAt != nil, t.Origin, t.Database, t.Name)
		g.flag(tableOverdue, t.Verification.IsOverdue, t.Origin, t.Database, t.Name)
	}
}

type gauges chan<- prometheus.Metric

func (g gauges) incoming(s status.Stream) {
	for _, state := range byUrgency {
		g.flag(streamState, s.State == state, s.Origin, s.Replica, string(state))
	}
	g.set(streamLatency, s.LatencySeconds, s.Origin, s.Replica)
	g.set(streamCommitAge, s.CommitAgeSeconds, s.Origin, s.Replica)
	g.set(streamStaleness, s.StalenessSeconds, s.Origin, s.Replica)
	if s.Copy != nil && s.Copy.Total > 0 {
		g.set(streamCopied, min(1, float64(s.Copy.Done)/float64(s.Copy.Total)), s.Origin, s.Replica)
	}
}

// toGuest has names of its own, as the guest may be scraped too, and as its word counts for less.
func (g gauges) toGuest(s status.Stream) {
	for _, state := range byUrgency {
		g.flag(guestState, s.State == state, s.Origin, s.Replica, string(state))
	}
	g.set(guestStaleness, s.StalenessSeconds, s.Origin, s.Replica)
	g.flag(guestDiffers, len(s.Differing) > 0, s.Origin, s.Replica)
}

func (g gauges) set(desc *prometheus.Desc, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	g <- metric
}

func (g gauges) flag(desc *prometheus.Desc, on bool, labels ...string) {
	value := 0.0
	if on {
		value = 1
	}
	g.set(desc, value, labels...)
}
