package ddlsync

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// The origin has enforced its checks, and its rows arrive complete. So a replica can do without any check,
// index, default or NOT NULL. One that this server refuses is left out and noted, and is tried again
// with the next migration of its table.

// The reasons that are known without trying.
const (
	hasCodeReason   = "it calls a function that Satchel does not carry"
	mutableReason   = "it depends on the clock or the session, or calls a function that may"
	uncarriedReason = hasCodeReason + ", or is NOT VALID at the primary"
	childReason     = "a table that inherits the column allows NULLs"
)

// omission is a row of satchel_private.left_out, without its reason. It has either a table or a domain, by its OID here.
type omission struct {
	table, domain uint32
	kind          status.Part
	name          string
}

// omissions is what was left out before a migration, and what that leaves out, with the reasons.
type omissions struct {
	before, now map[omission]string
	// domains has those whose checks the migration has gone through.
	domains []uint32
}

func (t *target) part(kind status.Part, name string) omission {
	return omission{table: t.local, kind: kind, name: name}
}

func (m *Migration) loadOmissions(ctx context.Context) error {
	m.leftOut = omissions{before: map[omission]string{}, now: map[omission]string{}}
	rows, _ := m.Conn.Query(ctx, `SELECT rel::oid, kind, name, reason FROM satchel_private.left_out WHERE rel = ANY ($1::oid[]::regclass[])`, m.localTables())
	var part omission
	var reason string
	_, err := pgx.ForEachRow(rows, []any{&part.table, &part.kind, &part.name, &reason}, func() error {
		m.leftOut.before[part] = reason
		return nil
	})
	return err
}

// localTables returns the OIDs of the targets that exist here.
func (m *Migration) localTables() (tables []uint32) {
	for _, t := range m.targets {
		if t.local != 0 {
			tables = append(tables, t.local)
		}
	}
	return tables
}

func (m *Migration) wasLeftOut(part omission) bool { return m.leftOut.before[part] != "" }

// leaveOut notes a part, unless the reason is empty.
func (m *Migration) leaveOut(part omission, reason string) {
	if reason != "" {
		m.leftOut.now[part] = reason
	}
}

func (m *Migration) saveOmissions(batch *pgx.Batch) {
	batch.Queue(`DELETE FROM satchel_private.left_out WHERE rel = ANY ($1::oid[]::regclass[]) OR domain = ANY ($2::oid[]::regtype[])`, m.localTables(), m.leftOut.domains)
	for part, reason := range m.leftOut.now {
		batch.Queue(`INSERT INTO satchel_private.left_out VALUES ($1::oid, $2::oid, $3, $4, $5) ON CONFLICT DO NOTHING`,
			part.table, part.domain, string(part.kind), part.name, reason)
	}
}

// try runs work in a savepoint. If this server cannot make what work asks for, it undoes that and says why.
func (m *Migration) try(ctx context.Context, work func() error) (reason string, _ error) {
	if _, err := m.Conn.Exec(ctx, "SAVEPOINT optional"); err != nil {
		return "", err
	}
	failure := work()
	if failure == nil {
		_, err := m.Conn.Exec(ctx, "RELEASE optional")
		return "", err
	}
	reason = reasonToLeaveOut(failure)
	if reason == "" {
		return "", failure
	}
	_, err := m.Conn.Exec(ctx, "ROLLBACK TO optional; RELEASE optional; SELECT satchel_private.refuse_prepared()")
	return reason, err
}

// addOrLeaveOut runs the statement that makes a part, and reports whether this server took it.
func (m *Migration) addOrLeaveOut(ctx context.Context, part omission, s statement) (added bool, _ error) {
	reason, err := m.try(ctx, func() error { return m.exec(ctx, s) })
	m.leaveOut(part, reason)
	return err == nil && reason == "", err
}

// reasonToLeaveOut words a failure that comes from what was asked for, and quotes no row data. It
// returns "" for one that may pass, such as a lock that was not free or a full disk.
func reasonToLeaveOut(err error) string {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return ""
	}
	lacking := []string{pgerrcode.FeatureNotSupported, pgerrcode.InvalidSchemaName, pgerrcode.UndefinedFile}
	switch code := server.Code; {
	case isUntrustedOperator(err):
		return "its operator belongs to a role that is no superuser"
	case code == pgerrcode.InsufficientPrivilege:
		return ""
	case pgerrcode.IsSyntaxErrororAccessRuleViolation(code) || slices.Contains(lacking, code):
		return "this server says: " + server.Message
	case pgerrcode.IsIntegrityConstraintViolation(code):
		return "the rows do not satisfy it here; `satchel verify` tells whether they are the primary's"
	case pgerrcode.IsDataException(code) || pgerrcode.IsProgramLimitExceeded(code):
		return "this server cannot compute it (SQLSTATE " + code + ")"
	}
	return ""
}

