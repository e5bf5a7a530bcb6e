// Package safedelete owns the safe delete: it asks every database that has a table what references some of
// its rows, says whether a delete would be blocked anywhere, and removes those references, deepest first.
//
// Rows are always counted and changed where they are written, so a replica's lag hides nothing. Replicas
// are asked for the foreign keys that they declare, and are waited for. A projection's rows are read through
// it at its primary, so its replica is only sent values that it has. calls.go defines the requests between
// nodes, site.go, declare.go and through.go answer them, and walk.go, descend.go and await.go send them.
// outcome.go decides what happens to the rows found, and steps.go in which order.
package safedelete

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"satchel/internal/admin/control"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/endpoint"
	"satchel/internal/platform/peer"
	"satchel/internal/platform/pg"
)

// Options is what a Service needs of its node.
type Options struct {
	// Databases has the way to each local database, by name.
	Databases map[string]*pg.Target
	Port      *peer.Port
	Endpoint  *endpoint.Server
	// Host returns the node beside a database.
	Host func(database string) (peer.Run, error)
	// Map returns the map that is in force, without the replicas that are not to be asked.
	Map func() placement.Map
	Log *slog.Logger
	// Node is the node's name, and SavedDir the folder for the rows that a cascade saves.
	Node, SavedDir string
}

// Service carries out one node's deletes, and answers for its databases in those of other nodes.
type Service struct {
	o     Options
	sites map[string]*site
}

// Start answers peers and satchel.delete until Close. It connects on first use.
func Start(o Options) *Service {
	s := &Service{o: o, sites: map[string]*site{}}
	for name, target := range o.Databases {
		s.sites[name] = newSite(name, target, o)
	}
	locateCall.serve(s, (*site).locate)
	declareCall.serve(s, (*site).declare)
	sourceCall.serve(s, (*site).source)
	findCall.serve(s, (*site).find)
	changeCall.serve(s, (*site).change)
	saveCall.serve(s, (*site).save)
	endpoint.Handle(o.Endpoint, "delete", s.confirm)
	return s
}

// Close waits for the statements under way.
func (s *Service) Close() {
	for _, site := range s.sites {
		site.close()
	}
}

// attempt is a delete that satchel.delete has tried, and not committed.
type attempt struct {
	Table string         `json:"table"`
	Key   []control.Term `json:"key"`
	// Deleted is set if the foreign keys of its own database let it pass.
	Deleted bool `json:"deleted"`
}

// confirm answers the SQL function satchel.delete, and fails if its delete must be rolled back. The errors
// reach an application, so they contain no row values.
func (s *Service) confirm(ctx context.Context, database string, a attempt) (string, error) {
	locations, err := locateCall.ask(ctx, s, database, tableName(a.Table))
	var found []control.Reference
	if err == nil {
		locations = slices.DeleteFunc(locations, func(h location) bool { return h.Database != database })
		w := s.newWalker(a.Table, locations, a.Key)
		w.inTransaction = true
		w.enforced = a.Deleted
		found, err = w.check(ctx)
	}
	if err != nil {
		return "", &endpoint.Error{Code: endpoint.CodeUnavailable, Message: fmt.Sprintf("cannot delete from %s: %v", a.Table, err),
			Hint: "Nothing was deleted. Try again once `satchel status` shows every site."}
	}
	if err := refusal(a.Table, found); err != nil {
		return "", &endpoint.Error{Code: pgerrcode.ForeignKeyViolation, Message: err.Error(),
			Hint: "Delete or repoint those rows where they are written, or run `satchel delete --cascade`."}
	}
	return "", nil
}

// refusal names the references that block a delete, if any do.
func refusal(table string, found []control.Reference) error {
	var blocking []string
	for _, r := range found {
		if r.Effect == control.Blocks {
			text := fmt.Sprintf("%s of %s in %q (foreign key %s in %s", control.Rows(r.Rows), r.Table, r.Database, r.Constraint, strings.Join(r.DeclaredIn, ", "))
			blocking = append(blocking, strings.TrimSuffix(text+"; "+r.Why, "; ")+")")
		}
	}
	if len(blocking) == 0 {
		return nil
	}
	return fmt.Errorf("cannot delete from %s: it is referenced by %s", table, strings.Join(blocking, ", and by "))
}

// Delete implements control.Node.
func (s *Service) Delete(ctx context.Context, request control.DeleteRequest, watch status.Watcher) (control.Deletion, error) {
	if len(request.Key) == 0 {
		return control.Deletion{}, errors.New("a delete needs at least one column and its value")
	}
	if !strings.Contains(request.Table, ".") {
		request.Table = "public." + request.Table
	}
	locations, err := s.locate(ctx, request)
	if err != nil {
		return control.Deletion{}, fmt.Errorf("%w; nothing was deleted", err)
	}
	d := &deletion{Service: s, DeleteRequest: request, locations: locations, watch: watch}
	if request.Cascade {
		err = d.removeReferences(ctx)
	}
	if err == nil {
		err = d.finish(ctx)
	}
	if err == nil {
		return d.Deletion, nil
	}
	if d.started {
		return d.Deletion, fmt.Errorf("%w; run the command again to finish", err)
	}
	return d.Deletion, fmt.Errorf("%w; nothing was deleted", err)
}

