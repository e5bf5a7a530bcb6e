package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"satchel/internal/admin/config"
	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/projector"
)

// An origin's projections share rowsTime for trying their rows, within these bounds for each.
const (
	rowsTime                    = 20 * time.Second
	leastRowsTime, mostRowsTime = 100 * time.Millisecond, 3 * time.Second
)

// Trial is the outcome for one projection, at one of the node's databases. Each finding starts with its file and line.
type Trial struct {
	// Passed says what was found in order. It is empty after a problem, and at a replica.
	Passed   string
	Findings []Finding
}

// TryProjections tries each projection at those of its databases that are beside this node, and reports as it goes.
func TryProjections(ctx context.Context, c *config.Config, verdicts []Verdict, report func(Trial)) {
	t := trials{file: c, report: report, sent: map[*placement.Projection][]catalog.Column{}}
	// Origins come first, as they tell which columns a replica's table must take.
	for _, try := range []func(context.Context, string) error{t.atOrigin, t.atReplica} {
		for _, v := range verdicts {
			if !v.Reached() || v.IsStandby() || AnyFatal(usable(v.facts)) {
				continue
			}
			if err := try(ctx, v.Database); err != nil && ctx.Err() == nil {
				report(Trial{Findings: []Finding{{
					Fatal:   true,
					Problem: fmt.Sprintf("%s: cannot try the projections of %q: %s", c.Where("databases", v.Database), v.Database, oneLine(err)),
					Remedy:  "run `satchel check` again when the database is less busy",
				}}})
			}
		}
	}
}

type trials struct {
	file   *config.Config
	report func(Trial)
	// sent has the columns of the projections that have passed at their origin.
	sent map[*placement.Projection][]catalog.Column
}

func (t trials) atOrigin(ctx context.Context, database string) error {
	rules := t.file.Tables.ProjectionsAt(database)
	if len(rules) == 0 {
		return nil
	}
	checker, err := projector.NewChecker(ctx, t.file.Databases[database], t.file.Tables)
	if err != nil {
		return err
	}
	defer checker.Close()
	limit := min(max(rowsTime/time.Duration(len(rules)), leastRowsTime), mostRowsTime)
	for _, rule := range rules {
		trial, err := t.try(ctx, checker, rule, limit)
		if mistake := projector.AsMistake(err); mistake != nil {
			problem := strings.TrimSuffix(mistake.Cause+": "+mistake.Detail, ": ")
			trial.Findings = append(trial.Findings, Finding{Fatal: true, Problem: problem, Remedy: mistake.Remedy})
		} else if err != nil {
			return err
		}
		t.report(trial)
	}
	return nil
}

func (t trials) try(ctx context.Context, checker *projector.Checker, rule placement.Rule, limit time.Duration) (Trial, error) {
	checked, err := checker.Check(ctx, rule)
	if err != nil {
		return Trial{}, err
	}
	t.sent[rule.Projection] = checked.Columns
	trial := Trial{Findings: judgeSource(t.file.Tables, rule, checked)}
	passed := fmt.Sprintf("projection %s of %s in %s: %s", rule.Target(), rule.Projection.From, rule.Primary, strings.Join(catalog.Names(checked.Columns), ", "))
	err = checker.TryRows(ctx, checked, limit)
	if errors.Is(err, projector.ErrOutOfTime) || errors.Is(err, projector.ErrTableBusy) {
		passed += fmt.Sprintf(" (not all rows were tried, as %v)", err)
	} else if err != nil {
		return trial, err
	}
	if !AnyFatal(trial.Findings) {
		trial.Passed = passed
	}
	return trial, nil
}

// judgeSource finds what is amiss with a projection that its origin can make.
func judgeSource(m placement.Map, rule placement.Rule, checked *projector.Checked) (findings []Finding) {
	p := rule.Projection
	for _, name := range p.LocalColumns {
		if slices.Contains(catalog.Names(checked.Columns), name) {
			findings = append(findings, Finding{
				Fatal:   true,
				Problem: fmt.Sprintf("%s: %s is in local_columns, and the projection %s sends a column of that name", p.Lines.LocalColumns, name, rule.Target()),
				Remedy:  "take it out of local_columns, or give the projection a list of columns without it",
			})
		}
	}
	if len(checked.Children) > 0 {
		findings = append(findings, Finding{
			Problem: fmt.Sprintf("%s: the projection %s has only the rows of %s itself, and none of the tables that inherit from it (%s)",
				p.Lines.From, rule.Target(), p.From, placement.Brief(checked.Children)),
			Remedy: "give each of those a projection of its own, if its rows are wanted",
		})
	}
	for _, replica := range rule.Replicas {
		isSentByWildcard := func(t placement.Table) bool {
			return m.Flows(rule.Primary, replica, t) && !m.Role(rule.Primary, t).Exact
		}
		if i := slices.IndexFunc(checked.Sources, isSentByWildcard); i >= 0 {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("%s: a wildcard in [[tables]] also sends %s whole to %q, with all that the projection %s withholds",
					p.Lines.From, checked.Sources[i].Path[0], replica, rule.Target()),
				Remedy: fmt.Sprintf("add %q to that rule's exclude, or to its match if that is meant", p.From),
			})
		}
	}
	return findings
}

func (t trials) atReplica(ctx context.Context, database string) error {
	rules := t.file.Tables.ProjectionsInto(database)
	if len(rules) == 0 {
		return nil
	}
	conn, err := pg.Connect(ctx, t.file.Databases[database], "check", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	for _, rule := range rules {
		family, err := projector.ReadFamily(ctx, conn, rule.Target())
		if err != nil {
			return err
		}
		target := target{rule: rule, database: database, sent: t.sent[rule.Projection]}
		t.report(Trial{Findings: target.judge(family)})
	}
	return nil
}
