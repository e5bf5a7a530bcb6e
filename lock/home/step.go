package home

import "satchel/lock/ledger"

// stored is what a node's own ledger says of itself. It is zero if there is none.
type stored struct {
	assignment, createdAt int64
	token                 int64
	isClosed              bool
}

// facts is what a home's node decides from.
type facts struct {
	database, node string
	homes          ledger.Homes
	stored         stored
	// isSuperseded is set if the database has a record of a later assignment than the stored one.
	isSuperseded bool
}

// step is what brings a database's keys in line with the voters' ledger.
type step string

const (
	none step = "none"
	// assign asks for the keys, adopt stores the voters' offer, and accept tells them so.
	assign step = "taking up its keys"
	adopt  step = "storing its keys' holders"
	accept step = "confirming its keys"
	// giveBack returns the keys with their holders, and revoke without, as those are not known here.
	giveBack step = "giving its keys back"
	revoke   step = "recovering its keys"
	// discard removes a ledger that serves no assignment.
	discard step = "removing its former keys"
)

func (f facts) assignment() ledger.Assignment { return f.homes.Assignments[f.database] }

// isOwner reports whether the stored ledger is the one that the voters know.
func (f facts) isOwner() bool {
	a := f.assignment()
	return a.ID != 0 && a.ID == f.stored.assignment && a.Ledger == f.stored.createdAt && !f.isSuperseded
}

// isLeaving reports whether the keys are to go back to the voters. Any change to them takes that way.
func (f facts) isLeaving() bool {
	a := f.assignment()
	return f.stored.isClosed || len(a.Broken) > 0 || !a.Keys.Equal(f.homes.Agreed.KeysOf(f.database))
}

func (f facts) next() step {
	a := f.assignment()
	wanted := f.homes.Agreed.KeysOf(f.database)
	switch {
	case f.homes.Version.ClusterID == 0:
		return none // the voters have not been heard
	case a.ID == 0 && f.stored.createdAt != 0:
		return discard
	case a.ID == 0 && len(wanted) > 0 && f.homes.Obstacle(wanted) == "":
		return assign
	case a.ID == 0:
		return none
	case a.Ledger == 0 && a.ID != f.stored.assignment:
		return adopt
	case a.Ledger == 0:
		return accept
	case !f.isOwner():
		return revoke
	case f.isLeaving():
		return giveBack
	case a.Token < f.stored.token || a.Node != f.node:
		return accept
	}
	return none
}
