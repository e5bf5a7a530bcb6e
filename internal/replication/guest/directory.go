package guest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
)

// DirectoryOptions is what a Directory needs of its node.
type DirectoryOptions struct {
	Port *peer.Port
	// Join, Map and Streams return the guest's addresses of members, the rules for its databases, and how its streams are doing.
	Join    func() []string
	Map     func() placement.Map
	Streams func() []status.Stream
	// GuestOf returns the keys that it trusts.
	GuestOf func() []string
	// Interrupt ends the open streams from an origin, which then ask for its Host again.
	Interrupt func(origin string)
}

// Directory is a guest's view of the cluster: the members that it has a link with, and where its origins are.
type Directory struct {
	o       DirectoryOptions
	changed wake.Signal

	mu      sync.Mutex
	members map[peer.Run]*member
	// origins has the last that was heard of each, so that it can be dialled while the member who told is away.
	origins map[string]peer.Run
}

type member struct {
	stop context.CancelFunc
	// hosts has the origins that it says are beside it, and err why its last answer did not come.
	hosts []string
	err   error
	// disagreements are from its last answer.
	disagreements []string
}

// NewDirectory returns one that knows nobody until Run.
func NewDirectory(o DirectoryOptions) *Directory {
	return &Directory{o: o, members: map[peer.Run]*member{}, origins: map[string]peer.Run{}}
}

// Run keeps links with members, and reports to each, until ctx ends.
func (d *Directory) Run(ctx context.Context) {
	var reporters sync.WaitGroup
	defer reporters.Wait()
	for {
		linksChanged := d.o.Port.Changed()
		originsChanged := d.changed.Next()
		d.o.Port.SetPeers(d.addresses())
		d.followLinks(ctx, &reporters)
		select {
		case <-ctx.Done():
			return
		case <-linksChanged:
		case <-originsChanged:
		case <-wake.Beat(reportEvery):
		}
	}
}

