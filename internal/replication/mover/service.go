// Package mover changes the primaries of tables. It keeps a node's history of moves and shares it with
// the others, has each database act on that history, and carries out `satchel promote`. Package move has the rules.
package mover

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
)

// askTimeout bounds a question to a peer that may not be there.
const askTimeout = 5 * time.Second

// Member is a node of the cluster.
type Member struct {
	Name      string
	Peer      peer.Run
	Alive     bool
	Databases []string
	// History is the Digest of its own. It is empty for a release that knows of no moves.
	History string
}

// Cluster is what a Service needs of the node's membership. A guest has no members.
type Cluster interface {
	Members() []Member
	Host(database string) (peer.Run, error)
	// Changed returns a channel that is closed when Members may answer otherwise.
	Changed() <-chan struct{}
	// Announce tells the others of a new Digest.
	Announce()
}

// Options are what a Service needs.
type Options struct {
	// Path is the file of the history.
	Path string
	// File returns the map that the node has accepted last.
	File func() placement.Map
	Log  *slog.Logger
}

// Service is the moves of one node.
type Service struct {
	o         Options
	port      *peer.Port
	cluster   Cluster
	databases map[string]*Database

	// updating is held while the history is replaced, and saving while it is written.
	updating, saving sync.Mutex
	known            atomic.Pointer[known]
	// updated is signalled when the history has grown.
	updated chan struct{}
}

type known struct {
	history move.History
	digest  string
}

func newKnown(h move.History) *known {
	text, _ := json.Marshal(h) // names and numbers always encode
	return &known{history: h, digest: fmt.Sprintf("%.12x", sha256.Sum256(text))}
}

// Open reads the history. One that is missing or damaged is made again from the databases and the peers.
func Open(o Options) (*Service, error) {
	var history move.History
	err := disk.ReadJSON(o.Path, &history)
	if status.AsFault(err) != nil {
		return nil, err
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		o.Log.Warn("cannot read the history of moves, which is fetched again from the peers", "error", err)
		history = move.History{}
	}
	s := &Service{o: o, databases: map[string]*Database{}, updated: make(chan struct{}, 1)}
	s.known.Store(newKnown(history))
	return s, nil
}

// History returns the moves that the node knows of.
func (s *Service) History() move.History { return s.known.Load().history }

// Digest is the same at two nodes that know the same moves.
func (s *Service) Digest() string { return s.known.Load().digest }

// Learn merges another history into the node's.
func (s *Service) Learn(other move.History) {
	s.update(func(h move.History) move.History { return h.Merge(other) })
}

func (s *Service) update(change func(move.History) move.History) {
	s.updating.Lock()
	defer s.updating.Unlock()
	before := s.known.Load()
	next := newKnown(change(before.history))
	if next.digest == before.digest {
		return
	}
	s.known.Store(next)
	wake.Nudge(s.updated)
	for _, d := range s.databases {
		d.TablesChanged()
	}
}

func (s *Service) save() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if err := disk.WriteJSON(s.o.Path, s.History()); err != nil {
		return fmt.Errorf("cannot store the history of moves; free space on the disk of data_dir: %w", err)
	}
	return disk.SyncFolder(s.o.Path)
}

// Run stores the history, and fetches those of the members that know otherwise, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	for _, d := range s.databases {
		workers.Go(func() { d.tidy(ctx) })
	}
	workers.Go(func() { s.followMembers(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.updated:
		}
		err := s.save()
		s.cluster.Announce()
		if err != nil {
			s.o.Log.Warn("the history of moves is not stored yet", "error", err)
			wake.After(ctx, askTimeout)
			wake.Nudge(s.updated)
		}
	}
}

func (s *Service) followMembers(ctx context.Context) {
	// fetched has the digest that each member had when it was last asked.
	var fetched sync.Map
	var asking sync.WaitGroup
	defer asking.Wait()
	failed := make(chan struct{}, 1)
	for {
		changed := s.cluster.Changed()
		for _, m := range s.cluster.Members() {
			if !m.Alive || m.History == "" || m.History == s.Digest() {
				continue
			}
			if last, _ := fetched.Swap(m.Name, m.History); last == m.History {
				continue
			}
			asking.Go(func() {
				if s.fetch(ctx, m.Peer) != nil && wake.After(ctx, time.Second) {
					fetched.Delete(m.Name)
					wake.Nudge(failed)
				}
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-failed:
		}
	}
}

// fetch has no time-out but the link's, as a history of many tables may have to cross a slow one.
func (s *Service) fetch(ctx context.Context, from peer.Run) error {
	theirs, err := peer.Call[struct{}, move.History](ctx, s.port, from, historyPath, struct{}{})
	if err == nil {
		s.Learn(theirs)
	}
	return err
}

// tell has the members that can be reached act on some moves. The others hear of them when they are back.
func (s *Service) tell(ctx context.Context, moves []move.Move) error {
	told := move.History{}.With(moves...)
	s.Learn(told)
	if err := s.save(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var telling sync.WaitGroup
	defer telling.Wait()
	for _, m := range s.cluster.Members() {
		if m.Alive {
			telling.Go(func() { _, _ = peer.Call[move.History, struct{}](ctx, s.port, m.Peer, tellPath, told) })
		}
	}
	return nil
}
