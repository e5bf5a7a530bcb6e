package preflight

import (
	"fmt"
	"strconv"

	"satchel/internal/platform/pg"
)

const (
	oldestMajor, newestMajor = 15, 18
	// headroom is added when a limit is raised, as each raise costs a restart.
	headroom        = 4
	smallWALLimitMB = 1024
)

// usable finds what rules a database out whatever its role.
func usable(f facts) []Finding {
	var findings []Finding
	if major := f.Version / 10000; major < oldestMajor || major > newestMajor {
		findings = append(findings, Finding{
			Fatal:   true,
			Problem: fmt.Sprintf("the server is PostgreSQL %d", major),
			Remedy:  fmt.Sprintf("use PostgreSQL %d to %d", oldestMajor, newestMajor),
		})
	}
	if !f.Superuser {
		findings = append(findings, Finding{
			Fatal:   true,
			Problem: fmt.Sprintf("role %q is not a superuser, which event triggers and replica writes need", f.User),
			Remedy:  "connect as one, or run: ALTER ROLE " + pg.Ident(f.User) + " SUPERUSER",
		})
	}
	return findings
}

func lockable(f facts) []Finding {
	if f.Dblink {
		return nil
	}
	return []Finding{{
		Problem: "the dblink extension is not installed on the server, so satchel.lock and satchel.wait_for will not work",
		Remedy:  "install PostgreSQL's contrib package, then restart the node",
	}}
}

// decodable judges a database that is an origin.
func decodable(f facts) []Finding {
	if f.Encoding != "SQL_ASCII" {
		return nil
	}
	return []Finding{{
		Problem: "its encoding is SQL_ASCII, which lets in bytes that are not UTF-8; a mapped table does not flow while it has such a value",
		Remedy:  "move it to a database with a real encoding, or make sure that applications write only UTF-8",
	}}
}

// demand is what a node asks of one server.
type demand struct {
	origins  int // each needs a sender
	newSlots int // the origins that have no slot yet
}

func (d *demand) add(f facts) {
	d.origins++
	if !f.HasSlot {
		d.newSlots++
	}
}

// capacity judges a server that has origins on it.
func capacity(f facts, d demand) []Finding {
	var findings []Finding
	if f.WALLevel != "logical" {
		findings = append(findings, raise("wal_level", "logical",
			fmt.Sprintf("wal_level is %s, and a primary needs logical", f.WALLevel)))
	}
	limit := func(setting string, has, taken, wanted int) {
		if need := taken + wanted; has < need {
			findings = append(findings, raise(setting, strconv.Itoa(need+headroom),
				fmt.Sprintf("%s is %d, and %d are needed: %d in use and %d for this node's primaries",
					setting, has, need, taken, wanted)))
		}
	}
	limit("max_replication_slots", f.MaxSlots, f.Slots, d.newSlots)
	limit("max_wal_senders", f.MaxSenders, f.Senders, d.origins)
	return append(findings, slotRisks(f)...)
}

func raise(setting, value, problem string) Finding {
	return Finding{
		Fatal: true, Problem: problem, Setting: setting, Value: value,
		Remedy: fmt.Sprintf("set %s = %s (`satchel check --fix` does), then restart PostgreSQL", setting, value),
	}
}

// slotRisks warns of settings under which a short stop of the node costs its slot.
func slotRisks(f facts) []Finding {
	const cost = ", and its replicas then need `satchel resync`"
	var findings []Finding
	if f.SlotWALLimitMB >= 0 && f.SlotWALLimitMB < smallWALLimitMB {
		findings = append(findings, Finding{
			Problem: fmt.Sprintf("max_slot_wal_keep_size is only %d MB: a node that falls that far behind loses its slot%s", f.SlotWALLimitMB, cost),
			Remedy:  "raise it to as much WAL as the disk can spare",
		})
	}
	if f.SlotIdleLimit != "0" {
		findings = append(findings, Finding{
			Problem: fmt.Sprintf("idle_replication_slot_timeout is %s: a node that is down for longer loses its slot%s", f.SlotIdleLimit, cost),
			Remedy:  "set it to 0, or to more than the longest stop you expect",
		})
	}
	return findings
}

func twin(other string) Finding {
	return Finding{
		Fatal:   true,
		Problem: fmt.Sprintf("it is the same database as %q", other),
		Remedy:  "give each database one line in [databases]",
	}
}
