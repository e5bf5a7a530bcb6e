package ddlsync

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

const travelsReason = "this database does not compute it, and stores the primary's values"

// chooseValues finds the generated columns that cannot be computed here, and makes ordinary ones of them
// in the descriptions. That takes a log which carries their values, and a copy that was asked for them.
func (m *Migration) chooseValues(ctx context.Context) error {
	// The description of an ancestor does not tell, and that of its partition does.
	inLog := slices.ContainsFunc(m.targets, func(t *target) bool { return t.now.SendsGenerated })
	var lacking catalog.Values
	for _, t := range m.targets {
		var columns []string
		for _, column := range t.now.Generated() {
			travels, err := m.mustTravel(ctx, t, column, inLog && column.Generated == "s")
			if err != nil {
				return err
			}
			if travels {
				columns = append(columns, column.Name)
			}
		}
		if len(columns) == 0 {
			continue
		}
		*t.now = t.now.WithValues(columns)
		if m.Copying && !t.ancestor {
			lacking.Add(catalog.Values{t.now.SQL(): columns})
		}
	}
	if lacking != nil {
		return catalog.NeedValuesError{Values: lacking}
	}
	return nil
}

// mustTravel reports whether a generated column is to be an ordinary one here. It fails for one that
// this server cannot compute, and whose values are not in the log.
func (m *Migration) mustTravel(ctx context.Context, t *target, column catalog.Column, inLog bool) (bool, error) {
	counterpart, err := m.counterpart(ctx, t, column)
	if err != nil || counterpart != nil {
		return inLog && counterpart != nil && counterpart.Generated == "", err
	}
	if t.local != 0 && inLog {
		shared, err := m.isShared(ctx, t)
		if err != nil {
			return false, err
		}
		inLog = !shared // nothing would compute it for the rows that are written here
	}
	if column.HasCode {
		return inLog, nil
	}
	reason, err := m.whyUnreadable(ctx, overColumns(column.Default, t.now), column.Operators)
	if err != nil || reason == "" || inLog {
		return reason != "", err
	}
	return false, &status.Fault{
		Cause: fmt.Sprintf("the generated column %s of %s from %q cannot be computed here, and the log carries such values only for a stored column from PostgreSQL 18 on; %s",
			column.Name, t.now, m.Origin, reason),
		Remedy: fmt.Sprintf("create here what the expression needs, or upgrade this server; or make it an ordinary column at %q, and then use `satchel resync --origin %[1]s`", m.Origin),
	}
}

// counterpart returns the column that decides what one of t's must be like: its own here, or else a parent's.
func (m *Migration) counterpart(ctx context.Context, t *target, column catalog.Column) (*catalog.Column, error) {
	if t.local != 0 {
		here, err := m.describe(ctx, t)
		if err != nil {
			return nil, err
		}
		return t.column(column, here), nil
	}
	for _, oid := range t.now.Inherits {
		parent, err := replica.Describe(ctx, m.Conn, m.localOf(oid))
		if err != nil {
			return nil, err
		}
		if parent != nil && parent.ColumnNamed(column.Name) != nil {
			return parent.ColumnNamed(column.Name), nil
		}
	}
	return nil, nil
}

// overColumns returns a query in which an expression finds the columns that it uses, although the table may not exist.
func overColumns(expression string, t *catalog.Table) string {
	inputs := []string{"NULL::oid AS tableoid"}
	for _, column := range t.Columns {
		if mentions(expression, []string{column.Name}) {
			inputs = append(inputs, "NULL::"+column.Type+" AS "+pg.Ident(column.Name))
		}
	}
	return "SELECT " + expression + " FROM (SELECT " + strings.Join(inputs, ", ") + ") AS t"
}
