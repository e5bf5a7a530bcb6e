package testdb

import "satchel/internal/sandbox/localpg"

// Rewindable has the settings that pg_rewind needs.
var Rewindable = localpg.Settings{"wal_log_hints": "on", "full_page_writes": "on", "wal_keep_size": "64MB"}

// Standby starts another server that streams from this one.
func (s *Server) Standby() *Server {
	s.t.Helper()
	server, err := s.Server.BaseBackup(Context(s.t))
	Must(s.t, err)
	s.lead(server)
	standby := startForTest(s.t, server)
	standby.AwaitReplay(s)
	return standby
}

// Rejoin makes a former primary, which must be stopped, a standby of its successor.
func (s *Server) Rejoin(primary *Server) {
	s.t.Helper()
	primary.admin(func(db *DB) { db.Exec(`CHECKPOINT`) }) // pg_rewind reads the timeline there
	Must(s.t, s.Rewind(Context(s.t), primary.Server))
	primary.lead(s.Server)
	s.Start()
	s.AwaitReplay(primary)
}

func (s *Server) lead(standby *localpg.Server) {
	s.t.Helper()
	s.admin(func(db *DB) {
		db.Exec(`SELECT pg_create_physical_replication_slot($1, true) WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)`, standby.Name())
	})
	Must(s.t, standby.Follow(s.Server))
}

// AwaitReplay returns once this standby streams, and has all that its primary has flushed by now.
func (s *Server) AwaitReplay(primary *Server) {
	s.t.Helper()
	var flushed string
	primary.admin(func(db *DB) { flushed = db.Text(`SELECT pg_current_wal_flush_lsn()`) })
	s.admin(func(db *DB) {
		db.Await(`SELECT pg_last_wal_replay_lsn() >= '`+flushed+`' FROM pg_stat_wal_receiver WHERE status = 'streaming'`, "t")
	})
}

// Detach cuts a standby off from its primary, until its next Rejoin.
func (s *Server) Detach() {
	s.t.Helper()
	s.Set(localpg.Settings{"sync_replication_slots": "off", "primary_conninfo": ""})
	s.admin(func(db *DB) { db.Await(`SELECT count(*) FROM pg_stat_wal_receiver`, "0") })
}

// Promote returns once a standby takes writes. It drops the slots that it has for standbys of its own, as they are out of date.
func (s *Server) Promote() {
	s.t.Helper()
	s.admin(func(db *DB) {
		db.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_type = 'physical'`)
		db.Expect(`SELECT pg_promote()`, "t")
	})
}

// Set changes settings of the running server. It passes over those that its version lacks.
func (s *Server) Set(settings localpg.Settings) {
	s.t.Helper()
	s.admin(func(db *DB) {
		known := localpg.Settings{}
		for name, value := range settings {
			if db.Text(`SELECT current_setting($1, true) IS NOT NULL`, name) == "t" {
				known[name] = value
			}
		}
		Must(s.t, s.Configure(known))
		db.Exec(`SELECT pg_reload_conf()`)
		for name, value := range known {
			db.Await(`SHOW `+name, value)
		}
	})
}

// HasFailoverSlots reports whether the server can synchronise slots.
func (s *Server) HasFailoverSlots() (has bool) {
	s.t.Helper()
	s.admin(func(db *DB) { has = db.Int(`SELECT current_setting('server_version_num')::int`) >= 170000 })
	return has
}

func (s *Server) admin(f func(*DB)) {
	s.t.Helper()
	db := s.Open("postgres")
	defer db.pool.Close()
	f(db)
}
