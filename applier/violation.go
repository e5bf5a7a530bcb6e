package applier

import (
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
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

// note adds a key, and how many rows have it.
func (v *violation) note(columns []string, key change.Row, count string) {
	const named = 5
	rows := " rows with "
	if count == "1" {
		rows = " row with "
	}
	v.keys++
	if v.keys <= named {
		v.Detail = strings.TrimPrefix(v.Detail+", "+count+rows+keyText(columns, key), ", ")
	} else if v.keys == named+1 {
		v.Detail += ", and more"
	}
}

func (r *reference) violation(cause, remedy string) *violation {
	return &violation{origins: slices.Concat(r.Child.Origins, r.Parent.Origins), Fault: status.Fault{Cause: cause, Remedy: remedy}}
}

func (r *reference) parentsMissing() *violation {
	return r.violation(
		fmt.Sprintf("foreign key %s: rows of %s are waiting for their parents in %s", r.Name, r.Child.Name, r.Parent.Name),
		fmt.Sprintf("see that the parents reach %s, or delete the children at their primary; the stream then resumes by itself", r.Parent.Name))
}

func (r *reference) childrenOrphaned() *violation {
	return r.violation(
		fmt.Sprintf("foreign key %s: a change to %s would orphan rows of %s", r.Name, r.Parent.Name, r.Child.Name),
		fmt.Sprintf("delete or repoint those rows of %s where it is written, and the stream resumes by itself; `satchel delete` checks beforehand", r.Child.Name))
}

func (r *reference) partlyNull() *violation {
	return r.violation(
		fmt.Sprintf("foreign key %s is MATCH FULL, and rows of %s have NULL in only some of its columns", r.Name, r.Child.Name),
		"correct those rows at their primary, or drop the constraint here; the stream then resumes by itself")
}

func (r *reference) parentsReplaced() *violation {
	return r.violation(
		fmt.Sprintf("foreign key %s says RESTRICT, and a transaction replaces rows of %s that rows of %s reference", r.Name, r.Parent.Name, r.Child.Name),
		fmt.Sprintf("delete or repoint those rows of %s where it is written, or declare the key again with NO ACTION; the stream then resumes by itself", r.Child.Name))
}

func (x *exclusion) violation() *violation {
	kind := "exclusion"
	if x.Unique {
		kind = "unique"
	}
	return &violation{Fault: status.Fault{
		Cause:  fmt.Sprintf("the %s constraint %s on %s, which its primary lacks, would be broken", kind, x.Name, x.Table.Name),
		Remedy: "drop the constraint here, or change the rows that collide at the primary; the stream then resumes by itself",
	}}
}
