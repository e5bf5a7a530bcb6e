// Package servers watches the servers that one database's URL names: which are up, which are standbys, and
// on which timelines they are. It remembers that across restarts.
package servers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/failover"
	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
)

const (
	// patience is how long a look waits for a server. One that is slower is still heard, at a later look.
	patience     = time.Second
	queryTimeout = 10 * time.Second
)

// Watcher is safe for concurrent use.
type Watcher struct {
	url, path string
	log       *slog.Logger
	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	probes    sync.WaitGroup

	mu    sync.Mutex
	hosts map[string]*host
	// known has what was last seen of each host, and saved what the file has.
	known, saved map[string]failover.Server
}

// host has a connection that is kept between looks. While answered is set, a probe has that to itself.
type host struct {
	conn     *pgx.Conn
	answered chan struct{}
	err      error
}

// Sight is what a look has found.
type Sight struct {
	// Hosts is in the URL's order. If that cannot be read, it has one without a name.
	Hosts []failover.Named
	// Failures has why each host that is not up did not answer.
	Failures map[string]error
}

// Open reads what was last seen from a file, if there is a sound one.
func Open(url, path string, log *slog.Logger) (*Watcher, error) {
	w := &Watcher{url: url, path: path, log: log, hosts: map[string]*host{}, saved: map[string]failover.Server{}}
	if fault := status.AsFault(disk.ReadJSON(path, &w.saved)); fault != nil {
		return nil, fault
	}
	w.known = maps.Clone(w.saved)
	w.ctx, w.cancel = context.WithCancel(context.Background())
	return w, nil
}

// Close must follow the last look.
func (w *Watcher) Close() {
	w.cancel()
	w.probes.Wait()
	w.Disconnect()
}

// Disconnect closes the idle connections. The next look opens them again.
func (w *Watcher) Disconnect() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, h := range w.hosts {
		if h.answered == nil && h.conn != nil {
			pg.Close(h.conn)
			h.conn = nil
		}
	}
}

// Look asks all servers at once.
func (w *Watcher) Look(ctx context.Context) Sight {
	names, err := pg.Hosts(w.url)
	if err != nil {
		return Sight{Hosts: []failover.Named{{}}, Failures: map[string]error{"": err}}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, answered := range w.startProbes(names) {
		select {
		case <-answered:
		case <-ctx.Done():
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	sight := Sight{Failures: map[string]error{}}
	for _, name := range names {
		server := w.known[name]
		server.IsUp = w.hosts[name].err == nil
		sight.Hosts = append(sight.Hosts, failover.Named{Name: name, Server: server})
		sight.Failures[name] = w.hosts[name].err
	}
	maps.DeleteFunc(w.known, func(name string, _ failover.Server) bool { return !slices.Contains(names, name) })
	w.save()
	return sight
}

// SetClone sets or clears a host's WasClone.
func (w *Watcher) SetClone(name string, isClone bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if server := w.known[name]; server.IsKnown() {
		server.WasClone = isClone && !server.WasStandby
		w.known[name] = server
		w.save()
	}
}

// ErrSlow is the failure of a server whose answer has yet to come.
var ErrSlow = errors.New("the server has not answered yet")

// startProbes asks the hosts that are not being asked already, and returns a channel for each host's answer.
func (w *Watcher) startProbes(names []string) (answers []chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		h := w.hosts[name]
		if h == nil {
			h = &host{}
			w.hosts[name] = h
		}
		if h.answered == nil {
			h.answered = make(chan struct{})
			if h.err == nil {
				h.err = ErrSlow
			}
			w.probes.Go(func() { w.probe(name, h) })
		}
		answers = append(answers, h.answered)
	}
	return answers
}

func (w *Watcher) probe(name string, h *host) {
	wasConnected := h.conn != nil
	now, err := w.ask(name, h)
	if err != nil && wasConnected {
		now, err = w.ask(name, h) // the server may have restarted since the last look
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.known[name] = w.known[name].SeenAs(now)
	}
	h.err = err
	close(h.answered)
	h.answered = nil
}

// serverQuery needs no special rights. A standby's timeline is the latest that it knows it is to follow.
const serverQuery = `
	SELECT (SELECT system_identifier FROM pg_control_system()), d.oid, standby,
	       CASE WHEN standby THEN greatest(
	           (SELECT timeline_id FROM pg_control_checkpoint()),
	           (SELECT min_recovery_end_timeline FROM pg_control_recovery()),
	           (SELECT received_tli FROM pg_stat_wal_receiver))
	       ELSE ` + pg.Timeline + ` END,
	       standby AND EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'),
	       standby AND EXISTS (
	           SELECT FROM pg_replication_slots s WHERE slot_name = ` + schema.SlotName + ` AND NOT active AND NOT to_jsonb(s) @> '{"synced": true}')
	FROM pg_database d, pg_is_in_recovery() AS standby WHERE datname = current_database()`

func (w *Watcher) ask(name string, h *host) (s failover.Server, err error) {
	if h.conn == nil {
		if h.conn, err = pg.ConnectHost(w.ctx, w.url, name, "server watch"); err != nil {
			return s, err
		}
	}
	ctx, cancel := context.WithTimeout(w.ctx, queryTimeout)
	defer cancel()
	var hasOldSlot bool
	// A pooler, which the checks of the database go on to refuse, may not keep prepared statements.
	err = h.conn.QueryRow(ctx, serverQuery, pgx.QueryExecModeExec).Scan(&s.System, &s.Database, &s.IsStandby, &s.Timeline, &s.IsStreaming, &hasOldSlot)
	if err != nil {
		pg.Close(h.conn)
		h.conn = nil
		return s, fmt.Errorf("asking whether the server is a standby: %w", err)
	}
	if hasOldSlot && s.IsStreaming {
		w.dropOldSlot(ctx, name, h.conn)
	}
	return s, nil
}

// dropOldSlot drops the slot that a standby has left from its time as the primary. That would keep all WAL,
// and stand in the way of a synchronised one.
func (w *Watcher) dropOldSlot(ctx context.Context, name string, conn *pgx.Conn) {
	if err := schema.DropSlot(ctx, conn); err != nil {
		w.log.Debug("cannot drop a standby's old replication slot", "server", name, "error", err)
		return
	}
	w.log.Info("dropped the replication slot that a standby had left from its time as the primary", "server", name)
}

// save makes up for a failure at the next look. The caller holds mu.
func (w *Watcher) save() {
	if !maps.Equal(w.known, w.saved) && disk.WriteJSON(w.path, w.known) == nil {
		w.saved = maps.Clone(w.known)
	}
}
