// Package preflight owns the question whether a database can be served: its
// server's version and settings, the connection's rights, and the remedies.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/admin/config"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// Finding is one thing that is wrong with a database or its server.
type Finding struct {
	Problem string
	Remedy  string
	// Fatal is false for advice.
	Fatal bool
	// Setting and Value are what Fix would write, if the remedy is a setting.
	Setting, Value string
}

func (f Finding) String() string { return f.Problem + "; " + f.Remedy }

// Database judges one database as the node starts on it. It opens no other of
// the node's databases, so that their faults cannot hold this one up.
func Database(ctx context.Context, conn *pgx.Conn, name string, c *config.Config) ([]Finding, error) {
	f, err := inspect(ctx, conn)
	if err != nil {
		return nil, err
	}
	findings := usable(f)
	if other := sameTarget(name, c); other != "" {
		findings = append(findings, twin(other))
	}
	if c.Tables.IsOrigin(name) {
		var d demand
		d.add(f)
		findings = slices.Concat(findings, capacity(f, d), decodable(f))
		if !AnyFatal(findings) {
			findings = append(findings, tryReplication(ctx, c.Databases[name])...)
		}
	}
	return append(findings, lockable(f)...), nil
}

// AnyFatal reports whether there is more than advice among the findings.
func AnyFatal(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Fatal })
}

// Fault puts the fatal findings in one error. It is nil if there are none.
func Fault(findings []Finding) error {
	var problems, remedies []string
	for _, f := range findings {
		if f.Fatal {
			problems = append(problems, f.Problem)
			remedies = append(remedies, f.Remedy)
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return &status.Fault{Cause: strings.Join(problems, "; "), Remedy: strings.Join(remedies, "; ")}
}

// sameTarget returns another name whose connection string plainly leads to the same database.
func sameTarget(name string, c *config.Config) string {
	target := func(name string) string {
		pool, err := pg.Config(c.Databases[name], "check", nil)
		if err != nil {
			return name
		}
		parsed := pool.ConnConfig
		return fmt.Sprintf("%q %d %q", parsed.Host, parsed.Port, cmp.Or(parsed.Database, parsed.User))
	}
	own := target(name)
	for _, other := range c.DatabaseNames() {
		if other != name && target(other) == own {
			return other
		}
	}
	return ""
}

// tryReplication opens the kind of connection that capture needs.
func tryReplication(ctx context.Context, url string) []Finding {
	conn, err := pg.Connect(ctx, url, "check", pg.Settings{"replication": "database"})
	if err == nil {
		defer pg.Close(conn)
		err = conn.PgConn().Exec(ctx, "IDENTIFY_SYSTEM").Close()
	}
	// Senders were counted already, and the node may hold them itself.
	if err == nil || pg.Code(err) == pgerrcode.TooManyConnections {
		return nil
	}
	return []Finding{{
		Fatal:   true,
		Problem: "a replication connection fails: " + oneLine(err),
		Remedy:  "connect to PostgreSQL itself, not through a pooler, and allow this role and database in pg_hba.conf",
	}}
}

// Unreachable explains a failure to connect to a database.
func Unreachable(err error) Finding {
	if fault := status.AsFault(err); fault != nil && errors.Is(err, pg.ErrBadURL) {
		return Finding{Fatal: true, Problem: "cannot connect: " + fault.Cause, Remedy: fault.Remedy}
	}
	remedy := "start the server, or correct the host and port in [databases]"
	switch pg.Code(err) {
	case pgerrcode.InvalidAuthorizationSpecification:
		remedy = "name a superuser that exists, and allow it in pg_hba.conf; with peer authentication, run as its system user"
	case pgerrcode.InvalidPassword:
		remedy = "put the right password in ~/.pgpass of the node's user, or in the connection string"
	case pgerrcode.InvalidCatalogName:
		remedy = "create the database, or correct its name in [databases]"
	case pgerrcode.InsufficientPrivilege:
		remedy = "connect as a superuser"
	case pgerrcode.TooManyConnections:
		remedy = "raise max_connections, or end idle sessions"
	}
	if errors.Is(err, pg.ErrBadURL) {
		remedy = "any certificate or service file that it names must exist"
	}
	return Finding{Fatal: true, Problem: "cannot connect: " + oneLine(err), Remedy: remedy}
}

// oneLine folds the driver's report, which has a line for each attempt.
func oneLine(err error) string {
	return strings.Join(slices.Compact(strings.Split(strings.ReplaceAll(err.Error(), "\n\t", "\n"), "\n")), " ")
}
