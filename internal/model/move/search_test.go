package move_test

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/move"
)

// event is one atomic step. Its text has %[1]s for the site that acts, and may have %[2]s for another.
type event struct {
	text        string
	site, other site
}

func (e event) String() string { return fmt.Sprintf(e.text+"%.0[1]s%.0[2]s", e.site, e.other) }

// search visits all states within some bounds, breadth first, so that the trace of a failure is a shortest one.
type search struct {
	values
	bounds counts
	// hasClock is unset if the clock stands still, so that only the rules make terms grow.
	hasClock bool

	states  []world
	numbers map[world]int32
	// parents and events say how each state was first reached, and sources from where it is reached by progress.
	parents []int32
	events  []event
	sources [][]int32
	resting []int32

	current     int32
	hasProgress bool
	failure     string

	views   memo[viewKey, *view]
	recalls memo[viewKey, *move.History]
	disks   memo[*move.History, []*move.History]
	// seen has the steps, the verdicts and the texts of the events that have come up.
	seenSteps    map[move.Step]bool
	seenVerdicts map[move.Verdict]bool
	seenEvents   map[string]bool
}

func explore(bounds counts, hasClock bool) *search {
	x := &search{bounds: bounds, hasClock: hasClock, numbers: map[world]int32{}}
	x.seenSteps = map[move.Step]bool{}
	x.seenVerdicts = map[move.Verdict]bool{}
	x.seenEvents = map[string]bool{}
	x.visit(event{}, x.firstWorld())
	for ; int(x.current) < len(x.states) && x.failure == ""; x.current++ {
		x.expand(x.states[x.current])
	}
	if x.failure == "" {
		x.requireWayToRest()
	}
	return x
}

func (x *search) expand(w world) {
	x.checkState(&w)
	x.hasProgress = false
	for _, s := range sites {
		x.moverEvents(&w, s)
		x.nodeEvents(&w, s)
		x.streamEvents(&w, s)
	}
	if !x.hasProgress {
		x.resting = append(x.resting, x.current)
		x.checkRest(&w)
	}
}

// visit follows an event that may happen, and returns the number of the state that it leads to.
func (x *search) visit(e event, next world) int32 {
	if number, found := x.numbers[next]; found {
		return number
	}
	number := int32(len(x.states))
	x.numbers[next] = number
	x.states = append(x.states, next)
	x.parents = append(x.parents, x.current)
	x.events = append(x.events, e)
	x.sources = append(x.sources, nil)
	x.seenEvents[e.text] = true
	return number
}

// progress follows an event that must happen once everything is delivered and the command is run again.
func (x *search) progress(e event, next world) {
	number := x.visit(e, next)
	x.sources[number] = append(x.sources[number], x.current)
	x.hasProgress = true
}

// fault follows an event that counts against the bound on faults.
func (x *search) fault(e event, next world) {
	if x.mayFail(&next) {
		next.used.faults++
		x.visit(e, next)
	}
}

func (x *search) mayFail(w *world) bool { return w.used.faults < x.bounds.faults }

// requireWayToRest fails if progress goes round in circles from some state.
func (x *search) requireWayToRest() {
	reaches := make([]bool, len(x.states))
	for work := x.resting; len(work) > 0; work = work[1:] {
		if !reaches[work[0]] {
			reaches[work[0]] = true
			work = append(work, x.sources[work[0]]...)
		}
	}
	if i := slices.Index(reaches, false); i >= 0 {
		x.current = int32(i)
		x.fail("the cluster never comes to rest")
	}
}

// fail ends the search at the current state.
func (x *search) fail(format string, args ...any) {
	if x.failure != "" {
		return
	}
	var trace []string
	for i := x.current; i > 0; i = x.parents[i] {
		trace = append(trace, "  "+x.events[i].String())
	}
	slices.Reverse(trace)
	x.failure = fmt.Sprintf("%s, after:\n%s\n%s", fmt.Sprintf(format, args...), strings.Join(trace, "\n"), &x.states[x.current])
}
