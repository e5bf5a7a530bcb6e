package pg

// Operator is one of the server's binary operators, as satchel_private.inspect_operator describes it.
type Operator struct {
	// Name is written as OPERATOR(schema.name).
	Name string `json:"name"`
	// Left and Right are the types of its arguments, or empty where it takes any type of a kind.
	Left  string `json:"left"`
	Right string `json:"right"`
	// Collation, if set, overrides that of the arguments.
	Collation string `json:"collation"`
}

// Apply returns the expression that calls the operator. The casts keep the server from choosing another of the same name.
func (o Operator) Apply(left, right string) string {
	left = cast(left, o.Left)
	right = cast(right, o.Right)
	if o.Collation != "" {
		right += " COLLATE " + o.Collation
	}
	return left + " " + o.Name + " " + right
}

func cast(value, to string) string {
	if to == "" {
		return "(" + value + ")"
	}
	return "(" + value + ")::" + to
}
