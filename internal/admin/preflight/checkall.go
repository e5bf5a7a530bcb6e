package preflight

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"satchel/internal/admin/config"
	"satchel/internal/platform/pg"
)

// Verdict is the outcome for one of the node's databases. What concerns a whole
// server is listed under the first of its origins.
type Verdict struct {
	Database string
	Findings []Finding

	facts facts // zero if the database could not be read
}

// Reached reports whether the database answered.
func (v Verdict) Reached() bool { return v.facts.Server != "" }

// IsStandby reports whether its server is one.
func (v Verdict) IsStandby() bool { return v.facts.Standby }

// CheckAll judges all of a node's databases, adding up what they ask of each server.
func CheckAll(ctx context.Context, c *config.Config) []Verdict {
	names := c.DatabaseNames()
	verdicts := make([]Verdict, len(names))
	var group errgroup.Group
	group.SetLimit(8)
	for i, name := range names {
		group.Go(func() error {
			verdicts[i] = look(ctx, name, c.Databases[name])
			verdicts[i].Findings = append(verdicts[i].Findings, failoverRisks(ctx, c.Databases[name], c.Tables.IsOrigin(name))...)
			return nil
		})
	}
	_ = group.Wait() // failures are findings
	compare(verdicts, c)
	for i, v := range verdicts { // one at a time, as each takes a sender
		if c.Tables.IsOrigin(v.Database) && !AnyFatal(v.Findings) && v.facts.WALLevel == "logical" {
			verdicts[i].Findings = append(verdicts[i].Findings, tryReplication(ctx, c.Databases[v.Database])...)
		}
	}
	return verdicts
}

func look(ctx context.Context, name, url string) Verdict {
	v := Verdict{Database: name}
	conn, err := pg.Connect(ctx, url, "check", nil)
	if err == nil {
		defer pg.Close(conn)
		v.facts, err = inspect(ctx, conn)
	}
	if err != nil {
		v.Findings = []Finding{Unreachable(err)}
		return v
	}
	v.Findings = append(usable(v.facts), lockable(v.facts)...)
	return v
}

// compare adds the findings that take more than one database to see.
func compare(verdicts []Verdict, c *config.Config) {
	type identity struct {
		server string
		oid    uint32
	}
	named := map[identity]string{}
	demands := map[*Verdict]*demand{}
	firstOrigin := map[string]*Verdict{}
	for i := range verdicts {
		v := &verdicts[i]
		id := identity{v.facts.Server, v.facts.OID}
		if id.server == "" {
			continue
		}
		if other, taken := named[id]; taken {
			v.Findings = append(v.Findings, twin(other))
			continue
		}
		named[id] = v.Database
		if !c.Tables.IsOrigin(v.Database) {
			continue
		}
		v.Findings = append(v.Findings, decodable(v.facts)...)
		if firstOrigin[id.server] == nil {
			firstOrigin[id.server] = v
			demands[v] = &demand{}
		}
		demands[firstOrigin[id.server]].add(v.facts)
	}
	for v, d := range demands {
		v.Findings = append(v.Findings, capacity(v.facts, *d)...)
	}
}

// Fix writes a finding's setting with ALTER SYSTEM. Every such setting takes
// effect only when PostgreSQL restarts.
func Fix(ctx context.Context, url string, f Finding) error {
	conn, err := pg.Connect(ctx, url, "check", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	var onCommandLine bool
	err = conn.QueryRow(ctx, `SELECT source = 'command line' FROM pg_settings WHERE name = $1`, f.Setting).Scan(&onCommandLine)
	if err == nil && onCommandLine {
		return fmt.Errorf("%s is set on the server's command line, which beats ALTER SYSTEM; change it there", f.Setting)
	}
	if err == nil {
		_, err = conn.Exec(ctx, "ALTER SYSTEM SET "+pg.Ident(f.Setting)+" = "+pg.Literal(f.Value), pgx.QueryExecModeSimpleProtocol)
	}
	if err != nil {
		return fmt.Errorf("set %s: %w", f.Setting, err)
	}
	return nil
}
