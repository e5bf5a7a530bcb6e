package plan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"satchel/internal/admin/config"
	"satchel/internal/model/placement"
)

const (
	defaultSchema = "public"
	// maxIdentifier is the most bytes that PostgreSQL keeps of a name.
	maxIdentifier = 63
)

// tableName is a table as a file spells it.
type tableName struct {
	schema, table string // the schema is empty if the file gives none
	// quoted says that it was in SQL quotes, so its letter case is exact.
	quoted bool
}

func (n tableName) String() string {
	if n.schema == "" {
		return defaultSchema + "." + n.table
	}
	return n.schema + "." + n.table
}

const identifier = `("(?:[^"]|"")+"|[^.]+)`

var qualifiedName = regexp.MustCompile(`^(?:` + identifier + `\.)??` + identifier + `$`)

// parseTable reads table or schema.table, either part optionally in SQL quotes.
func parseTable(cell string) (tableName, error) {
	if err := checkText(cell); err != nil {
		return tableName{}, err
	}
	parts := qualifiedName.FindStringSubmatch(cell)
	if parts == nil || strings.HasPrefix(cell, "#") && strings.ToUpper(cell) == cell {
		return tableName{}, fmt.Errorf("%s is not a table's name; write table or schema.table", quote(cell))
	}
	var name tableName
	unquote := func(part string) string {
		if len(part) < 3 || part[0] != '"' || part[len(part)-1] != '"' {
			return strings.TrimSpace(part)
		}
		name.quoted = true
		return strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
	}
	name.schema = unquote(parts[1])
	name.table = unquote(parts[2])
	if max(len(name.schema), len(name.table)) > maxIdentifier {
		return tableName{}, fmt.Errorf("%s is longer than the %d bytes that PostgreSQL keeps of a name; write it as the catalog has it", quote(cell), maxIdentifier)
	}
	return name, nil
}

// checkText refuses a name that was damaged on its way into the file.
func checkText(name string) error {
	if strings.ContainsRune(name, unicode.ReplacementChar) {
		return fmt.Errorf("%s has bytes that are not UTF-8; save the file as CSV UTF-8, or name its encoding, as in --encoding windows-1252", quote(name))
	}
	if strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%s contains a line break, tab or other control character; remove it", quote(name))
	}
	return nil
}

func checkDatabase(name string) error {
	if !config.ValidName(name) {
		return fmt.Errorf("%s cannot be a database's name; %s", quote(name), config.NameRule)
	}
	return nil
}

// isPrivate reports whether every database keeps such a table for itself.
func isPrivate(name string) bool {
	schema, table, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"satchel", "satchel_private", "pg_catalog", "information_schema"}, schema) ||
		slices.Contains(placement.HistoryTables, strings.ToLower(table))
}

// splitOutsideQuotes splits text at separators that are not within SQL quotes.
func splitOutsideQuotes(text string, isSeparator func(rune) bool) (parts []string) {
	quoted := false
	start := 0
	for i, r := range text {
		if r == '"' {
			quoted = !quoted
		} else if !quoted && isSeparator(r) {
			parts = append(parts, trim(text[start:i]))
			start = i + len(string(r))
		}
	}
	return append(parts, trim(text[start:]))
}

// spellings catches one name written in two ways, such as Person and person.
// Those could be one thing or two, and a wrong guess would change the plan.
type spellings map[string]spelling

type spelling struct {
	text string
	line int
}

func (s spellings) add(name string, line int) error {
	key := strings.TrimRight(normalize(name), ".")
	first, seen := s[key]
	if !seen {
		s[key] = spelling{name, line}
	} else if first.text != name {
		return fmt.Errorf("%s is spelled %s on line %d; spell it one way", quote(name), quote(first.text), first.line)
	}
	return nil
}
