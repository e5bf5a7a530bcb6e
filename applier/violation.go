package applier

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/change"
	"satchel/internal/status"
)

// violation is a constraint that the transaction would break. Later changes, of
// this stream or another, may mend it.
type violation struct {
	status.Fault
	// origins has the streams that write either end.
	origins []string
	keys    int
}

func (v *violation) Error() string { return v.Fault.Error() }
func (v *violation) Unwrap() error { return &v.Fault }

func (d *duty) note(key change.Row, count string) {
	const named = 5
	if d.violation == nil {
		d.violation = d.describe()
	}
	v, e := d.violation, d.Child
	if e == nil {
		e = d.Parent
	}
	rows := " rows with "
	if count == "1" {
		rows = " row with "
	}
	if v.keys++; v.keys <= named {
		v.Detail = strings.TrimPrefix(v.Detail+", "+count+rows+keyText(e.names(), key), ", ")
	} else if v.keys == named+1 {
		v.Detail += ", and more"
	}
}

func (d *duty) describe() *violation {
	if d.Child == nil {
		return &violation{Fault: status.Fault{
			Cause:  fmt.Sprintf("the unique constraint %s on %s, which its primary lacks, would be broken", d.Name, d.Parent.Name),
			Remedy: "drop the constraint here, or remove the duplicates at the primary",
		}}
	}
	v := &violation{origins: slices.Concat(d.Child.Origins, d.Parent.Origins), Fault: status.Fault{
		Cause:  fmt.Sprintf("foreign key %s: rows of %s are waiting for their parents in %s", d.Name, d.Child.Name, d.Parent.Name),
		Remedy: fmt.Sprintf("see that the parents reach %s, or delete the children at their primary; the stream then resumes by itself", d.Parent.Name),
	}}
	if d.halfNull {
		v.Cause = fmt.Sprintf("foreign key %s is MATCH FULL, and rows of %s have NULL in only some of its columns", d.Name, d.Child.Name)
		v.Remedy = "correct those rows at their primary, or drop the constraint here; the stream then resumes by itself"
	} else if d.removed && !d.arrived {
		v.Cause = fmt.Sprintf("foreign key %s: a change to %s would orphan rows of %s", d.Name, d.Parent.Name, d.Child.Name)
		v.Remedy = fmt.Sprintf("delete or repoint those rows of %s where it is written, and the stream resumes by itself; `satchel delete` checks beforehand", d.Child.Name)
	}
	return v
}
