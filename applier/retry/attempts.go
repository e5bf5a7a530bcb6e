// Package retry decides what a stream does after a failure: how it narrows a batch down to the
// change that fails, how long it waits, and when it says so. It does no I/O, and reads no clock.
package retry

// Failure is the kind of an attempt's outcome.
type Failure int

const (
	// None is a commit, or an attempt that found nothing to do.
	None Failure = iota
	// SchemaChanged says that the replica's tables are no longer as they were inspected.
	SchemaChanged
	// Violation is a constraint that would be broken. Later changes may make it hold.
	Violation
	// MissingKey is a change that PostgreSQL refused for a foreign key.
	MissingKey
	// Collision is a unique value that was taken, in a table whose changes were rearranged.
	Collision
	// Refused is any other change that a table refused.
	Refused
	// LockTimeout is a lock that the application did not give up in time.
	LockTimeout
	// Conflict is any other clash with concurrent work, such as a deadlock.
	Conflict
	// EarlyMove is a new primary's change that has come before the last ones of the old.
	EarlyMove
	// Other is a failure that is not one change's, and that the same session can try again.
	Other
	// EndsSession is one that the session cannot get past: a lost connection, or the need for a copy.
	EndsSession
)

// MayComeFromSchema reports whether tables that are no longer as they were inspected could cause the failure.
func (f Failure) MayComeFromSchema() bool { return f == Refused || f == Other }

// Outcome is what came of one attempt.
type Outcome struct {
	Failure Failure
	// Transactions is how many of the origin's it took on. A copy or a search counts as one.
	Transactions int
}

// Action is what to do after an attempt.
type Action int

const (
	// Stop returns the outcome to the caller. If it is a failure, Backoff says when to try again.
	Stop Action = iota
	// Retry tries again at once, as the new State says.
	Retry
	// Reinspect tries again at once, after inspecting the tables anew.
	Reinspect
	// KeepRowOrder tries again at once, without rearranging the changes of the table that refused.
	KeepRowOrder
)

const (
	// maxReinspections bounds the attempts in a row that a changing schema can cause.
	maxReinspections = 3
	// A limit that has grown to largestLimit is lifted.
	largestLimit = 1 << 12
)

// State says how to make the next attempt. The zero State is full speed.
type State struct {
	// Limit bounds the transactions of a batch; 0 is no bound.
	Limit int
	// OneByOne gives each change a statement of its own.
	OneByOne bool
	// ConstraintBlocked is set while the next transaction would break a constraint by itself.
	// The next attempt then searches for a longer batch that keeps it.
	ConstraintBlocked bool

	reinspections int
}

// Next returns the state after an attempt, and what to do. With maySearch, a constraint that
// is newly in the way leads to a search at once.
func (s State) Next(o Outcome, maySearch bool) (State, Action) {
	action := s.decide(o, maySearch)
	if action == Stop {
		s.reinspections = 0
	}
	return s, action
}

func (s *State) decide(o Outcome, maySearch bool) Action {
	wasBlocked := s.ConstraintBlocked
	s.ConstraintBlocked = o.Failure == Violation && o.Transactions == 1
	switch {
	case o.Failure == None:
		s.widen()
		return Stop
	case o.Failure == SchemaChanged && s.reinspections < maxReinspections:
		s.reinspections++
		return Reinspect
	case o.Failure == Violation && o.Transactions > 1:
		return s.bisect(o.Transactions)
	case o.Failure == Violation && maySearch && !wasBlocked:
		return Retry
	case o.Failure == Collision:
		return KeepRowOrder
	case o.Failure == Refused || o.Failure == MissingKey:
		return s.bisect(o.Transactions)
	default:
		return Stop
	}
}

// bisect halves the batch, and then takes the one transaction apart. It stops when nothing is narrower.
func (s *State) bisect(transactions int) Action {
	if transactions > 1 && s.Limit != 1 {
		s.Limit = transactions / 2
		s.OneByOne = false
		return Retry
	}
	s.Limit = 1
	if s.OneByOne {
		return Stop
	}
	s.OneByOne = true
	return Retry
}

// widen doubles the batch, so that a stream gets past a failure's neighbours before it is back at full speed.
func (s *State) widen() {
	s.OneByOne = false
	if s.Limit >= largestLimit {
		s.Limit = 0
		return
	}
	s.Limit *= 2
}
