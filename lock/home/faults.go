package home

import (
	"slices"
	"sync"
	"time"
)

// faultGrace keeps a change that is under way from showing as a problem.
const faultGrace = 3 * time.Second

// job names a part of a Keeper's work.
type job int

const (
	following job = iota
	leasing
	arriving
	jobCount
)

// faults has the latest failure of each job, for as long as that keeps failing.
type faults struct {
	mu     sync.Mutex
	latest [jobCount]fault
}

type fault struct {
	text  string
	since time.Time
}

// note takes the outcome of a job's attempt.
func (f *faults) note(j job, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err == nil:
		f.latest[j] = fault{}
	case f.latest[j].text == "":
		f.latest[j] = fault{text: err.Error(), since: time.Now()}
	default:
		f.latest[j].text = err.Error()
	}
}

func (f *faults) lasting(now time.Time) (texts []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fault := range f.latest {
		if fault.text != "" && now.Sub(fault.since) > faultGrace {
			texts = append(texts, fault.text)
		}
	}
	return slices.Compact(texts)
}
