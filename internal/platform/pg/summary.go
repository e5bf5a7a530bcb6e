package pg

import (
	"errors"
	"regexp"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

// proceduralSource matches the source files of PL/pgSQL, PL/Python, PL/Perl and PL/Tcl.
var proceduralSource = regexp.MustCompile(`^(pl_|plpy_|plperl|pltcl|Util\.xs)`)

// IsRaisedByFunction reports whether a function in a procedural language has raised err.
// Such a function may fill any field of the error with row data.
func IsRaisedByFunction(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && proceduralSource.MatchString(server.File)
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// Summarize returns the kind of the server's error in err and the object that it is about, such as
// "unique violation on person_email of public.person". Unlike Explain, it holds no row data.
// It is empty if the server did not send the error.
func Summarize(err error) string {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return ""
	}
	kind := strings.ToLower(wordStart.ReplaceAllString(pgerrcode.Name(server.Code), "$1 $2"))
	if kind == "" {
		kind = "an error with a code of its own"
	}
	if IsRaisedByFunction(err) {
		return kind + " in a function"
	}
	var names []string
	for _, name := range []string{server.ConstraintName, server.ColumnName} {
		if name != "" {
			names = append(names, name)
		}
	}
	for _, name := range []string{server.DataTypeName, server.TableName} {
		if name != "" {
			names = append(names, server.SchemaName+"."+name)
		}
	}
	if len(names) == 0 {
		return kind
	}
	return kind + " on " + strings.Join(names, " of ")
}
