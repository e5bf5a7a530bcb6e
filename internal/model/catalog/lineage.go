package catalog

import (
	"slices"

	"satchel/internal/model/move"
)

// Lineage is what a table's description says of its earlier primaries. Both lists have one element for each past term.
type Lineage struct {
	Past       []move.Place `json:"past,omitempty"`
	Numberings []Numbering  `json:"numberings,omitempty"`
}

// Numbering says which column of a successor took the values of each of its old primary's. With it a
// replica that passes over a move by a copy can tell a renamed column from a new one.
type Numbering struct {
	// Primary is the old one. From is the table's OID there, and To that at the successor: a restore changes both OID and numbers.
	Primary string `json:"primary"`
	From    uint32 `json:"from"`
	To      uint32 `json:"to"`
	// Numbers has the successor's number for each of the old primary's, from 1 on. It is 0 for a column that was dropped.
	Numbers []int16 `json:"numbers"`
}

// Succeed returns the lineage with which a replica table becomes the primary. Local has its columns.
func (r *ReplicaTable) Succeed(end move.Place, local *Table) Lineage {
	numbering := Numbering{Primary: end.Primary, From: r.Table.OID, To: r.Local}
	for _, c := range r.Table.Columns {
		numbering.Numbers = append(numbering.Numbers, make([]int16, max(0, int(c.Num)-len(numbering.Numbers)))...)
		if here := r.Column(c, local); here != nil {
			numbering.Numbers[c.Num-1] = here.Num
		}
	}
	return Lineage{Past: move.Extend(r.Table.Past, end), Numberings: move.Extend(r.Table.Numberings, numbering)}
}

// NumbersFrom maps the columns of an earlier primary's description to this one's, which is origin's. A column that has
// been dropped since maps to a number that t lacks, and one that the successor never got is left out. It fails if that cannot be told.
func (t *Table) NumbersFrom(was *Table, primary, origin string) (numbers map[int16]int16, ok bool) {
	var hops []Numbering
	for i, n := range t.Numberings {
		if n.Primary == primary && n.From == was.OID {
			hops = t.Numberings[i:]
		}
	}
	if primary == origin && was.OID == t.OID {
		hops = nil
	} else if !isUnbroken(hops, t.OID) {
		return nil, false
	}
	numbers = map[int16]int16{}
	for _, c := range was.Columns {
		if len(hops) > 0 && hops[0].next(c.Num) == 0 {
			continue
		}
		numbers[c.Num] = c.Num
		for _, hop := range hops {
			numbers[c.Num] = hop.next(numbers[c.Num])
		}
	}
	return numbers, true
}

func isUnbroken(hops []Numbering, last uint32) bool {
	for _, hop := range slices.Backward(hops) {
		if hop.To != last {
			return false
		}
		last = hop.From
	}
	return len(hops) > 0
}

func (n Numbering) next(number int16) int16 {
	if number < 1 || int(number) > len(n.Numbers) {
		return 0
	}
	return n.Numbers[number-1]
}
