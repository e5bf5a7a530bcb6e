package move

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"satchel/internal/model/placement"
)

// Waiting is a table whose primary is another than the file's.
type Waiting struct {
	Table    Table
	From, To string
}

// Pending is a table with the moves that it has not followed, oldest first.
type Pending struct {
	Table Table
	Moves []Move
}

// Arrangement is how a database's tables flow, given where they are written.
type Arrangement struct {
	// Map has the file's rules, and then one for each other primary that their tables have, had or are to have.
	Map     placement.Map
	Waiting []Waiting
	Pending []Pending
	// Unfinished has the tables that have left a stream before its hand-over.
	Unfinished []Table
	// Promotable has the guarded tables that the file has written here.
	Promotable []Table
	// Expected has the tables that may join each origin's stream through a move, by their OIDs here.
	Expected map[string][]uint32
	// Opened is from the history that all this takes account of.
	Opened map[string]uint64
}

// Arrange works out the map that is in force.
func Arrange(f Facts) Arrangement {
	a := arranger{Facts: f, added: map[addedKey]*placement.Rule{}, leaving: map[string]string{}, elsewhere: map[string]bool{}}
	a.result = Arrangement{Expected: map[string][]uint32{}, Opened: f.History.Opened}
	for _, t := range f.Tables {
		later := f.Later(t)
		step, _ := t.Next(f.Database, later)
		switch {
		case t.IsWritten():
			a.arrangePrimary(t, later)
		case step == Open:
			a.arrangeOpening(t, later)
		default:
			a.arrangeReplica(t, later)
		}
	}
	for _, handed := range f.HandedOver {
		a.add(handed.Table, f.rulesOf(handed.Table, handed.Successor), f.Database, handed.Replicas, true)
	}
	return a.finish()
}

// ArrangeUnseen is Arrange for a database that cannot be asked. Its queue goes on serving the replicas that it served.
func ArrangeUnseen(database string, file, last placement.Map) placement.Map {
	f := Facts{Database: database, File: file, Last: last}
	a := arranger{Facts: f, added: map[addedKey]*placement.Rule{}}
	var patterns []string
	for _, rule := range slices.Concat(file, last) {
		patterns = slices.Concat(patterns, rule.Match, rule.Only)
	}
	for _, pattern := range sortedSet(patterns) {
		t := placement.Named(pattern)
		if successor := f.Successor(t); successor != "" {
			a.add(t, f.rulesOf(t, successor), database, last.Role(database, t).Replicas, true)
		}
	}
	return a.finish().Map
}

type arranger struct {
	Facts
	result Arrangement
	added  map[addedKey]*placement.Rule
	// leaving has the successors of the tables that are still written here. Elsewhere has the tables
	// that the file has written here, and that are not.
	leaving   map[string]string
	elsewhere map[string]bool
}

// addedKey stands for one added rule. Rule is the index of the file's rule that it is made from.
type addedKey struct {
	rule     int
	primary  string
	idle     bool
	replicas string
	// exclude has what a kept wildcard leaves out, which must not take a table from another.
	exclude string
}

func (a *arranger) arrangePrimary(t Table, later []Move) {
	if len(later) > 0 {
		a.result.Pending = append(a.result.Pending, Pending{t, later})
	}
	successor := a.Successor(t.Table)
	if successor == "" {
		return
	}
	a.leaving[t.Name()] = successor
	a.expect(t, successor)
	a.add(t.Table, a.rulesOf(t.Table, successor), a.Database, a.Last.Role(a.Database, t.Table).Replicas, false)
	if len(later) == 0 {
		a.result.Waiting = append(a.result.Waiting, Waiting{t, a.Database, successor})
	}
}

// arrangeOpening is for a table that is about to be written here, whatever the file says by now.
func (a *arranger) arrangeOpening(t Table, later []Move) {
	a.result.Pending = append(a.result.Pending, Pending{t, later})
	rules := a.rulesOf(t.Table, t.Place.Successor)
	if isPrimaryIn(rules, a.Database) {
		a.notePromotable(t)
		return
	}
	a.add(t.Table, rules, a.Database, nil, false)
	for _, rule := range rules {
		a.expect(t, rule.Primary)
	}
}

func (a *arranger) arrangeReplica(t Table, later []Move) {
	rules, _ := a.File.Deciding(a.Database, t.Table)
	if len(rules) == 0 {
		return
	}
	origins := []string{t.Origin}
	for _, m := range later {
		origins = append(origins, m.To)
		a.expect(t, m.To)
	}
	for _, origin := range sortedSet(origins) {
		if origin != a.Database && !isPrimaryIn(rules, origin) {
			a.add(t.Table, rules, origin, nil, false)
		}
	}
	if t.Stopped {
		a.expect(t, t.Origin)
	}
	if t.Stopped && !t.Place.IsWhole() && t.Place.Primary != a.Database {
		a.result.Unfinished = append(a.result.Unfinished, t)
	}
	if len(later) > 0 {
		a.result.Pending = append(a.result.Pending, Pending{t, later})
	}
	if t.Origin != a.Database && isPrimaryIn(rules, t.Origin) {
		return
	}
	named := rules[0].Primary
	if isPrimaryIn(rules, a.Database) {
		named = a.Database
		a.notePromotable(t)
	}
	a.expect(t, named)
	if len(later) == 0 {
		a.result.Waiting = append(a.result.Waiting, Waiting{t, t.Origin, named})
	}
}

