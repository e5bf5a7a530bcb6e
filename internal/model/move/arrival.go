package move

// Term is a table's term as its primary describes it.
type Term struct {
	Primary string
	Number  uint64
	Past    []Place
	// Continues is set if the description opens the term, so that a copy with the same rows can stream on from it.
	Continues bool
}

// Follows reports whether the table has moved in or after another term. A primary that stored no term as a replica has ended term 0.
func (t Term) Follows(other uint64) bool {
	return HasEnded(other, t.Past) || len(t.Past) == 1 && t.Past[0].Term == 0 && other < t.Number
}

// Copy is a replica table that has the name of one which a primary describes.
type Copy struct {
	// Origin, Place, Stopped and Live are as in Table.
	Origin        string
	Place         Place
	Stopped, Live bool
	// HasMoved is set if its own term has a past.
	HasMoved bool
}

// Meet says how a copy relates to a term. It gives no verdict if the table has not moved. Nor does it if that is early, as
// the copy is still in another stream, or waits for one.
func (c Copy) Meet(t Term) (_ Verdict, isEarly bool) {
	// A loss or a restore can leave a copy on a term that the winner's past lacks. A namesake has not moved at either end.
	isForked := c.Origin != t.Primary && t.Number > c.Place.Term && (c.Stopped || c.HasMoved || len(t.Past) > 0)
	hasMoved := t.Follows(c.Place.Term) || isForked
	if !c.Stopped {
		isUnfed := c.Place.Primary == "" && c.Origin == t.Primary
		return 0, hasMoved && !isUnfed
	}
	verdict := Judge(c.Place, t.Past)
	switch {
	case verdict == Same && t.Continues:
		return Same, false
	case verdict == Same:
		return Behind, false
	case c.Origin != t.Primary:
		return 0, hasMoved
	default:
		return verdict, false
	}
}

// MayFollow reports whether its present stream can still bring a copy towards a term that has come early.
func (c Copy) MayFollow(t Term) bool {
	return c.Origin != t.Primary && (c.Stopped || c.Live && !c.Place.WasLost(t.Past))
}
