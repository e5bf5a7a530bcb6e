package plan

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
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

// plainName is what SQL accepts without quotes.
var plainName = regexp.MustCompile(`^([\pL_][\pL\pM\pN_$]*\.?)+$`)

// splitReferences splits a cell at commas, semicolons, bars and line breaks, and
// at spaces too unless they are part of a listed table's name. A table without a
// row must be named beyond doubt, or a remark in the cell would become tables.
func splitReferences(text string, listed map[string]*Table) (names []tableName, err error) {
	for _, part := range splitOutsideQuotes(text, func(r rune) bool { return strings.ContainsRune(",;|\n", r) }) {
		if name, err := parseTable(part); err == nil && listed[name.String()] != nil {
			names = append(names, name)
			continue
		}
		if isUnstated(normalize(part)) {
			continue
		}
		if plainNumber.MatchString(part) {
			return nil, fmt.Errorf("%s is a number, not a table; if a count on this row contains a comma, put quotes around it", quote(part))
		}
		words := slices.DeleteFunc(splitOutsideQuotes(part, unicode.IsSpace), func(word string) bool { return word == "" })
		for _, word := range words {
			name, err := parseTable(word)
			if err != nil {
				return nil, err
			}
			plain := plainName.MatchString(word) && (len(words) == 1 || name.schema != "")
			if !plain && !name.quoted && listed[name.String()] == nil {
				return nil, fmt.Errorf("%s matches no table's row; write only tables' names, with ; between them, and give an unusual name a row of its own", quote(part))
			}
			names = append(names, name)
		}
	}
	return names, nil
}
