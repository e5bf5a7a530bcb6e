package guest

import (
	"fmt"
	"slices"
	"strconv"

	"satchel/internal/model/placement"
)

// comparison is how a guest's rules differ from a member's. It is made once, when the rules arrive, and the
// rules are not kept.
type comparison struct {
	// own and routes are what they were compared with.
	own    placement.Map
	routes []route
	// forGuest are the sentences that the guest may see, and forMembers all of them.
	forGuest, forMembers []string
}

// holdsFor is false if there is no comparison, or the member's file has changed since.
func (c *comparison) holdsFor(own placement.Map, routes []route) bool {
	return c != nil && slices.Equal(c.routes, routes) && c.own.Equal(own)
}

func compare(member, guest string, own, atGuest placement.Map, routes []route) *comparison {
	const remedy = "make their [[tables]] and [[projections]] agree, and reload"
	c := &comparison{own: own, routes: routes}
	for _, key := range routes {
		found := own.MismatchWith(atGuest, key.origin, key.replica)
		inVain := func(names []string) string {
			return fmt.Sprintf("the file at guest %s asks for %s from %s to %s, but the file at %s does not send that; %s",
				guest, quotedNames(names), key.origin, key.replica, member, remedy)
		}
		if len(found.Unoffered) > 0 {
			c.forGuest = append(c.forGuest, inVain(found.Unoffered))
		}
		if names := slices.Concat(found.Withheld, found.Unoffered); len(names) > 0 {
			c.forMembers = append(c.forMembers, inVain(names))
		}
		if len(found.Untaken) > 0 {
			c.forMembers = append(c.forMembers, fmt.Sprintf("the file at %s sends %s from %s to %s, but the file at guest %s does not ask for that; %s",
				member, placement.Brief(found.Untaken), key.origin, key.replica, guest, remedy))
		}
	}
	return c
}

// quotedNames keeps a guest's names from passing for a part of the sentence.
func quotedNames(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return placement.Brief(quoted)
}
