package publisher

import (
	"fmt"
	"slices"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/replication/schema"
)

// uncaptured says why one of the replica's tables is not being captured, and is nil if all are. Since is
// when the list of such tables last changed: an earlier heartbeat may not cover tables that were on it
// then.
func (r *subscription) uncaptured() (why *wire.Refusal, since time.Time) {
	audit := r.Capture.Uncaptured()
	first := slices.IndexFunc(audit.Tables, func(f schema.Finding) bool { return r.flows(f.Table) || r.projects(f.Table) })
	if first < 0 {
		return nil, audit.Since
	}
	table := audit.Tables[first]
	why = &wire.Refusal{
		State:  status.Blocked,
		Cause:  fmt.Sprintf("%q is not capturing the changes of %s yet", r.Name, table.Name()),
		Remedy: fmt.Sprintf("at %q, %s", r.Name, table.Fault.Remedy),
	}
	if r.guest != nil { // the fault may name other tables, and so may a projection's source
		why.Cause = fmt.Sprintf("%q is not capturing the changes of one of this guest's tables yet", r.Name)
		why.Remedy = askOperator
	} else if r.flows(table.Table) { // PostgreSQL's words may quote what a projection withholds
		why.Detail = table.Fault.Detail
	}
	return why, audit.Since
}
