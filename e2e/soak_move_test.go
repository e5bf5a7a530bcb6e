package e2e

import (
	"errors"
	"time"

	"satchel/internal/platform/wake"
	"satchel/internal/testbed"
)

// moveAllowance is the time that must be left for a move to begin, so that finishing it does not prolong the soak.
const moveAllowance = 5 * time.Second

// successor picks the ledger's next primary for a round, or nil. The first round that can have a move has one.
//
// A site that is about to be restored takes no part but as a replica. A primary that goes back to before its
// hand-over takes writes until its node hears of that, and a successor that goes back needs `promote --lost`.
func (k *soak) successor(first fault, at *soakSite, left time.Duration) *soakSite {
	l := k.ledger
	isDue := l.random.IntN(*soakMoves) == 0 || k.faults["move"] == 0
	if !isDue || left < moveAllowance || first.restores() && at == l.primary {
		return nil
	}
	var candidates []*soakSite
	for _, s := range k.sites {
		if s != l.primary && (s != at || !first.restores()) {
			candidates = append(candidates, s)
		}
	}
	return candidates[l.random.IntN(len(candidates))]
}

// move starts `satchel promote` shortly before or after the round's faults, which may cut it short. It returns
// what finishes the move when they have ended. Until then the third site may have its old file.
func (k *soak) move(to *soakSite) (finish func()) {
	l := k.ledger
	from := l.primary
	l.primary = to
	k.note("move", "from "+from.Name+" to "+to.Name)
	from.Node.Map(k.rules()...)
	to.Node.Map(k.rules()...)

	lead := time.Duration(l.random.IntN(1000)-400) * time.Millisecond
	succeeded := make(chan bool, 1)
	go func() {
		wake.After(k.t.Context(), max(0, -lead))
		result, err := to.Node.Node.Run(k.t.Context(), "promote", "--timeout", "3s")
		succeeded <- err == nil && result.Code == 0
	}()
	wake.After(k.t.Context(), max(0, lead))
	return func() {
		k.cluster.Map(k.rules()...)
		if !<-succeeded {
			k.count("moves finished by a later command")
			k.promoteAgain(to)
		}
		k.awaitSlip(to)
		k.followRemedies(nil)
	}
}

func (k *soak) promoteAgain(s *soakSite) {
	testbed.Eventually(k.t, func() error {
		if result := s.Node.Run("promote", "--timeout", "20s"); result.Code != 0 {
			return errors.New(result.Output())
		}
		return nil
	})
}

// backUp is the site's, and also the ledger's if the site is its primary.
func (k *soak) backUp(s *soakSite, backup func()) (restore func(func())) {
	if s != k.ledger.primary {
		return s.backUp(backup)
	}
	var restoreSite func(func())
	restoreLedger := k.ledger.backUp(func() { restoreSite = s.backUp(backup) })
	return func(restore func()) {
		restoreLedger(func() { restoreSite(restore) })
	}
}
