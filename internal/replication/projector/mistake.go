package projector

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// Mistake says why a projection cannot be made. Its Cause and Remedy may go to replicas. Its Detail must
// not: it has PostgreSQL's words, which may name a withheld column or quote a withheld value.
type Mistake struct{ status.Fault }

func (m *Mistake) Error() string { return m.Fault.Error() }
func (m *Mistake) Unwrap() error { return &m.Fault }

// AsMistake returns the Mistake in err, or nil.
func AsMistake(err error) *Mistake {
	mistake, _ := errors.AsType[*Mistake](err)
	return mistake
}

// setting is a part of a [[projections]] entry.
type setting struct {
	rule placement.Rule
	// line is "file:line", and name what a replica may be told of it.
	line, name string
}

func fromOf(rule placement.Rule) setting {
	return setting{rule, rule.Projection.Lines.From, rule.Projection.From}
}

func itemsOf(rule placement.Rule) setting {
	s := itemOf(rule, 0)
	s.name = "columns"
	return s
}

func whereOf(rule placement.Rule) setting { return setting{rule, rule.Projection.Lines.Where, "where"} }

// plainItem is one that only picks a column, whose name is then no secret.
var plainItem = regexp.MustCompile(`(?i)^(\w+|"[^"]+")(\s+as\s+(\w+|"[^"]+"))?$`)

func itemOf(rule placement.Rule, i int) setting {
	p := rule.Projection
	s := setting{rule: rule, name: fmt.Sprintf("item %d of columns", i+1)}
	if plainItem.MatchString(p.Columns[i]) {
		s.name += " (" + p.Columns[i] + ")"
	}
	if i < len(p.Lines.Columns) {
		s.line = p.Lines.Columns[i]
	}
	return s
}

func (s setting) mistake(problem, remedy string) *Mistake {
	return &Mistake{status.Fault{
		Cause:  fmt.Sprintf("%s: %q cannot make the projection %s, as %s %s", s.line, s.rule.Primary, s.rule.Target(), s.name, problem),
		Remedy: remedy,
	}}
}

// edit is the remedy for a mistake in the setting's own text.
func (s setting) edit(how string) string {
	return fmt.Sprintf("edit that line in the file beside %q%s, and reload its node", s.rule.Primary, how)
}

// isTransient reports whether an error says nothing about the projection or the rows.
func isTransient(err error) bool {
	code := pg.Code(err)
	return code == "" || pg.Unreachable(err) || code == pgerrcode.LockNotAvailable || pgerrcode.IsOperatorIntervention(code) ||
		pgerrcode.IsInsufficientResources(code) || pgerrcode.IsTransactionRollback(code)
}

func (s setting) lacksRight() *Mistake {
	return s.mistake("needs a right that it does not have", fmt.Sprintf(
		"at %q, grant that right to pg_database_owner, the role that computes projections; or %s%s", s.rule.Primary, s.edit(" to do without it"), seeCheck))
}

// seeCheck ends a remedy that is shown without PostgreSQL's words.
const seeCheck = "; `satchel check` there gives PostgreSQL's words"

// refused words PostgreSQL's refusal of the setting's SQL. Other errors pass, and so does nil.
func (s setting) refused(err error) error {
	if isTransient(err) {
		return err
	}
	var m *Mistake
	switch pg.Code(err) {
	case pgerrcode.UndefinedColumn:
		m = s.mistake("uses a column that "+s.rule.Projection.From+" does not have", s.edit("")+"; or give the table that column back")
	case pgerrcode.InvalidObjectDefinition:
		m = s.mistake("may give another result at another time or in another session", s.edit(" to use only IMMUTABLE functions and casts"))
	case pgerrcode.FeatureNotSupported, pgerrcode.GroupingError, pgerrcode.WindowingError:
		m = s.mistake("needs more than the columns of one row", s.edit(" to do without subqueries, aggregates, sets and system columns"))
	case pgerrcode.InsufficientPrivilege:
		m = s.lacksRight()
	default:
		m = s.mistake("is refused by PostgreSQL", s.edit("")+seeCheck)
	}
	m.Detail = strings.ReplaceAll(pg.Explain(err), "index predicate", "a projection")
	m.Err = err
	return m
}

// RowsFailed words an error from reading a projection's rows. A transient one passes, and so does nil.
func RowsFailed(rule placement.Rule, err error) error {
	if isTransient(err) {
		return err
	}
	s := fromOf(rule)
	m := s.mistake("has a row on which where or columns fails (SQLSTATE "+pg.Code(err)+")", fmt.Sprintf(
		"see PostgreSQL's words in the log beside %q; correct that row, or edit the projection there and reload", rule.Primary))
	m.Detail = pg.Explain(err)
	m.Err = err
	return m
}