// deletion is one run of the command.
type deletion struct {
	*Service
	control.DeleteRequest
	control.Deletion
	locations []location
	watch     status.Watcher
	// started is set once anything may have been committed.
	started bool
}

// removeReferences deletes or resets all that references the rows. A row is deleted only after those that
// reference it, so the next run finds whatever an interrupted one has left.
func (d *deletion) removeReferences(ctx context.Context) error {
	w := d.newWalker(d.Table, d.locations, d.Key)
	if err := w.walk(ctx, true); err != nil {
		return err
	}
	found := listReferences(w.rowSets)
	if err := refusal(d.Table, found); err != nil {
		d.References = found
		return fmt.Errorf("%w. Repoint them first", err)
	}
	if err := w.requireSaving(ctx); err != nil {
		return err
	}
	steps, err := sortSteps(w.rowSets)
	if err != nil {
		// The rows form a cycle across databases. If ON DELETE actions cover it, a plain delete still works.
		found, failed := d.newWalker(d.Table, d.locations, d.Key).check(ctx)
		if failed != nil || refusal(d.Table, found) != nil {
			return cmp.Or(failed, err)
		}
		return nil
	}
	// Rows that follow a changed key by ON UPDATE have no step of their own.
	if err := d.saveActedOn(ctx, w.rowSets, func(b *rowSet) bool { return b.outcome == updated }); err != nil {
		return err
	}
	for i, step := range steps {
		if err := d.commitStep(ctx, step); err != nil {
			return err
		}
		for _, part := range step {
			behind, err := d.awaitReplicas(ctx, part.link, part.link.settled(part.keys, steps[i+1:]), stepTimeout)
			if err != nil {
				return err
			}
			if len(behind) > 0 {
				d.References = behind
				return refusal(d.Table, behind)
			}
		}
	}
	return nil
}

// finish deletes the rows themselves, after a check that is as late as it can be.
func (d *deletion) finish(ctx context.Context) (err error) {
	w := d.newWalker(d.Table, d.locations, d.Key)
	if d.References, err = w.check(ctx); err != nil {
		return err
	}
	if err := refusal(d.Table, d.References); err != nil {
		if d.Cascade {
			return err
		}
		d.Cascaded = d.preview(ctx)
		return fmt.Errorf("%w. Delete or repoint them where they are written, or add --cascade", err)
	}
	if d.Cascade {
		if err := w.requireSaving(ctx); err != nil {
			return err
		}
		if err := d.saveActedOn(ctx, w.rowSets, func(b *rowSet) bool { return b.outcome.changes() }); err != nil {
			return err
		}
	}
	for _, b := range w.rowSets {
		if b.root {
			if err := d.commitStep(ctx, step{b.asPart()}); err != nil {
				return err
			}
		}
	}
	return nil
}

// preview lists what --cascade would do. The refusal stands without it, so a failure is only logged.
func (d *deletion) preview(ctx context.Context) []control.Reference {
	w := d.newWalker(d.Table, d.locations, d.Key)
	if err := w.walk(ctx, true); err != nil {
		d.o.Log.Warn("cannot list all that a cascade would delete", "table", d.Table, "error", err)
		return nil
	}
	return listReferences(w.rowSets)
}

// commitStep commits one step, and records it.
func (d *deletion) commitStep(ctx context.Context, s step) error {
	if !slices.ContainsFunc(s, func(p part) bool { return p.rows > 0 }) {
		return nil
	}
	request := changeRequest{Save: d.Cascade, Cycle: slices.ContainsFunc(s, func(p part) bool { return p.cycle })}
	for _, p := range s {
		request.Edits = append(request.Edits, p.edit())
	}
	database := s[0].link.child.Database
	result, err := changeCall.ask(ctx, d.Service, database, request)
	if err != nil {
		d.started = true // the step may have committed, with only its answer lost
		return err
	}
	if result.Refusal != "" {
		return fmt.Errorf("%q refuses to change %s: %s", database, s[0].link.label, result.Refusal)
	}
	d.recordSaved(result.Saved)
	for i, n := range result.Rows {
		if n > 0 {
			d.record(control.Removal{Database: database, Table: s[i].link.label, Rows: n, Effect: s[i].outcome.effect()})
		}
	}
	return nil
}

// report sends a line to the command at once, as an interrupted command never gets the summary.
func (d *deletion) report(line string) { d.watch(status.Progress{Step: line}) }

// record reports committed changes, and adds them to the summary.
func (d *deletion) record(r control.Removal) {
	d.started = true
	d.o.Log.Info("satchel delete changed rows", "database", r.Database, "table", r.Table, "rows", r.Rows, "effect", r.Effect)
	d.report(r.String())
	i := slices.IndexFunc(d.Removed, func(o control.Removal) bool {
		return o.Database == r.Database && o.Table == r.Table && o.Effect == r.Effect
	})
	if i >= 0 {
		r.Rows += d.Removed[i].Rows
		d.Removed = slices.Delete(d.Removed, i, i+1)
	}
	d.Removed = append(d.Removed, r)
}
