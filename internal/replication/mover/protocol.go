package mover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"satchel/internal/model/move"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/differences"
)

const (
	historyPath  = "/move/history"
	tellPath     = "/move/tell"
	tablesPath   = "/move/tables"
	preparePath  = "/move/prepare"
	handOverPath = "/move/hand-over"
)

// request is a question to one database about some tables.
type request struct {
	Database string `json:"database"`
	// Successor is the database that asks for them.
	Successor string `json:"successor,omitempty"`
	// Versions has their names, each with the version of its description at the successor.
	Versions map[string]uint64 `json:"versions"`
	// Inventory is the successor's, for the primary to say what only that has.
	Inventory differences.Inventory `json:"inventory,omitzero"`
	// WithBehind asks for answer.Behind.
	WithBehind bool `json:"with_behind,omitempty"`
}

// answer has what its path asks for, or a refusal.
type answer struct {
	Tables map[string]move.Table `json:"tables,omitempty"`
	// Unshared has those of the tables that have no role there, and so take writes.
	Unshared map[string]move.Table `json:"unshared,omitempty"`
	// Behind lists the replicas that may not have come to the terms which are open there.
	Behind    []string              `json:"behind,omitempty"`
	Inventory differences.Inventory `json:"inventory,omitzero"`
	// Notes has what the successor should know besides.
	Notes   []string `json:"notes,omitempty"`
	Refusal *refusal `json:"refusal,omitempty"`
}

// refusal says why a database does not go on with a move. It has changed nothing.
type refusal struct {
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
	// Passes is set if it is worth trying again until the command's time is up.
	Passes bool `json:"passes,omitempty"`
}

func (r *refusal) Error() string { return (&status.Fault{Cause: r.Cause, Remedy: r.Remedy}).Error() }

// Serve starts answering on the port. All databases must have been added.
func (s *Service) Serve(port *peer.Port, cluster Cluster) {
	s.port = port
	s.cluster = cluster
	peer.Serve(port, historyPath, func(context.Context, struct{}) (move.History, error) { return s.History(), nil })
	peer.Serve(port, tellPath, s.hear)
	s.serve(tablesPath, (*Database).report)
	s.serve(preparePath, (*Database).prepareHandOver)
	s.serve(handOverPath, (*Database).handOver)
}

// hear answers once the databases that are up have acted on the moves, or have had the time to.
func (s *Service) hear(ctx context.Context, told move.History) (struct{}, error) {
	s.Learn(told)
	ctx, cancel := context.WithTimeout(ctx, askTimeout-time.Second)
	defer cancel()
	for _, d := range s.databases {
		if d.o.Fault() == nil {
			_, _ = d.Current(ctx)
		}
	}
	return struct{}{}, nil
}

func (s *Service) serve(path string, handle func(*Database, context.Context, request) (answer, error)) {
	peer.Serve(s.port, path, func(ctx context.Context, r request) (answer, error) {
		d := s.databases[r.Database]
		if d == nil {
			return answer{}, fmt.Errorf("the node has no database %q", r.Database)
		}
		if err := d.o.Fault(); err != nil {
			return answer{}, err
		}
		a, err := handle(d, ctx, r)
		if refused, ok := errors.AsType[*refusal](err); ok {
			return answer{Refusal: refused}, nil
		}
		if err != nil {
			return answer{}, errors.New(pg.Explain(err))
		}
		return a, nil
	})
}

// ask calls the node beside a database. Any error but a refusal leaves open what that has done.
func (s *Service) ask(ctx context.Context, path string, r request) (answer, error) {
	host, err := s.cluster.Host(r.Database)
	if err != nil {
		return answer{}, err
	}
	a, err := peer.Call[request, answer](ctx, s.port, host, path, r)
	if err == nil && a.Refusal != nil {
		return a, a.Refusal
	}
	return a, err
}

// askBriefly is ask for a question that takes no time to answer.
func (s *Service) askBriefly(ctx context.Context, r request) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return s.ask(ctx, tablesPath, r)
}

func versionsOf(tables []move.Table) map[string]uint64 {
	versions := map[string]uint64{}
	for _, t := range tables {
		versions[t.Name()] = t.Version
	}
	return versions
}

func namesOf(tables []move.Table) (names []string) {
	for _, t := range tables {
		names = append(names, t.Name())
	}
	return names
}

func oidsOf(tables []move.Table) (oids []uint32) {
	for _, t := range tables {
		oids = append(oids, t.OID)
	}
	return oids
}
