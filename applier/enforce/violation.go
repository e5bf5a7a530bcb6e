package enforce

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"satchel/applier/sqlgen"
	"satchel/applier/table"
	"satchel/internal/model/change"
	"satchel/internal/model/constraint"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// Violation is a constraint that the transaction would break. Later changes, of
// this stream or another, may make it hold.
type Violation struct {
	status.Fault
	// origins has the streams that write either end. With anyOrigin, the row in the way may be any stream's.
	origins   []string
	anyOrigin bool
	keys      int
	// foreignKey is set if one would be broken. Named has the keys of the detail; its From is set if they have orphans.
	foreignKey *constraint.ForeignKey
	named      sqlgen.Keys
}

func (v *Violation) Error() string { return v.Fault.Error() }
func (v *Violation) Unwrap() error { return &v.Fault }

// Involves reports whether the changes of an origin may make the constraint hold.
func (v *Violation) Involves(origin string) bool {
	return v.anyOrigin || slices.Contains(v.origins, origin)
}

// add names a key in the detail, unless that is long already. The row is the key followed
// by the count of the rows that have it. It returns the key.
func (v *Violation) add(columns []string, row change.Row) change.Row {
	const named = 5
	key := row[:len(row)-1]
	count := string(row[len(key)].Text)
	rows := " rows with "
	if count == "1" {
		rows = " row with "
	}
	v.keys++
	if v.keys <= named {
		v.named.Rows = append(v.named.Rows, cloneRow(key))
		v.Detail = strings.TrimPrefix(v.Detail+", "+count+rows+table.KeyText(columns, key), ", ")
	} else if v.keys == named+1 {
		v.Detail += ", and more"
	}
	return key
}

// RefusesRows reports whether a constraint or a replica's guard has raised the error.
func RefusesRows(err error) bool {
	code := pg.Code(err)
	return pgerrcode.IsIntegrityConstraintViolation(code) || code == pgerrcode.ReadOnlySQLTransaction
}

func foreignKeyViolation(k *constraint.ForeignKey, cause, remedy string) *Violation {
	return &Violation{Fault: status.Fault{Cause: cause, Remedy: remedy}, origins: slices.Concat(k.Child.Origins, k.Parent.Origins), foreignKey: k}
}

func parentsMissing(k *constraint.ForeignKey) *Violation {
	return foreignKeyViolation(k,
		fmt.Sprintf("foreign key %s: rows of %s are waiting for their parents in %s", k.Name, k.Child.Name, k.Parent.Name),
		fmt.Sprintf("see that the parents reach %s, or delete the children at their primary; the stream then resumes by itself", k.Parent.Name))
}

// clearChildren says how to take the children's references away.
func clearChildren(k *constraint.ForeignKey) string {
	if local := k.Child.LocalAmong(k.Child.Names()); len(local) > 0 {
		return fmt.Sprintf("update (%s) of those rows of %s in this database", strings.Join(local, ", "), k.Child.Name)
	}
	return fmt.Sprintf("delete or repoint those rows of %s where it is written", k.Child.Name)
}

func childrenOrphaned(k *constraint.ForeignKey) *Violation {
	return foreignKeyViolation(k,
		fmt.Sprintf("foreign key %s: a change to %s would orphan rows of %s", k.Name, k.Parent.Name, k.Child.Name),
		fmt.Sprintf("%s, and the stream resumes by itself; `satchel delete` checks beforehand", clearChildren(k)))
}

func partlyNull(k *constraint.ForeignKey) *Violation {
	return foreignKeyViolation(k,
		fmt.Sprintf("foreign key %s is MATCH FULL, and rows of %s have NULL in only some of its columns", k.Name, k.Child.Name),
		"correct those rows at their primary, or drop the constraint here; the stream then resumes by itself")
}

func parentsReplaced(k *constraint.ForeignKey) *Violation {
	return foreignKeyViolation(k,
		fmt.Sprintf("foreign key %s says RESTRICT, and a transaction replaces rows of %s that rows of %s reference", k.Name, k.Parent.Name, k.Child.Name),
		fmt.Sprintf("%s, or declare the key again with NO ACTION; the stream then resumes by itself", clearChildren(k)))
}

func rowsCollide(x *constraint.Exclusion) *Violation {
	kind := "exclusion"
	if x.Unique {
		kind = "unique"
	}
	return &Violation{Fault: status.Fault{
		Cause:  fmt.Sprintf("the %s constraint %s on %s, which its primary lacks, would be broken", kind, x.Name, x.Table.Name),
		Remedy: "drop the constraint here, or change the rows that collide at the primary; the stream then resumes by itself",
	}}
}
