package peer

// Traffic sorts requests by their weight. Each kind has connections of its own, so that none waits in
// a socket behind a heavier one.
type Traffic int

// The kinds of traffic. The send limit applies to all but Control.
const (
	Control Traffic = iota
	Streams
	Copies
)

// Rule says who may call a path.
type Rule struct {
	// Guests may call it too. Its handler must then give a guest only what CallerOf allows.
	Guests bool
	// Ungated paths are called and served without the gate. They are questions that change nothing.
	Ungated bool
	Traffic Traffic
}

// Paths has every path that a node serves. The zero Rule admits only members that have passed the gate.
var Paths = map[string]Rule{
	"/stream":       {Guests: true, Traffic: Streams},
	"/copy":         {Guests: true, Traffic: Copies},
	"/spool":        {Guests: true, Traffic: Copies},
	"/compare":      {Guests: true, Traffic: Copies},
	"/sums":         {Guests: true, Traffic: Copies},
	"/patch":        {Guests: true, Traffic: Copies},
	"/scan":         {Guests: true, Traffic: Copies},
	"/barrier":      {Guests: true},
	"/guest/report": {Guests: true},

	"/gossip/card":   {Ungated: true},
	"/gossip/living": {Ungated: true},
	"/site":          {Ungated: true},
	"/server":        {},
	"/forget":        {},

	"/move/history":   {},
	"/move/tell":      {},
	"/move/tables":    {},
	"/move/prepare":   {},
	"/move/hand-over": {},

	"/lock/1/request":  {},
	"/lock/1/batch":    {},
	"/lock/1/standing": {},
	"/lock/1/name":     {Ungated: true},
	"/lock/1/check":    {},
	"/lock/1/home":     {},
	"/lock/1/waiting":  {},

	"/delete/locate":            {},
	"/delete/declare":           {},
	"/delete/source":            {},
	"/delete/find":              {},
	"/delete/change":            {},
	"/delete/save":              {},
	"/delete/locate/projected":  {},
	"/delete/declare/projected": {},
	"/delete/source/projected":  {},
	"/delete/find/projected":    {},
	"/delete/change/projected":  {},
	"/delete/save/projected":    {},
}