// addresses lists what to dial. A guest without join dials nothing.
func (d *Directory) addresses() []string {
	addresses := slices.Clone(d.o.Join())
	if len(addresses) == 0 {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, host := range d.origins {
		if way, _ := d.o.Port.WayTo(host); way == peer.Direct {
			addresses = append(addresses, host.Address())
		}
	}
	return addresses
}

func (d *Directory) followLinks(ctx context.Context, reporters *sync.WaitGroup) {
	linked := d.o.Port.Linked()
	d.mu.Lock()
	defer d.mu.Unlock()
	for run, m := range d.members {
		if !slices.Contains(linked, run) {
			m.stop()
			delete(d.members, run)
		}
	}
	for _, run := range linked {
		if d.members[run] == nil {
			ctx, stop := context.WithCancel(ctx)
			m := &member{stop: stop}
			d.members[run] = m
			reporters.Go(func() { d.reportTo(ctx, run, m) })
		}
	}
}

func (d *Directory) reportTo(ctx context.Context, run peer.Run, m *member) {
	var told *placement.Map
	for ctx.Err() == nil {
		rules := append(placement.Map{}, d.o.Map()...)
		report := Report{Streams: shortened(d.o.Streams()), GuestOf: d.o.GuestOf()}
		if told == nil || !told.Equal(rules) {
			report.Tables = &rules
		}
		asking, cancel := context.WithTimeout(ctx, reportLasts)
		answer, err := peer.Call[Report, Answer](asking, d.o.Port, run, reportPath, report)
		cancel()
		told = &rules
		if err != nil || answer.NeedsTables {
			told = nil
		}
		d.note(run, m, answer, err)
		select {
		case <-ctx.Done():
		case <-wake.Beat(reportEvery):
		}
	}
}

func (d *Directory) note(run peer.Run, m *member, answer Answer, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	hostsBefore := m.hosts
	originsBefore := maps.Clone(d.origins)
	m.err = err
	m.hosts = nil
	m.disagreements = answer.Disagreements
	for _, origin := range slices.Sorted(maps.Keys(answer.Origins)) {
		host := answer.Origins[origin]
		if host == run {
			m.hosts = append(m.hosts, origin)
		}
		if host == run && len(d.linkedHosts(origin)) > 1 {
			d.o.Interrupt(origin)
		}
		if host == run || len(d.linkedHosts(origin)) == 0 {
			d.origins[origin] = host
		}
	}
	if !slices.Equal(hostsBefore, m.hosts) || !maps.Equal(originsBefore, d.origins) {
		d.changed.Fire()
	}
}

// linkedHosts returns the members that say themselves that they have an origin. The caller holds mu.
func (d *Directory) linkedHosts(origin string) (hosts []peer.Run) {
	for _, run := range slices.Sorted(maps.Keys(d.members)) {
		if slices.Contains(d.members[run].hosts, origin) {
			hosts = append(hosts, run)
		}
	}
	return hosts
}

// errTwoHosts is for a clone that cannot reach the members, and so is not fenced. A guest cannot tell it from the original.
func errTwoHosts(origin string, hosts []peer.Run) error {
	return fmt.Errorf("two nodes, %q at %s and %q at %s, say that they are beside %q, so one is a clone; stop the clone",
		hosts[0].Name(), hosts[0].Address(), hosts[1].Name(), hosts[1].Address(), origin)
}

// Changed returns a channel that is closed when Host may answer otherwise.
func (d *Directory) Changed() <-chan struct{} { return d.changed.Next() }

// Host returns the member beside an origin.
func (d *Directory) Host(origin string) (peer.Run, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	hosts := d.linkedHosts(origin)
	if len(hosts) > 1 {
		return "", errTwoHosts(origin, hosts)
	}
	if len(hosts) == 1 {
		return hosts[0], nil
	}
	last, isKnown := d.origins[origin]
	if m := d.members[last]; m != nil && m.err != nil {
		return last, nil // the request says for itself whether it fails too
	}
	causes := d.failures()
	switch {
	case isKnown && d.members[last] == nil:
		causes = append(causes, fmt.Errorf("there is no link with node %q; "+
			"its file must have a rule that feeds this guest, and one of the two must be able to dial the other", last.Name()))
		if !slices.Contains(d.o.Join(), last.Address()) {
			causes = append(causes, d.o.Port.LinkError(last.Address()))
		}
	case d.isAnswered():
		causes = append(causes, fmt.Errorf("no member that this guest reaches offers it %q; "+
			"the origin's node must be running, with the [[guests]] entry and a rule that feeds one of the entry's databases", origin))
	case len(causes) == 0:
		causes = append(causes, errors.New("no member has dialled this guest, or been dialled by it; "+
			"the origin's node needs a [[guests]] entry for it, and either that an address or this file a join"))
	}
	return "", oneLine(causes)
}

// isAnswered reports whether any member takes this guest's reports. The caller holds mu.
func (d *Directory) isAnswered() bool {
	for _, m := range d.members {
		if m.err == nil {
			return true
		}
	}
	return false
}

// oneLine is errors.Join for a line of status.
func oneLine(errs []error) error {
	var texts []string
	for _, err := range errs {
		if err != nil {
			texts = append(texts, err.Error())
		}
	}
	return errors.New(strings.Join(texts, ". Also, "))
}

// Disagreements say what this guest's file asks for, and its origins do not send.
func (d *Directory) Disagreements() (sentences []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range d.members {
		sentences = append(sentences, m.disagreements...)
	}
	slices.Sort(sentences)
	return slices.Compact(sentences)
}

// Problems say why no member takes this guest's reports, if none does, and which origins two of them claim.
func (d *Directory) Problems() (problems []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, origin := range slices.Sorted(maps.Keys(d.origins)) {
		if hosts := d.linkedHosts(origin); len(hosts) > 1 {
			problems = append(problems, errTwoHosts(origin, hosts).Error())
		}
	}
	if d.isAnswered() {
		return problems
	}
	for _, err := range d.failures() {
		problems = append(problems, err.Error())
	}
	return problems
}

// failures says which members refuse this guest or cannot be dialled. The caller holds mu.
func (d *Directory) failures() (errs []error) {
	for _, address := range d.o.Join() {
		if err := d.o.Port.LinkError(address); err != nil {
			errs = append(errs, fmt.Errorf("cannot join %s: %w", address, err))
		}
	}
	for _, run := range slices.Sorted(maps.Keys(d.members)) {
		if err := d.members[run].err; err != nil {
			errs = append(errs, fmt.Errorf("node %q: %w", run.Name(), err))
		}
	}
	if err := d.o.Port.KeyMismatch(); err != nil {
		errs = append(errs, err)
	}
	return errs
}

// Members lists those that feed this guest and have a link with it, each with those origins alone.
func (d *Directory) Members(now time.Time) (members []status.Member) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, run := range slices.Sorted(maps.Keys(d.members)) {
		if hosts := d.members[run].hosts; len(hosts) > 0 {
			way, _ := d.o.Port.WayTo(run)
			members = append(members, status.Member{
				Name: run.Name(), State: status.Alive, Address: run.Address(), LastSeen: now, Databases: hosts, Link: status.Link(way),
			})
		}
	}
	return members
}