func (a *arranger) notePromotable(t Table) {
	a.result.Promotable = append(a.result.Promotable, t)
	a.elsewhere[t.Name()] = true
}

func (a *arranger) expect(t Table, origin string) {
	if origin != a.Database && !slices.Contains(a.result.Expected[origin], t.OID) {
		a.result.Expected[origin] = append(a.result.Expected[origin], t.OID)
	}
}

// add has a table flow from another primary among the databases of its rules or, unless that is nil, to some of them.
func (a *arranger) add(t placement.Table, rules placement.Map, primary string, only []string, idle bool) {
	for _, rule := range rules {
		if rule.Primary == primary {
			continue
		}
		pattern, exclude := a.patternFor(t, rule, primary, idle)
		replicas := slices.DeleteFunc(slices.Clone(a.replicasOf(rule, primary)), func(name string) bool { return only != nil && !slices.Contains(only, name) })
		replicas = sortedSet(replicas)
		key := addedKey{a.indexOf(rule), primary, idle, strings.Join(replicas, " "), strings.Join(exclude, "\x00")}
		added := a.added[key]
		if added == nil {
			added = &placement.Rule{Match: rule.Match, Exclude: exclude, Primary: primary, Replicas: replicas, Projection: rule.Projection, Idle: idle}
			a.added[key] = added
		}
		added.Only = append(added.Only, pattern)
	}
}

func (a *arranger) indexOf(rule placement.Rule) int {
	return slices.IndexFunc(a.File, func(r placement.Rule) bool {
		return r.Primary == rule.Primary && placement.Map{r}.Equal(placement.Map{rule})
	})
}

// replicasOf returns those that a rule has under another primary. The primary of a projection does not get it.
func (a *arranger) replicasOf(rule placement.Rule, primary string) []string {
	if rule.Projection != nil {
		return rule.Replicas
	}
	return slices.DeleteFunc(rule.Databases(), func(name string) bool { return name == primary })
}

// patternFor returns the pattern under which a table stays in a primary's stream, and what that leaves out. A wildcard that the
// primary had is kept, so that its new tables flow as before. Any other might match tables that the primary never shared.
func (a *arranger) patternFor(t placement.Table, rule placement.Rule, primary string, idle bool) (pattern string, exclude []string) {
	for _, last := range a.Last {
		if last.Primary != primary || last.Projection != nil || last.Idle && !idle {
			continue
		}
		for _, pattern := range last.Match {
			wasSent := last.Only == nil || slices.Contains(last.Only, pattern)
			wildcard := placement.Rule{Match: []string{pattern}, Exclude: last.Exclude}
			if placement.IsWildcard(pattern) && wasSent && slices.Contains(rule.Match, pattern) && wildcard.Covers(t) {
				return pattern, sortedSet(slices.Concat(rule.Exclude, last.Exclude))
			}
		}
	}
	return t.Path[0], sortedSet(slices.Clone(rule.Exclude))
}

func (a *arranger) finish() Arrangement {
	m := append(placement.Map{}, a.File...)
	for i, rule := range a.File {
		if rule.Projection == nil {
			continue
		}
		m[i].Idle = rule.Primary == a.Database && a.elsewhere[rule.Projection.From]
		if a.leaving[rule.Projection.From] == rule.Primary {
			a.keepProjection(rule)
		}
	}
	keys := slices.SortedFunc(maps.Keys(a.added), func(x, y addedKey) int {
		return cmp.Or(cmp.Compare(x.rule, y.rule), cmp.Compare(x.primary, y.primary), compareFlags(x.idle, y.idle),
			cmp.Compare(x.replicas, y.replicas), cmp.Compare(x.exclude, y.exclude))
	})
	for _, key := range keys {
		rule := *a.added[key]
		rule.Only = sortedSet(rule.Only)
		if len(rule.Replicas) > 0 || !rule.Idle {
			m = append(m, rule)
		}
	}
	a.result.Map = m
	return a.result
}

// keepProjection goes on making a projection here, for those that got it, while its table is written here.
func (a *arranger) keepProjection(rule placement.Rule) {
	for _, last := range a.Last.ProjectionsAt(a.Database) {
		if last.Target() == rule.Target() {
			a.add(placement.Named(rule.Target()), placement.Map{rule}, a.Database, last.Replicas, false)
		}
	}
}

func compareFlags(x, y bool) int {
	switch {
	case x == y:
		return 0
	case y:
		return -1
	default:
		return 1
	}
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