// whyUnreadable says why this server cannot read a query, or returns "". It only has the query parsed, so no function runs.
func (m *Migration) whyUnreadable(ctx context.Context, query string, operators []catalog.Operator) (string, error) {
	if m.readable[query] {
		return "", nil
	}
	prepare := statement{sql: "PREPARE satchel_probe AS " + castLiteralsFromText(query) + "; DEALLOCATE satchel_probe", skipEventTriggers: len(operators) > 0}
	reason, err := m.try(ctx, func() error { return m.run(ctx, prepare.using(operators)) })
	m.readable[query] = err == nil && reason == ""
	return reason, err
}

// whyNoDefault says why a column here cannot have the origin's default, or returns "".
func (m *Migration) whyNoDefault(ctx context.Context, column catalog.Column) (string, error) {
	switch {
	case column.Default == "" || column.Generated != "":
		return "", nil
	case column.HasCode:
		return hasCodeReason, nil
	}
	return m.whyUnreadable(ctx, "SELECT "+column.Default, column.Operators)
}

// asCarried returns one of t's columns without what must be left out of its definition here.
func (m *Migration) asCarried(ctx context.Context, t *target, column catalog.Column) (catalog.Column, error) {
	reason, err := m.whyNoDefault(ctx, column)
	if reason != "" {
		column.HasCode = true
		column.Operators = nil
	}
	column.NotNull = column.NotNull && !m.hasNullableChild(t.now.OID, column.Name)
	return column, err
}

// hasNullableChild reports whether a table that inherits a column at the origin allows NULLs in it, as it may
// before PostgreSQL 18 and under NO INHERIT. Here a NOT NULL of the parent would be the child's too.
func (m *Migration) hasNullableChild(parent uint32, column string) bool {
	return slices.ContainsFunc(m.children()[parent], func(child *catalog.Table) bool {
		inherited := child.ColumnNamed(column)
		return inherited != nil && !inherited.NotNull || m.hasNullableChild(child.OID, column)
	})
}

// findChildren returns the origin's tables by those that they inherit from. It leaves partitions out.
func (m *Migration) findChildren() map[uint32][]*catalog.Table {
	children := map[uint32][]*catalog.Table{}
	add := func(t *catalog.Table) {
		for _, parent := range t.Inherits {
			if t.Bound == "" {
				children[parent] = append(children[parent], t)
			}
		}
	}
	for _, t := range m.targets {
		add(t.now)
	}
	for oid, rt := range m.Tables {
		if rt.Live && m.byOID[oid] == nil {
			add(&rt.Table)
		}
	}
	return children
}

// loosenParents drops NOT NULL from a column in the origin's tables above t, as t allows NULLs in it.
func (m *Migration) loosenParents(ctx context.Context, t *target, column string) error {
	var parents []uint32
	for _, oid := range t.now.Inherits {
		parents = append(parents, m.localOf(oid))
	}
	if len(parents) == 0 || t.now.Bound != "" {
		return nil
	}
	rows, _ := m.Conn.Query(ctx, `
		WITH RECURSIVE above(id, height) AS (
			SELECT unnest($1::oid[]), 0 UNION ALL SELECT inhparent, height + 1 FROM above JOIN pg_inherits ON inhrelid = id)
		SELECT id, id::regclass::text FROM above JOIN pg_attribute ON attrelid = id JOIN satchel_private.replica ON rel = id::regclass
		WHERE attname = $2 AND attnotnull AND origin = $3 GROUP BY id ORDER BY max(height) DESC`, parents, column, m.Origin)
	var parent uint32
	var name string
	var statements []statement
	_, err := pgx.ForEachRow(rows, []any{&parent, &name}, func() error {
		statements = append(statements, statement{sql: "ALTER TABLE ONLY " + name + " ALTER COLUMN " + pg.Ident(column) + " DROP NOT NULL", about: t.name(), table: parent})
		m.leaveOut(omission{table: parent, kind: status.NotNull, name: column}, childReason)
		return nil
	})
	if err != nil {
		return err
	}
	return m.exec(ctx, statements...)
}
