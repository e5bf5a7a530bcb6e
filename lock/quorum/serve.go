package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"satchel/lock/ledger"
)

// request is what a node asks of the leader. Exactly one field is set.
type request struct {
	Claim   *claim          `json:"claim,omitempty"`
	Command *ledger.Command `json:"command,omitempty"`
	Report  *report         `json:"report,omitempty"`
	List    bool            `json:"list,omitempty"`
	Inspect *string         `json:"inspect,omitempty"`
	Forget  string          `json:"forget,omitempty"`
}

type claim struct {
	ledger.Acquire
	// Propose is false once the attempt is known to be queued, which spares an entry.
	Propose bool          `json:"enter,omitempty"`
	MaxWait time.Duration `json:"patience"`
}

type report struct {
	Node         string           `json:"node"`
	Acknowledged ledger.Positions `json:"acknowledged"`
}

type reply struct {
	// Refusal is an error that asking again would not mend.
	Refusal string         `json:"refusal,omitempty"`
	Outcome ledger.Outcome `json:"outcome,omitzero"`
	NodeState
	Known   bool                      `json:"known,omitempty"`
	Queues  map[string][]ledger.Claim `json:"queues,omitempty"`
	Writers []string                  `json:"writers,omitempty"`
}

var errNotLeader = errors.New("that node does not lead")

func (q *Quorum) serve(ctx context.Context, req request) (res reply, err error) {
	v := q.node.Load()
	if v == nil {
		return res, errNotLeader
	}
	r := v.leading.Load()
	switch {
	case r == nil:
		err = errNotLeader
	case req.Claim != nil:
		res.Refusal = r.problems.Load().otherCluster
		if res.Refusal == "" {
			res.Outcome, err = r.claim(ctx, *req.Claim)
		}
	case req.Command != nil:
		_, err = r.apply(ctx, *req.Command)
	case req.Report != nil:
		return r.report(ctx, *req.Report)
	case req.Forget != "":
		return q.forget(ctx, r, req.Forget)
	default:
		return r.list(ctx, req.Inspect)
	}
	return res, err
}

func (r *leaderTerm) report(ctx context.Context, from report) (res reply, err error) {
	var settles bool
	r.node.fsm.read(func(l *ledger.Ledger) { settles = l.CanCompact(from.Acknowledged) })
	if settles {
		_, err = r.apply(ctx, ledger.Command{CompactPositions: from.Acknowledged})
	}
	r.node.fsm.read(func(l *ledger.Ledger) {
		res.NodeState = NodeState{Txns: l.Txns(from.Node), Awaited: l.Awaits(from.Node), Latest: ledger.Positions{}}
		for database := range from.Acknowledged {
			res.Latest[database] = l.LatestPosition(database)
		}
	})
	return res, err
}

// list reads one key, or all of them.
func (r *leaderTerm) list(ctx context.Context, only *string) (reply, error) {
	// A committed entry shows that no other leader has a newer state.
	if _, err := r.apply(ctx, ledger.Command{}); err != nil {
		return reply{}, err
	}
	res := reply{Queues: map[string][]ledger.Claim{}}
	r.node.fsm.read(func(l *ledger.Ledger) {
		if only != nil {
			res.Queues[*only], res.Writers = l.Queue(*only), l.Writers(*only)
			return
		}
		for key, queue := range l.Queues() {
			res.Queues[key] = slices.Clone(queue)
		}
	})
	return res, nil
}

func (q *Quorum) forget(ctx context.Context, r *leaderTerm, name string) (reply, error) {
	if len(q.Silent(ctx, []string{name})) == 0 {
		return reply{Refusal: fmt.Sprintf("node %s is running, and its transactions may hold locks; stop it for good first", name)}, nil
	}
	var res reply
	r.node.fsm.read(func(l *ledger.Ledger) { res.Known = len(l.Txns(name)) > 0 || l.Awaits(name) })
	if _, err := r.apply(ctx, ledger.Command{Forget: name}); err != nil {
		return reply{}, err
	}
	for _, s := range servers(r.node.raft) {
		if nameOf(s.ID) == name {
			res.Known = true
			if err := (configChange{removeServer, s.ID}).apply(r.node.raft); err != nil {
				return reply{}, err
			}
		}
	}
	return res, nil
}
