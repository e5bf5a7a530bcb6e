package plan

import (
	"fmt"
	"maps"
	"strings"
	"unicode"
)

// resolveReferences reads the references column, and returns the tables that
// appear only there.
func (t *tally) resolveReferences() (rowless []string, err error) {
	listed := maps.Clone(t.usage.Tables)
	// elsewhere finds a listed table outside public by its bare name.
	elsewhere := map[string]string{}
	for name := range listed {
		schema, bare, _ := strings.Cut(name, ".")
		if other, seen := elsewhere[bare]; schema != defaultSchema && (!seen || name < other) {
			elsewhere[bare] = name
		}
	}
	for _, cell := range t.references {
		parents, err := splitReferences(cell.text, listed)
		if err != nil {
			return nil, cell.fault(err)
		}
		for _, parent := range parents {
			full := parent.String()
			if parent.schema == "" {
				// A bare name is in public. That is doubtful beside a namesake in the
				// child's own schema, or when only another schema has such a table.
				rival := schemaOf(cell.table) + "." + parent.table
				if listed[rival] == nil && listed[full] == nil {
					rival = elsewhere[parent.table]
				}
				if rival != full && listed[rival] != nil {
					return nil, cell.fault(fmt.Errorf("%s could be %s or %s; write its schema", quote(parent.table), full, rival))
				}
			}
			if err := t.declare(parent, cell.line); err != nil {
				return nil, cell.fault(err)
			}
			if listed[full] == nil {
				rowless = append(rowless, full)
			}
			listed[cell.table].References = append(listed[cell.table].References, full)
		}
	}
	return rowless, nil
}

func (c referenceCell) fault(err error) error {
	return &LineError{c.line, fmt.Errorf("references: %w", err)}
}

// splitReferences splits a cell at commas, semicolons, bars and line breaks, and
// at spaces too unless they are part of a listed table's name.
func splitReferences(text string, listed map[string]*Table) (names []tableName, err error) {
	for _, part := range splitOutsideQuotes(text, func(r rune) bool { return strings.ContainsRune(",;|\n", r) }) {
		if name, err := parseTable(part); err == nil && listed[name.String()] != nil {
			names = append(names, name)
			continue
		}
		for _, word := range splitOutsideQuotes(part, unicode.IsSpace) {
			if word == "" {
				continue
			}
			if plainNumber.MatchString(word) {
				return nil, fmt.Errorf("%s is a number, not a table; if a count on this row contains a comma, put quotes around it", quote(word))
			}
			name, err := parseTable(word)
			if err != nil {
				return nil, err
			}
			names = append(names, name)
		}
	}
	return names, nil
}
