package table

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// ExplainRefusal says why the server has refused rows of the table, and what lets them in. The reason
// is a clause to follow a colon, and neither text holds row data.
func (t *Target) ExplainRefusal(err error) (reason, remedy string) {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		server = &pgconn.PgError{}
	}
	isOwnTable := server.SchemaName+"."+server.TableName == t.Name
	switch {
	case isOwnTable && server.Code == pgerrcode.CheckViolation && server.ConstraintName == "":
		misfit := t.Replica.Table.Misfit(t.Origin)
		return misfit.Cause, misfit.Remedy
	case pgerrcode.IsIntegrityConstraintViolation(server.Code) && !pg.IsRaisedByFunction(err):
		return t.explainConstraint(server)
	case server.Code == pgerrcode.UntranslatableCharacter:
		return "this database's encoding lacks one of its characters", fmt.Sprintf(
			"change the value at %q, and then use `satchel resync %s`; or make this database anew in UTF8", t.Origin, t.Name)
	case pg.IsRaisedByFunction(err) || strings.Contains(server.Where, " function ") || server.Code == pgerrcode.InsufficientPrivilege:
		return "a trigger, rule or function here fails on it", "correct or disable the trigger, check or index whose code fails"
	case slices.Contains(undefinedCodes, server.Code):
		return "a value names an object that this database lacks, as one of type regclass, regproc or regrole does",
			"create the object here under that name; a stand-in of the same kind will do"
	}
	return "a type or index here refuses a value that the primary's has accepted", fmt.Sprintf(
		"give this database what the primary has for it, such as the same version of an extension or the rows of its tables (spatial_ref_sys for PostGIS), "+
			"or drop an index or generated column of its own; or change the value at %q, and then use `satchel resync %s`", t.Origin, t.Name)
}

var undefinedCodes = []string{pgerrcode.UndefinedObject, pgerrcode.UndefinedFunction, pgerrcode.UndefinedTable, pgerrcode.InvalidSchemaName}

func (t *Target) explainConstraint(server *pgconn.PgError) (reason, remedy string) {
	const ownRule = "a constraint that the primary lacks refuses it"
	table := pg.Ident(server.SchemaName, server.TableName)
	domain := pg.Ident(server.SchemaName, server.DataTypeName)
	constraint := pg.Ident(server.ConstraintName)
	isOrigins := slices.ContainsFunc(t.Replica.Table.Indexes, func(i catalog.Index) bool { return t.Replica.IndexName(i.Name) == server.ConstraintName })
	switch {
	case server.Code == pgerrcode.CheckViolation && server.DataTypeName != "":
		return ownRule, fmt.Sprintf("run ALTER DOMAIN %s DROP CONSTRAINT %s;", domain, constraint)
	case server.Code == pgerrcode.NotNullViolation && server.DataTypeName != "":
		return ownRule, fmt.Sprintf("run ALTER DOMAIN %s DROP NOT NULL;", domain)
	case server.TableName == "":
		return ownRule, "remove that constraint"
	case t.Root != t.Replica.Local && !isOrigins:
		return ownRule, "remove that constraint from the partition, or from the parent that it comes from"
	case server.Code == pgerrcode.CheckViolation:
		return ownRule, fmt.Sprintf("run ALTER TABLE %s DROP CONSTRAINT %s;", table, constraint)
	case server.Code == pgerrcode.NotNullViolation:
		return ownRule, fmt.Sprintf("give the column a default if only this database has it, or run ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL;", table, pg.Ident(server.ColumnName))
	case isOrigins:
		return "it collides with a row here", fmt.Sprintf("if the replica has diverged, use `satchel resync %s`, which first saves the rows that it replaces; "+
			"if `satchel verify` finds no such row, the index %s compares otherwise under this database's locale, so drop it", t.Name, server.ConstraintName)
	}
	return ownRule, fmt.Sprintf("drop the constraint or index %s of %s.%s", server.ConstraintName, server.SchemaName, server.TableName)
}
