package safedelete

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"satchel/internal/admin/control"
	"satchel/internal/model/constraint"
	"satchel/internal/model/xmltext"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/saved"
)

// rowSaver writes the file of one step. It creates the file when it finds the first row.
type rowSaver struct {
	site *site
	file *saved.File
	// joint is set if the rows may reference each other in a cycle, and so must be restored by one statement.
	joint bool
	// deleted has the rows that have been saved whole, by table and ctid, as several edits may select one row.
	deleted map[[2]string]bool
	// rows counts what the edits have selected.
	rows int64
}

func (s *site) newRowSaver(joint bool) *rowSaver {
	return &rowSaver{site: s, joint: joint, deleted: map[[2]string]bool{}}
}

// add saves the rows of an edit. With lock, they then stay as they are until the transaction ends.
func (r *rowSaver) add(ctx context.Context, tx pgx.Tx, e edit, except []selection, lock bool) error {
	st := &statement{site: r.site, tx: tx}
	c, err := st.bindExcept(ctx, e.selection, except)
	if err != nil {
		return err
	}
	table := saved.Table{SQL: c.table}
	change := saved.Change{Columns: e.Sets, ToNull: e.To == constraint.SetNull}
	err = tx.QueryRow(ctx, `SELECT * FROM satchel_private.saved_columns($1)`, st.tables[0]).Scan(&table.Columns, &change.Key, &change.Defaults)
	if err != nil {
		return err
	}
	var inputs map[string]struct {
		XML *xmltext.Layout `json:"xml"`
	}
	if err := tx.QueryRow(ctx, `SELECT satchel_private.inputs($1)`, st.tables[0]).Scan(&inputs); err != nil {
		return err
	}
	texts := []string{"t.ctid::text"}
	for _, name := range table.Columns {
		texts = append(texts, textOf(name))
	}
	st.sql = fmt.Sprintf("SELECT ARRAY[%s] FROM ONLY %s t WHERE EXISTS (SELECT FROM %s WHERE %s)", strings.Join(texts, ", "), c.table, c.keys, c.condition)
	each := func(row []*string) error {
		place := *row[0]
		values := row[1:]
		for i, name := range table.Columns {
			// A changed row is found again by its values as they are printed.
			if layout := inputs[name].XML; layout != nil && values[i] != nil && len(e.Sets) == 0 {
				values[i] = new(string(layout.Input([]byte(*values[i]))))
			}
		}
		if err := r.write(table, change, place, values); err != nil {
			return fmt.Errorf("cannot save the rows of %s: %w; see that %s can be written and has room", e.Table, err, r.site.savedDir)
		}
		return nil
	}
	if !lock {
		return st.read(ctx, each)
	}
	st.sql += " FOR UPDATE"
	return st.write(ctx, each)
}

func (r *rowSaver) write(table saved.Table, change saved.Change, place string, row saved.Row) (err error) {
	if r.file == nil {
		if r.file, err = saved.Create(r.site.savedDir, r.site.name+"-delete"); err != nil {
			return err
		}
	}
	if len(change.Columns) > 0 {
		r.rows++
		return r.file.Update(table, change, row)
	}
	if !r.joint {
		r.rows++
		return r.file.Insert(table, row)
	}
	id := [2]string{table.SQL, place}
	if r.deleted[id] {
		return nil
	}
	r.deleted[id] = true
	r.rows++
	return r.file.InsertJointly(table, row)
}

// keep makes the file durable, and returns where it is, or nil if there were no rows.
func (r *rowSaver) keep() (*control.SavedFile, error) {
	if r.file == nil {
		return nil, nil
	}
	if err := r.file.Sync(); err != nil {
		return nil, fmt.Errorf("cannot save the rows: %w; see that %s can be written and has room", err, r.site.savedDir)
	}
	r.file.Keep()
	file := &control.SavedFile{Node: r.site.node, Database: r.site.name, Path: r.file.Path()}
	r.site.log.Info("satchel delete saved rows", "database", file.Database, "file", file.Path)
	return file, nil
}

// save saves rows that a declared action is about to delete or change.
func (s *site) save(ctx context.Context, request saveRequest) (file *control.SavedFile, _ error) {
	saver := s.newRowSaver(true)
	defer func() { saver.file.Close() }()
	err := s.inTransaction(ctx, func(tx pgx.Tx) (err error) {
		if err := saver.add(ctx, tx, request.Edit, request.Except, false); err != nil {
			return err
		}
		file, err = saver.keep()
		return err
	})
	return file, err
}

// textOf is the text of a column of t. A cast to text could be a function of the type's owner.
func textOf(column string) string {
	return pg.TextOf("t." + pg.Ident(column))
}

// requireSaving refuses a cascade that has rows at a node of a release that would not save them.
func (w *walker) requireSaving(ctx context.Context) error {
	asked := map[string]bool{}
	for _, b := range w.rowSets {
		child := b.link.child
		if b.asPart().rows == 0 || asked[child.Database] {
			continue
		}
		asked[child.Database] = true
		answer, err := w.askKeys(ctx, child.Database, declareRequest{target: child})
		if err != nil {
			return err
		}
		if !answer.Saves {
			return fmt.Errorf("the node beside %q runs an older Satchel, which cannot save the rows of %s first. "+
				"Upgrade it, or run the command at that node, where nothing is saved", child.Database, b.link.label)
		}
	}
	return nil
}

// saveActedOn saves the rows of the chosen row sets, which ON DELETE and ON UPDATE actions are about to
// delete or change. It saves children before parents, as the steps of a cascade do.
func (d *deletion) saveActedOn(ctx context.Context, rowSets []*rowSet, chosen func(*rowSet) bool) error {
	var below []*rowSet
	for _, b := range slices.Backward(rowSets) {
		if b.root || b.link.leader != nil || !chosen(b) || b.asPart().rows == 0 {
			continue
		}
		request := saveRequest{Edit: b.asPart().edit()}
		if b.outcome == updated {
			request.Edit.reset = b.changed
		}
		// A row that is saved whole elsewhere is not saved again.
		for _, other := range rowSets {
			if other.outcome == deleted && other.link.child == b.link.child && (other.root || slices.Contains(below, other)) {
				request.Except = append(request.Except, other.link.selection(other.asPart().keys))
			}
		}
		below = append(below, b)
		file, err := saveCall.ask(ctx, d.Service, b.link.child.Database, request)
		if err != nil {
			return err
		}
		d.recordSaved(file)
	}
	return nil
}

func (d *deletion) recordSaved(file *control.SavedFile) {
	if file != nil {
		d.Saved = append(d.Saved, *file)
		d.report(file.String())
	}
}
