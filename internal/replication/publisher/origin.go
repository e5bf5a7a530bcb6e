package publisher

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"satchel/capture"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/projector"
	"satchel/store"
)

// Options are what an Origin needs.
type Options struct {
	Name    string
	Queue   *store.Queue
	Capture *capture.Capture
	DB      pg.Querier
	// Projector is closed with the origin.
	Projector *projector.Projector
	// Map returns the map of the file that the node has accepted last. SetRules follows once the database has it.
	Map func() placement.Map
	// History returns the moves that the node knows of. It has a term before the commit that opens that.
	History func() move.History
	// RefusePromoted fails if a standby turns out to have been promoted.
	RefusePromoted func(context.Context) error
	// SpoolDir is this origin's own folder for copies on their way out.
	SpoolDir string
	// ScanDir is its own folder for scans, and Scratch one for files without a name.
	ScanDir, Scratch string
	// GrantsFile records what guests were given.
	GrantsFile string
	Log        *slog.Logger
}

// Origin is one database that replicas can ask for.
type Origin struct {
	Options
	service *Service
	jobs    sync.WaitGroup
	shared  *sharedWork
	grants  *grants
	// started is closed once the first attempt to capture has an outcome.
	started chan struct{}

	mu          sync.Mutex
	rules       placement.Map
	rulesCtx    context.Context // ends when the rules change
	cancelRules context.CancelFunc
	fault       error // why changes are not being captured
	pending     error // why some tables are not yet published
	faulted     wake.Signal
	copies      map[string]*copyJob // by replica
	// mistakes has the last that was logged of each replica's projections.
	mistakes map[string]string
	// replicaRules has the rules in each replica's last request.
	replicaRules map[string]placement.Map
	// allowances has one for each guest's database that has asked.
	allowances map[string]*allowance
}

var (
	errStarting    = errors.New("it is starting")
	errNotInStream = errors.New("the stream does not bring it")
	errReloaded    = errors.New("its map was reloaded, or its node is stopping")
)

// Add registers a database as an origin. Its requests are refused until SetRules and SetFault have been
// called.
func (s *Service) Add(options Options) *Origin {
	o := &Origin{
		Options:      options,
		service:      s,
		started:      make(chan struct{}),
		fault:        errStarting,
		copies:       map[string]*copyJob{},
		shared:       newSharedWork(),
		grants:       loadGrants(options.GrantsFile),
		allowances:   map[string]*allowance{},
		mistakes:     map[string]string{},
		replicaRules: map[string]placement.Map{},
	}
	o.rulesCtx, o.cancelRules = context.WithCancel(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.origins[o.Name] = o
	return o
}

// Close ends the origin's running requests and copies, and refuses new ones.
func (o *Origin) Close() {
	o.SetFault(errReloaded)
	o.mu.Lock()
	o.cancelRules()
	for _, job := range o.copies {
		job.cancel()
	}
	o.mu.Unlock()
	o.jobs.Wait()
	o.Projector.Close()
}

// SetRules makes m the map that decides what is sent.
func (o *Origin) SetRules(m placement.Map) {
	o.Queue.SetReplicas(m.Replicas(o.Name))
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.rules == nil || !m.Equal(o.rules) || o.rulesCtx.Err() != nil {
		o.cancelRules()
		o.rulesCtx, o.cancelRules = context.WithCancel(context.Background())
	}
	o.rules = append(placement.Map{}, m...) // equal rules may be on other lines
	o.stopIfEdited()
	replicas := m.Replicas(o.Name)
	for replica, job := range o.copies {
		if !slices.Contains(replicas, replica) || !job.holdsUnder(m, job.Route.Rules) {
			job.cancel()
		}
	}
	o.reconcileSpools(replicas)
	o.removeOtherScans(replicas)
	if err := o.grants.keepOnly(o.Name, m); err != nil {
		o.Log.Warn("cannot record what guests are given", "error", err)
	}
}

// Reloaded says that Map has changed. If a projection has, nothing more is sent until SetRules, which may be a while.
func (o *Origin) Reloaded() {
	o.Projector.Forget()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopIfEdited()
}

// stopIfEdited expects the mutex.
func (o *Origin) stopIfEdited() {
	if !o.Map().Equal(o.rules.FromFile()) && o.hasOtherProjections(o.Map()) {
		o.cancelRules()
	}
}

// hasOtherProjections reports whether a file's projections here are not those that are being sent. It expects the mutex.
func (o *Origin) hasOtherProjections(file placement.Map) bool {
	return !file.ProjectionsAt(o.Name).Equal(o.rules.ProjectionsAt(o.Name))
}

// SetFault says why changes are not being captured, or nil once they are.
// Meanwhile replicas can still drain the queue.
func (o *Origin) SetFault(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case <-o.started:
	default:
		close(o.started)
	}
	o.fault = err
	if err != nil {
		o.faulted.Fire()
	}
}

// SetPending says why some tables of the map are not published yet, or nil once all are.
func (o *Origin) SetPending(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pending = err
}

// health returns why changes are not being captured, or nil, and a channel that is closed at the next
// fault.
func (o *Origin) health() (changed <-chan struct{}, fault error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.faulted.Next(), o.fault
}
