package projection

import (
	"cmp"
	"slices"
)

// Shows is the SQL for whether the projection has a row of its table, whose columns must be in scope.
func (p *Plan) Shows() string { return "(" + cmp.Or(p.Filter, "true") + ")" }

// Value is the SQL for a column of the projection, in the same scope. An expression is
// evaluated only for a row that the projection has, as it may fail on others.
func (p *Plan) Value(name string) (sql string, exists bool) {
	outputs := p.OutputsOf(p.Table)
	i := slices.IndexFunc(outputs, func(o Output) bool { return o.Name == name })
	switch {
	case i < 0:
		return "", false
	case outputs[i].Source != "" || p.Filter == "":
		return p.valueOf(outputs[i]), true
	default:
		return "CASE WHEN " + p.Shows() + " THEN " + p.valueOf(outputs[i]) + " END", true
	}
}
