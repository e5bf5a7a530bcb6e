package pg

import (
	"errors"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

// Code returns the SQLSTATE in err, or "" if the server did not send it.
func Code(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// Explain returns err's text with the server's detail, which often names the
// key or the dependent object. It may hold row data.
func Explain(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.Detail != "" {
		return err.Error() + ": " + strings.TrimSuffix(strings.ReplaceAll(server.Detail, "\n", "; "), ".")
	}
	return err.Error()
}

// Hint returns the server's hint in err, if any.
func Hint(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Hint
	}
	return ""
}

// Unreachable reports whether err says that the server is gone or going, rather
// than that it refused a statement.
func Unreachable(err error) bool {
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return true
	}
	if code := Code(err); code != "" {
		return pgerrcode.IsConnectionException(code) || strings.HasPrefix(code, "57P")
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

// BadValue reports whether err says that a value is invalid, or too large.
func BadValue(err error) bool {
	return pgerrcode.IsDataException(Code(err)) || pgerrcode.IsProgramLimitExceeded(Code(err))
}

// Unreadable reports whether err, from the reading of stored values, is one that those values cause and that
// time does not mend. An internal error stands for a value that is damaged, or whose text exceeds a gigabyte.
// The rest are from a type's output function, or from its missing library.
func Unreadable(err error) bool {
	code := Code(err)
	return BadValue(err) || pgerrcode.IsInternalError(code) || pgerrcode.IsFeatureNotSupported(code) ||
		pgerrcode.IsExternalRoutineException(code) || pgerrcode.IsPLpgSQLError(code) || code == pgerrcode.UndefinedFile
}
