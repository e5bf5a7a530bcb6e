package constraint

// Action is pg_constraint's letter for what a foreign key does to the children of a row that is deleted or updated.
type Action string

// The actions besides NO ACTION.
const (
	Cascade    Action = "c"
	SetNull    Action = "n"
	SetDefault Action = "d"
	Restrict   Action = "r"
)

// Resets reports whether the action keeps the children, and takes the reference out of them.
func (a Action) Resets() bool { return a == SetNull || a == SetDefault }

// ChangesChildren reports whether the action deletes or updates the children.
func (a Action) ChangesChildren() bool { return a == Cascade || a.Resets() }

// Value is the SQL for what an action that resets puts into a child's column.
func (a Action) Value() string {
	if a == SetDefault {
		return "DEFAULT"
	}
	return "NULL"
}
