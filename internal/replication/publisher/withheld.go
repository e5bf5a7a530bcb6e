package publisher

import (
	"errors"
	"fmt"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/projector"
)

// withheld returns what the replica may be told of an error. If it gets projections, that is never PostgreSQL's own words,
// which may quote anything. Those go to this node's log, once.
func (r *subscription) withheld(err error) error {
	told := withoutServerWords(r.Name, err)
	if told == nil || len(r.projectionRules()) == 0 {
		return err
	}
	if status.AsFault(err) != nil && projector.AsMistake(err) == nil {
		return told // the node has logged its database's fault
	}
	r.mu.Lock()
	isNews := r.mistakes[r.Replica] != err.Error()
	r.mistakes[r.Replica] = err.Error()
	r.mu.Unlock()
	if isNews {
		r.Log.Error("a stream with projections is held", "replica", r.Replica, "error", err)
	}
	return told
}

// withoutServerWords returns the refusal for an error that may have PostgreSQL's words, or nil for any other.
func withoutServerWords(origin string, err error) *wire.Refusal {
	if mistake := projector.AsMistake(err); mistake != nil {
		return &wire.Refusal{State: status.Blocked, Cause: mistake.Cause, Remedy: mistake.Remedy}
	}
	_, isWorded := errors.AsType[*wire.Refusal](err)
	fault := status.AsFault(err)
	code := pg.Code(err)
	if isWorded || code == "" && (fault == nil || fault.Detail == "") {
		return nil
	}
	told := refusal(origin, err)
	told.Detail = ""
	if code != "" {
		told.Detail = "SQLSTATE " + code
	}
	return told
}

// toldToGuest returns what a guest may be told of an error. Only refusals that were worded for a replica pass, as
// any other may name a table, a value or a file.
func toldToGuest(origin string, err error) error {
	if err == nil {
		return nil
	}
	if mistake := projector.AsMistake(err); mistake != nil {
		return &wire.Refusal{State: status.Blocked, Cause: fmt.Sprintf("the origin %q cannot make a projection", origin), Remedy: askOperator}
	}
	if worded, ok := errors.AsType[*wire.Refusal](err); ok {
		return worded
	}
	for _, harmless := range []error{errStarting, errReloaded} {
		if errors.Is(err, harmless) {
			return harmless
		}
	}
	return &wire.Refusal{State: status.Offline, Cause: fmt.Sprintf("the origin %q is not serving", origin), Remedy: askOperator}
}

const askOperator = "see `satchel status` and the log beside that database; the stream resumes by itself"
