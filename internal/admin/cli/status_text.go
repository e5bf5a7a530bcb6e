package cli

import (
	"fmt"
	"strings"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
)

// listOutages has one line for each outage that is a fault, and the streams that those lines explain.
func listOutages(r status.Report) (lines []string, explained map[status.Route]bool) {
	explained = map[status.Route]bool{}
	for _, o := range r.Outages() {
		// A guest's streams have details that its outage lacks. A node that no stream needs is no fault.
		if o.Kind == status.GuestOutage || o.Kind == status.MemberOutage && len(o.Streams) == 0 {
			continue
		}
		line := o.Error
		if o.Kind == status.ServerOutage {
			line = fmt.Sprintf("database %s at %s: %s", strings.Join(o.Databases, ", "), o.Node, o.Error)
		}
		var routes []string
		for _, route := range o.Streams {
			explained[route] = true
			routes = append(routes, route.Origin+" -> "+route.Replica)
		}
		if len(routes) > 0 {
			line += ". Offline: " + placement.Brief(routes)
		}
		lines = append(lines, line)
	}
	return lines, explained
}

func clockTime(t time.Time) string { return t.Local().Format(time.DateTime) }

// sizeIf keeps a size that was not measured from reading as zero.
func sizeIf(isKnown bool, bytes int64) string {
	if !isKnown {
		return "unknown"
	}
	return size(bytes)
}

func roleText(t status.Table) string {
	if t.ReplicatesByPartition() {
		return "by partition"
	}
	return string(t.Role)
}

func tableNotes(t status.Table) []string {
	notes := t.Notes()
	if t.LastKnownAt != nil {
		notes = append(notes, "last known, at "+clockTime(*t.LastKnownAt))
	}
	return notes
}

// countRoles sums up one database's tables. One that replicates by partition counts only through its partitions.
func countRoles(tables []status.Table, database string) string {
	counts := status.RoleCounts{}
	suffix := ""
	for _, t := range tables {
		if t.Database != database || t.ReplicatesByPartition() {
			continue
		}
		counts[t.Role]++
		if t.LastKnownAt != nil {
			suffix = " (last known)"
		}
	}
	return counts.String() + suffix
}
