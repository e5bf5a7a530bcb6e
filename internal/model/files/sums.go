// Package files compares what nodes say of their files: the map, which is meant to be the same on all,
// and the secrets, which differ while they are being changed. It does no I/O.
package files

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/placement"
)

// Node is what one member has said of its files. One of an earlier release has said nothing.
type Node struct {
	Name    string
	IsAlive bool
	Map     Sums
	Keys    Keys
}

// label marks a node whose files may have been edited since it told of them.
func (n Node) label() string {
	if n.IsAlive {
		return n.Name
	}
	return n.Name + " (when last seen)"
}

// Sums has a checksum of each part of a node's map.
type Sums struct {
	Tables      string `json:"tables"`
	Projections string `json:"projections"`
	Guests      string `json:"guests"`
	Locks       string `json:"locks"`
	Voters      string `json:"voters"`
}

// Sum is the same for the same texts in any order.
func Sum(texts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", slices.Sorted(slices.Values(texts))))
	return hex.EncodeToString(sum[:8])
}

// SumRules returns the checksums of the [[tables]] and the [[projections]]. The order of rules, and of names in them, does not count.
func SumRules(m placement.Map) (tables, projections string) {
	var ofTables, ofProjections []string
	for _, rule := range m {
		text := fmt.Sprintf("%s %s %q %s", Sum(rule.Match...), Sum(rule.Exclude...), rule.Primary, Sum(rule.Replicas...))
		if p := rule.Projection; p != nil {
			ofProjections = append(ofProjections, text+p.Definition()+Sum(p.LocalColumns...))
		} else {
			ofTables = append(ofTables, text)
		}
	}
	return Sum(ofTables...), Sum(ofProjections...)
}

// String is a short name of the whole map, or empty if that is not known.
func (s Sums) String() string {
	if s == (Sums{}) {
		return ""
	}
	return Sum(s.Tables + s.Projections + s.Guests + s.Locks + s.Voters)[:6]
}

// differences names the parts in which two maps differ, if both are known.
func (s Sums) differences(other Sums) (parts []string) {
	if s == (Sums{}) || other == (Sums{}) {
		return nil
	}
	compare := func(part, a, b string) {
		if a != b {
			parts = append(parts, part)
		}
	}
	compare("[[tables]]", s.Tables, other.Tables)
	compare("[[projections]]", s.Projections, other.Projections)
	compare("[[guests]]", s.Guests, other.Guests)
	compare("[[locks]]", s.Locks, other.Locks)
	compare("voters", s.Voters, other.Voters)
	return parts
}

// HasOtherMap reports whether the node's map is known to differ from another's.
func (n Node) HasOtherMap(than Node) bool { return n.Map.differences(than.Map) != nil }

// MapNotes has a sentence for each map in the cluster that is not this node's own.
func MapNotes(self Node, nodes []Node) (notes []string) {
	told := map[Sums]bool{}
	for _, n := range nodes {
		if !n.HasOtherMap(self) || told[n.Map] {
			continue
		}
		told[n.Map] = true
		holders := labels(nodes, func(other Node) bool { return other.Map == n.Map })
		notes = append(notes, fmt.Sprintf("another map than %s's is in force at %s, with other %s; copy the right file to every node, and run `satchel reload` on each",
			self.Name, placement.Brief(holders), strings.Join(n.Map.differences(self.Map), " and ")))
	}
	return notes
}

func labels(nodes []Node, isListed func(Node) bool) (list []string) {
	for _, n := range nodes {
		if isListed(n) {
			list = append(list, n.label())
		}
	}
	return list
}
