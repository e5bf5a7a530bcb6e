package plan

import (
	"cmp"
	"slices"
)

// Redirect is the tables that one application must now write in another database.
type Redirect struct {
	Application string
	From, To    string
	Tables      []string
}

// Redirects lists the writes that the plan moves, by application and target.
func (p *Plan) Redirects() []Redirect {
	type route struct{ application, from, to string }
	moved := map[route][]string{}
	for _, place := range p.Places {
		for _, use := range p.Usage.Tables[place.Table].Uses {
			if use.Writes.N > 0 && use.Database != place.Primary {
				r := route{use.Application, use.Database, place.Primary}
				moved[r] = append(moved[r], place.Table)
			}
		}
	}
	var redirects []Redirect
	for r, tables := range moved {
		redirects = append(redirects, Redirect{r.application, r.from, r.to, tables})
	}
	slices.SortFunc(redirects, func(a, b Redirect) int {
		return cmp.Or(cmp.Compare(a.Application, b.Application), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To))
	})
	return redirects
}
