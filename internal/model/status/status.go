// Package status owns the report that `satchel status`, the dashboard and the
// metrics all show. Its JSON form is part of the public contract.
package status

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Report is the whole cluster as one node sees it.
type Report struct {
	Node    string `json:"node"`
	Version string `json:"version"`
	// IsGuest says that the node is a guest, which knows only its own streams and the members that feed them.
	IsGuest bool     `json:"is_guest"`
	Members []Member `json:"members"`
	// Guests has each guest once for each member that feeds it. At a guest it has that alone.
	Guests    []Guest    `json:"guests"`
	Databases []Database `json:"databases"`
	Streams   []Stream   `json:"streams"`
	// Tables is filled only on request, as it is large.
	Tables     []Table `json:"tables,omitempty"`
	RaftLeader string  `json:"raft_leader"`
	// Disagreements has one sentence for each way in which two nodes' maps differ.
	Disagreements []string `json:"disagreements"`
	// Notes say which members have another map than the reporting one, and how far a change of secret has come.
	Notes []string `json:"notes"`
	// Moves has the tables that wait for `satchel promote`. Problems says so too.
	Moves []Move `json:"moves"`
	// Homes has the databases with lock keys of their own.
	Homes []Home `json:"homes"`
	// Problems has the faults that belong to no one database or stream.
	Problems []string `json:"problems"`
	// Fenced has the running nodes that are kept out of the cluster. Problems has their errors too.
	Fenced []Fenced `json:"fenced"`
}

// Fenced is a node that came later than another with the same name or database.
type Fenced struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Error is the cause and the remedy.
	Error string `json:"error"`
}

// MemberState is what gossip knows of a node.
type MemberState string

// The states of a member.
const (
	Alive MemberState = "alive"
	Dead  MemberState = "dead"
)

// Member is one node.
type Member struct {
	Name      string      `json:"name"`
	State     MemberState `json:"state"`
	Address   string      `json:"address"`
	LastSeen  time.Time   `json:"last_seen"`
	Databases []string    `json:"databases"`
	// IsSilent says that it has not answered for this report, although gossip has yet to find it dead.
	IsSilent bool `json:"silent,omitempty"`
	// Standby has the databases that it does not serve, and would take over if its server were promoted.
	Standby []string `json:"standby,omitempty"`
	// Link is how the reporting node reaches it. It is empty for that node itself, and for one that is dead.
	Link Link `json:"link,omitempty"`
	// Via names the member that a relayed link goes through.
	Via string `json:"via,omitempty"`
	// Map is a checksum of its map, or empty if it runs an earlier release. HasOtherMap compares that with the reporting node's.
	Map         string `json:"map,omitempty"`
	HasOtherMap bool   `json:"other_map,omitempty"`
	// UsesOldSecret is set while the first line of its secret file is not the cluster's newest secret.
	UsesOldSecret bool `json:"old_secret,omitempty"`
}

// FileNotes words how the member's files differ, or returns nil.
func (m Member) FileNotes() (notes []string) {
	if m.HasOtherMap {
		notes = append(notes, "another map")
	}
	if m.UsesOldSecret {
		notes = append(notes, "old secret")
	}
	return notes
}

// Link says how one node reaches another.
type Link string

// The kinds of link.
const (
	// Direct means that the node dials the other.
	Direct Link = "direct"
	// Reversed means that the other dials it.
	Reversed Link = "reversed"
	Relayed  Link = "relayed"
)

// Guest is a node that only receives, as one member sees it.
type Guest struct {
	Name  string      `json:"name"`
	State MemberState `json:"state"`
	// Node is that member, and Link how it reaches the guest.
	Node    string `json:"node"`
	Link    Link   `json:"link,omitempty"`
	Address string `json:"address"`
	// LastSeen is zero if the guest has not reported since the member started.
	LastSeen  time.Time `json:"last_seen"`
	Databases []string  `json:"databases"`
	// Clone is the address of a second node with the guest's secret, which is not served.
	Clone string `json:"clone,omitempty"`
	// GuestOf has the keys that it has last said it trusts.
	GuestOf []string `json:"guest_of,omitempty"`
}

// DatabaseState says why a node leaves one of its databases alone.
type DatabaseState string

// The states. A database that is the node's to serve has none.
const (
	Standby DatabaseState = "standby"
	// FencedDatabase means that its server is a former primary.
	FencedDatabase DatabaseState = "fenced"
)

// Database is one database beside a node that could be asked.
type Database struct {
	Name  string        `json:"name"`
	Node  string        `json:"node"`
	State DatabaseState `json:"state,omitempty"`
	// Error says why the database is not being served, or why a move is held up there, and the remedy.
	Error string `json:"error"`
	// IsDown says that the node is to serve it, and cannot connect to it.
	IsDown bool `json:"down,omitempty"`
	// QueueBytes is what its queue holds for replicas.
	QueueBytes int64 `json:"queue_bytes"`
	// SlotBytes is the WAL that its replication slot keeps.
	SlotBytes int64 `json:"slot_bytes"`
	// IsSlotUnknown says that the server could not be asked for SlotBytes, which is then 0.
	IsSlotUnknown bool `json:"slot_unknown,omitempty"`
	// LeftOut is filled only when Tables is.
	LeftOut []LeftOut `json:"left_out,omitempty"`
}

