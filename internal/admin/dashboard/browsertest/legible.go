package browsertest

import _ "embed"

//go:embed legible.js
var legibleScript string

// CheckLegible fails the test for each text on the page that is too faint, is cut off, or is only in a tooltip.
func (p *Page) CheckLegible() {
	p.t.Helper()
	for _, fault := range Eval[[]string](p, legibleScript) {
		p.t.Error(fault)
	}
}
