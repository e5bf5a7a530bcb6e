package status

// Gap is something that a table's old primary has, and that its new primary lacks or has with another meaning.
type Gap struct {
	// Table is schema.table, as the map spells it.
	Table string `json:"table"`
	// Kind is such as "grant", "trigger" or "foreign key". Package differences lists them all.
	Kind string `json:"kind"`
	// Name is the object's at the old primary, or that of the column or role concerned.
	Name string `json:"name"`
	// SQL has the whole statements that close the gap at the new primary. They may rely on those
	// of earlier gaps. There are none if SQL is not the remedy, and Note then says what is.
	SQL  []string `json:"sql,omitempty"`
	Note string   `json:"note,omitempty"`
}
