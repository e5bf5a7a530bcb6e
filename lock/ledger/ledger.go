package ledger

import (
	"maps"
	"slices"
	"time"
)

// Claim is a transaction's place in a key's queue.
type Claim struct {
	Txn     Txn       `json:"txn"`
	Attempt uint64    `json:"attempt"`
	Since   time.Time `json:"since"`
	// Token is 0 while the claim waits.
	Token int64 `json:"token,omitempty"`
	// Irrevocable is set when a second attempt finds the key already held. The first may
	// have been answered, so from then on no withdrawal frees the key.
	Irrevocable bool `json:"kept,omitempty"`
	// Issued is the token in a home's ledger, where Token only numbers the turn. See Issue.
	Issued int64 `json:"issued,omitempty"`
}

// Ledger is the whole state. It is not safe for concurrent use.
type Ledger struct {
	// createdAt is when the ledger began, in Unix microseconds. A token is this plus
	// a Raft index, so tokens keep growing even if a cluster is bootstrapped again.
	createdAt int64
	// tokenOffset lifts the tokens above those that homes have given.
	tokenOffset int64
	awaited     []string
	// queues has each held key's claims in order of arrival; the first holds it.
	queues  map[string][]Claim
	origins map[string]*origin
	// txns is an index of queues.
	txns map[Txn]*txnClaims

	// homes and offers are the voters' alone. An offer is kept until its assignment is accepted.
	homes  Homes
	offers map[int64]*Transfer
	home   homeState

	// entry and woken belong to the Apply in progress.
	entry EntryInfo
	woken []Txn
}

// txnClaims is what one transaction holds and waits for. A transaction runs one statement
// at a time, so it waits for at most one key.
type txnClaims struct {
	held    map[string]struct{}
	waiting bool
	wanted  string
}

// New returns an empty ledger.
func New() *Ledger {
	return &Ledger{queues: map[string][]Claim{}, origins: map[string]*origin{}, txns: map[Txn]*txnClaims{}, offers: map[int64]*Transfer{}}
}

// Apply runs one command. It returns the verdict if that was an Acquire, and the
// transactions whose wait it ended; the slice is valid until the next call.
func (l *Ledger) Apply(entry EntryInfo, c Command) (verdict Outcome, woken []Txn) {
	l.entry = entry
	l.woken = l.woken[:0]
	switch {
	case c.BeginTerm != nil && l.createdAt == 0:
		l.createdAt = max(entry.Time.UnixMicro(), 1)
		l.awaited = slices.Clone(c.BeginTerm.Awaited)
	case c.ConfirmDrained != nil:
		l.confirmDrained(*c.ConfirmDrained)
	case c.Acquire != nil:
		verdict = l.acquire(*c.Acquire)
	case c.Withdraw != nil:
		l.withdraw(*c.Withdraw)
	case c.Release != nil:
		l.release(*c.Release)
	case c.CompactPositions != nil:
		l.compactPositions(c.CompactPositions)
	case c.Break != nil:
		l.breakKey(*c.Break)
	case c.Forget != "":
		l.forget(c.Forget)
	case c.RaiseTokens != 0:
		l.raiseTokens(c.RaiseTokens)
	case c.Homes != nil:
		l.applyToHomes(*c.Homes)
	case c.Adopt != nil:
		l.adopt(*c.Adopt)
	case c.Issue != nil:
		l.issue(*c.Issue)
	case c.Close:
		l.closeHome()
	}
	return verdict, l.woken
}

func (l *Ledger) acquire(a Acquire) Outcome {
	if len(l.awaited) > 0 {
		return Outcome{Verdict: Recovering, Awaited: slices.Clone(l.awaited)}
	}
	if !l.grants(a.Key) {
		return Outcome{Verdict: Elsewhere}
	}
	if r, found := l.homes.RecoveryOf(a.Key); found {
		return Outcome{Verdict: Recovering, Home: r.Home, Awaited: slices.Sorted(maps.Keys(r.Awaited))}
	}
	// The transaction waits for one key at most, so of two attempts on different keys the later stays.
	if claims := l.txns[a.Txn]; claims != nil && claims.waiting && claims.wanted != a.Key {
		if l.find(claims.wanted, a.Txn).Attempt > a.Attempt {
			return Outcome{Verdict: Dropped}
		}
		l.remove(claims.wanted, a.Txn)
	}
	// A repeated or later attempt takes over the claim that is there, but a Try never stays queued.
	if own := l.find(a.Key, a.Txn); own != nil {
		if a.Attempt > own.Attempt {
			own.Attempt = a.Attempt
			own.Irrevocable = l.IsGranted(*own)
		}
		alreadyHolds := own.Token != 0
		isStale := a.Attempt < own.Attempt
		if alreadyHolds || isStale || !a.Try {
			return l.Lookup(a.Ticket)
		}
		l.remove(a.Key, a.Txn)
	}
	queue := l.queues[a.Key]
	claims := l.txns[a.Txn]
	switch {
	case claims != nil && len(claims.held) >= MaxKeysPerTxn:
		return Outcome{Verdict: TooMany}
	case len(queue) > 0 && a.Try:
		return Outcome{Verdict: Busy, Holder: queue[0].Txn}
	case len(queue) > 0 && l.dependsOn(queue[0].Txn, a.Txn):
		return Outcome{Verdict: Deadlock, Holder: queue[0].Txn}
	}
	claim := Claim{Txn: a.Txn, Attempt: a.Attempt, Since: l.entry.Time}
	if l.isHome() && a.Waited > 0 {
		claim.Since = claim.Since.Add(-a.Waited)
		l.enqueueByArrival(a.Key, claim)
	} else {
		l.queues[a.Key] = append(queue, claim)
	}
	if l.queues[a.Key][0].Txn == a.Txn {
		l.grant(a.Key)
	} else {
		l.index(a.Key, a.Txn, false)
	}
	return l.Lookup(a.Ticket)
}

