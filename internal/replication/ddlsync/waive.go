package ddlsync

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// A replica may have one of the origin's checks already, from a dump or an earlier release. If that could
// refuse rows which the origin has accepted, it is waived: it gains a condition that lets the stream's rows
// pass. It is not dropped, as this database's own tables may share it through a domain or a parent.

// Refusals has the checks here that have refused a stream's rows.
type Refusals map[refusal]bool

// refusal names a check as an error does. The table is empty for a domain's.
type refusal struct{ table, check string }

// Note adds the check that has caused an error, if one has. It reports whether that is new, as another
// attempt may then get further.
func (r *Refusals) Note(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || server.Code != pgerrcode.CheckViolation || server.ConstraintName == "" {
		return false
	}
	check := refusal{table: server.TableName, check: server.ConstraintName}
	if (*r)[check] {
		return false
	}
	if *r == nil {
		*r = Refusals{}
	}
	(*r)[check] = true
	return true
}

// Waiver is a check here that is to be waived.
type Waiver struct {
	catalog.Check
	// Owner is the OID of its table or domain, and Table the name of the first.
	Owner uint32 `json:"owner"`
	Table string `json:"table"`
	// HasDomainLiteral is set if merely reading its definition may run a domain's checks.
	HasDomainLiteral bool `json:"has_domain_literal"`
}

// FindWaivers returns the checks that a table here shares with the origin's, and that are mutable or have refused rows.
func FindWaivers(ctx context.Context, db pg.Querier, local uint32, theirs *catalog.Table, refusals Refusals) ([]Waiver, error) {
	var ofDomains []catalog.Check
	for _, typ := range theirs.Types {
		ofDomains = append(ofDomains, typ.Checks...)
	}
	if len(theirs.Checks)+len(ofDomains) == 0 {
		return nil, nil
	}
	inForce, err := checksInForce(ctx, db, local)
	return slices.DeleteFunc(inForce, func(ours Waiver) bool {
		originals := theirs.Checks
		if ours.Table == "" {
			originals = ofDomains
		}
		isObstacle := ours.Mutable || refusals[refusal{table: ours.Table, check: ours.Name}]
		return !isObstacle || !slices.ContainsFunc(originals, func(original catalog.Check) bool { return mirrors(ours.Check, original) })
	}), err
}

func checksInForce(ctx context.Context, db pg.Querier, table uint32) (checks []Waiver, err error) {
	err = db.QueryRow(ctx, `SELECT satchel_private.checks_in_force($1)`, table).Scan(&checks)
	return checks, err
}

// quotedOrNoise finds what may differ when an expression has been printed and read again.
var quotedOrNoise = regexp.MustCompile(`::` + namePattern + `(?:\.` + namePattern + `)?(?: varying| precision)?|[()\[\] ]|` + stringPattern + `|` + quotedPattern)

// mirrors reports whether a check here is one of the origin's. An immutable one that only has its name may be
// the DBA's stricter rule. Versions print the clock and the session in different words, so there the name decides.
func mirrors(ours, theirs catalog.Check) bool {
	sameWords := without(quotedOrNoise, ours.Definition) == without(quotedOrNoise, theirs.Definition)
	return sameWords || ours.Mutable && ours.Name == theirs.Name
}

// Waive waives checks, inside the open transaction of conn. About names the table whose rows they judge.
func Waive(ctx context.Context, conn *pgx.Conn, about string, waivers []Waiver) error {
	m := &Migration{Request: Request{Conn: conn}}
	return m.waive(ctx, about, waivers)
}

func (m *Migration) waive(ctx context.Context, about string, waivers []Waiver) error {
	for _, w := range waivers {
		w.Waived = true
		definition := qualifyMovedOperators(w.SQL(), w.Operators)
		if w.HasDomainLiteral {
			definition = castLiteralsFromText(definition)
		}
		replace := statement{
			sql:               fmt.Sprintf("SELECT satchel_private.replace_check(%d, %s)", w.OID, pg.Literal(definition)),
			about:             about,
			skipEventTriggers: true,
			remedy:            "drop the check " + w.Name + " here; the primary enforces it",
		}
		announce := statement{sql: fmt.Sprintf("SELECT satchel_private.announce_change(ARRAY[coalesce(pg_partition_root(%[1]d)::oid, %[1]d)])", w.Owner), about: about}
		if err := m.exec(ctx, replace.using(w.Operators), announce); err != nil {
			return err
		}
	}
	return nil
}

// waiveMutableChecks comes before the statements that would have PostgreSQL judge old rows again.
func (m *Migration) waiveMutableChecks(ctx context.Context, t *target) error {
	if t.was == nil || t.local == 0 || t.ancestor {
		return nil
	}
	waivers, err := FindWaivers(ctx, m.Conn, t.local, t.was, nil)
	if err != nil {
		return err
	}
	return m.waive(ctx, t.name(), waivers)
}

// waiveTogether waives a check of one table if the other has it waived, or has had to leave it out.
// PostgreSQL attaches a child only if it has its parent's checks, in the same words.
func (m *Migration) waiveTogether(ctx context.Context, t *target, child, parent *catalog.Table) error {
	for _, theirs := range parent.Checks {
		ours := checkNamed(child.Checks, theirs.Name)
		var strict uint32
		switch {
		case noInherit(theirs):
			continue
		case theirs.Waived && ours != nil && !ours.Waived:
			strict = child.OID
		case !theirs.Waived && ours != nil && ours.Waived:
			strict = parent.OID
		case !theirs.Waived && ours == nil && (theirs.Mutable || slices.Contains(t.failedChecks, theirs.Name)) && checkNamed(t.now.Checks, theirs.Name) != nil:
			strict = parent.OID
		default:
			continue
		}
		inForce, err := checksInForce(ctx, m.Conn, strict)
		if err != nil {
			return err
		}
		waivers := slices.DeleteFunc(inForce, func(w Waiver) bool { return w.Owner != strict || w.Name != theirs.Name })
		if err := m.waive(ctx, t.name(), waivers); err != nil {
			return err
		}
	}
	return nil
}
