// Package failover has the rules by which Satchel follows a database from one server to its promoted
// standby. It has no clock and does no I/O.
package failover

// Server is what was last seen of one server that has a database. It is zero if that has never answered.
type Server struct {
	// System and Database are the system identifier and the database's OID, which a physical standby shares with its primary.
	System   int64  `json:"system,omitempty"`
	Database uint32 `json:"database,omitempty"`
	Timeline uint32 `json:"timeline,omitempty"`
	// IsUp is set if it answered when it was last asked.
	IsUp      bool `json:"up,omitempty"`
	IsStandby bool `json:"standby,omitempty"`
	// IsStreaming is set if it was then receiving from a primary.
	IsStreaming bool `json:"streaming,omitempty"`
	// WasClone is set from when its node was fenced until that serves it, unless it has been seen streaming. Whatever its timeline, it continues nothing.
	WasClone bool `json:"was_clone,omitempty"`
	// WasStandby is set once it has been seen streaming from a primary. That tells a promoted standby from a restored backup, which has a later timeline too.
	WasStandby bool `json:"was_standby,omitempty"`
}

// IsKnown reports whether the server has ever answered.
func (s Server) IsKnown() bool { return s.Timeline != 0 }

// IsRelatedTo reports whether the two have physical copies of one database.
func (s Server) IsRelatedTo(other Server) bool {
	return s.IsKnown() && other.IsKnown() && s.System == other.System && s.Database == other.Database
}

// Supersedes reports whether a promotion has left the other server behind.
func (s Server) Supersedes(other Server) bool {
	return s.IsRelatedTo(other) && s.Timeline > other.Timeline
}

// AnswersFor reports whether this server, as the primary, has the last word on the transactions that began at the other.
func (s Server) AnswersFor(other Server) bool {
	return s.Supersedes(other) || s.IsRelatedTo(other) && other.IsStandby && s.Timeline == other.Timeline
}

// Follows reports whether this server is streaming on the other's timeline, which shows that one to be up.
func (s Server) Follows(other Server) bool {
	return s.IsUp && s.IsStreaming && s.IsRelatedTo(other) && s.Timeline == other.Timeline
}

// SeenAs returns the record of a server that has just answered.
func (s Server) SeenAs(now Server) Server {
	now.IsUp = true
	now.WasStandby = now.IsStreaming || s.WasStandby && s.IsRelatedTo(now)
	now.WasClone = s.WasClone && s.IsRelatedTo(now) && !now.WasStandby
	return now
}