// Part is a kind of thing that a replica can do without.
type Part string

// The parts of a definition that may be left out.
const (
	Check      Part = "check"
	Index      Part = "index"
	Default    Part = "default"
	NotNull    Part = "not null"
	Generation Part = "generation expression"
)

// LeftOut is a part of a primary's definition that is not in force at a replica. It is no problem, as the rows are the same.
type LeftOut struct {
	// Owner is the table or domain, and Name the check, index or column.
	Owner string `json:"owner"`
	Kind  Part   `json:"kind"`
	Name  string `json:"name"`
	// Reason holds no row data.
	Reason string `json:"reason"`
}

// StreamState is how a stream is doing.
type StreamState string

// The states of a stream.
const (
	Copying   StreamState = "copying"
	Streaming StreamState = "streaming"
	Offline   StreamState = "offline"
	Blocked   StreamState = "blocked"
)

// NeverCurrent is the staleness of a copy that is not known to have ever been current.
const NeverCurrent = 100 * 365 * 24 * time.Hour

// Stream is one origin database to one replica database.
type Stream struct {
	Origin  string      `json:"origin"`
	Replica string      `json:"replica"`
	State   StreamState `json:"state"`
	// Error is the cause and the remedy in full. It may quote row data.
	Error string `json:"error"`
	// Cause and Remedy say the same without row data, for the dashboard.
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
	// Missing names the extensions and collations that it is blocked for.
	Missing []string `json:"missing,omitempty"`
	// LatencySeconds and CommitAgeSeconds are 0 until a transaction has been applied.
	LatencySeconds   float64 `json:"latency_seconds"`
	CommitAgeSeconds float64 `json:"commit_age_seconds"`
	StalenessSeconds float64 `json:"staleness_seconds"`
	// QueuedBytes is what the origin's queue holds beyond this replica's position.
	QueuedBytes int64     `json:"queued_bytes"`
	Copy        *Progress `json:"copy,omitempty"`
	// Differing names the tables that were found to differ from their primary.
	Differing []string `json:"differing,omitempty"`
}

// HasApplied reports whether latency and commit age are known.
func (s Stream) HasApplied() bool { return s.LatencySeconds != 0 || s.CommitAgeSeconds != 0 }

// WasCurrent reports whether staleness is a measurement.
func (s Stream) WasCurrent() bool { return s.StalenessSeconds < NeverCurrent.Seconds()/2 }

// Progress is how far a long job has come. Total is 0 while it is unknown.
type Progress struct {
	// Step says what is being done, such as "receiving hr to finance".
	Step  string `json:"step"`
	Done  int64  `json:"done"`
	Total int64  `json:"total"`
}

// Role is a table's role in one database.
type Role string

// The roles of a table.
const (
	Primary Role = "primary"
	Replica Role = "replica"
	Unique  Role = "unique"
)

// Table is one table in one database.
type Table struct {
	Name     string `json:"name"`
	Database string `json:"database"`
	Role     Role   `json:"role"`
	Origin   string `json:"origin,omitempty"`
	// ProjectionOf is set for a replica that is a projection. It names the table at the origin.
	ProjectionOf string `json:"projection_of,omitempty"`
	// LocalColumns are those of a projection that this database may update.
	LocalColumns []string `json:"local_columns,omitempty"`
	// Projections are those that are made of it here.
	Projections []Projection `json:"projections,omitempty"`
	// Verification is set for a replica that is being fed, unless its partitions hold its rows.
	Verification *Verification `json:"verification,omitempty"`
	// Partitions is set for a partitioned table whose partitions do not all have its role.
	Partitions RoleCounts `json:"partitions,omitempty"`
	// LastKnownAt is set if the database cannot be asked now. All else is as it was at that time.
	LastKnownAt *time.Time `json:"last_known_at,omitempty"`
}

// Projection says where one goes. It has nothing of its columns or its filter, as any node may ask for it.
type Projection struct {
	As       string   `json:"as"`
	Replicas []string `json:"replicas"`
}

// ProjectionNotes says in words what the table has to do with projections.
func (t Table) ProjectionNotes() (notes []string) {
	if t.ProjectionOf != "" {
		note := fmt.Sprintf("projection of %s in %s", t.ProjectionOf, t.Origin)
		if len(t.LocalColumns) > 0 {
			note += " (local columns: " + strings.Join(t.LocalColumns, ", ") + ")"
		}
		notes = append(notes, note)
	}
	for _, p := range t.Projections {
		notes = append(notes, fmt.Sprintf("projected as %s to %s", p.As, cmp.Or(strings.Join(p.Replicas, ", "), "no replica")))
	}
	return notes
}