// dependsOn reports whether from waits for to, through any chain of holders.
// Those ahead in a queue need no check: they wait for the same holder. The walk
// ends because a claim that would close a cycle is refused.
func (l *Ledger) dependsOn(from, to Txn) bool {
	for from != to {
		claims := l.txns[from]
		if !claims.waiting {
			return false
		}
		from = l.queues[claims.wanted][0].Txn
	}
	return true
}

func (l *Ledger) withdraw(w Withdraw) {
	if w.Term != 0 && w.Term != l.entry.Term {
		return
	}
	if own := l.find(w.Key, w.Txn); own != nil && own.Attempt == w.Attempt && !own.Irrevocable {
		l.remove(w.Key, w.Txn)
	}
}

func (l *Ledger) release(r Release) {
	claims := l.txns[r.Txn]
	if claims == nil {
		return
	}
	if claims.waiting {
		l.remove(claims.wanted, r.Txn)
	}
	if !r.At.IsZero() && len(claims.held) > 0 {
		l.origin(r.Txn.Database, r.Txn.Node).record(maps.Keys(claims.held), r.At)
	}
	for key := range claims.held {
		l.remove(key, r.Txn)
	}
}

func (l *Ledger) breakKey(b Break) {
	for _, o := range l.origins {
		if slices.Contains(b.Silent, o.Node) {
			o.dropKey(b.Key)
		}
	}
	if queue := l.queues[b.Key]; len(queue) > 0 && l.tokenOf(queue[0]) == b.Token {
		l.removeClaimsOf(b.Key, b.Silent)
	}
}

func (l *Ledger) confirmDrained(v ConfirmDrained) {
	l.awaited = slices.DeleteFunc(l.awaited, func(name string) bool { return name == v.Node })
	for database, at := range v.Written {
		o := l.origin(database, v.Node)
		o.Floor = later(o.Floor, at)
	}
}

func (l *Ledger) forget(node string) {
	l.withdrawOffers() // they may have its claims
	l.confirmDrained(ConfirmDrained{Node: node})
	maps.DeleteFunc(l.origins, func(_ string, o *origin) bool { return o.Node == node })
	for key := range l.queues {
		l.removeClaimsOf(key, []string{node})
	}
	l.forgetInHomes(node)
}

func (l *Ledger) removeClaimsOf(key string, nodes []string) {
	l.removeClaims(key, func(c Claim) bool { return slices.Contains(nodes, c.Txn.Node) })
}

// removeClaims drops some claims on a key, the holder's last, so that the key passes to none of them.
func (l *Ledger) removeClaims(key string, isDropped func(Claim) bool) {
	for _, c := range slices.Backward(slices.Clone(l.queues[key])) {
		if isDropped(c) {
			l.remove(key, c.Txn)
		}
	}
}

func (l *Ledger) find(key string, txn Txn) *Claim {
	queue := l.queues[key]
	for i := range queue {
		if queue[i].Txn == txn {
			return &queue[i]
		}
	}
	return nil
}

// remove drops a claim that exists, and passes the key on if it held it.
func (l *Ledger) remove(key string, txn Txn) {
	claims := l.txns[txn]
	_, held := claims.held[key]
	if held {
		delete(claims.held, key)
	} else {
		claims.waiting = false
		claims.wanted = ""
		l.woken = append(l.woken, txn)
	}
	if len(claims.held) == 0 && !claims.waiting {
		delete(l.txns, txn)
	}
	queue := slices.DeleteFunc(l.queues[key], func(c Claim) bool { return c.Txn == txn })
	if len(queue) == 0 {
		delete(l.queues, key)
		return
	}
	l.queues[key] = queue
	if held {
		l.grant(key)
		l.woken = append(l.woken, queue[0].Txn)
	}
}

func (l *Ledger) grant(key string) {
	first := &l.queues[key][0]
	first.Token = l.TokenAt(l.entry.Index)
	if !l.isHome() {
		first.Since = l.entry.Time
	}
	l.index(key, first.Txn, true)
}

func (l *Ledger) index(key string, txn Txn, holds bool) {
	claims := l.txns[txn]
	if claims == nil {
		claims = &txnClaims{held: map[string]struct{}{}}
		l.txns[txn] = claims
	}
	if !holds {
		claims.waiting = true
		claims.wanted = key
		return
	}
	claims.held[key] = struct{}{}
	if claims.wanted == key {
		claims.waiting = false
		claims.wanted = ""
	}
}
