package applier

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// A copy replaces a row that differs by deleting and inserting it, which no unique index
// can refuse. But a replica trigger would pass that delete on to its own tables, where it
// would set off actions or be refused. So where triggers write tables that have keys, a row
// that keeps its identity is updated instead.

// removeOrUpdate deals with the rows that the copy does not have as they are. Staged names
// the copy's columns by place, and values has the expression for each of the shape's columns.
func (l *loading) removeOrUpdate(ctx context.Context, saving bool, staged map[int]string, values []string) error {
	s := l.shape
	inPlace := s.HasTriggers && !s.keyless
	if inPlace {
		if err := l.tx.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM satchel_private.enforced)`).Scan(&inPlace); err != nil {
			return err
		}
	}
	if !inPlace {
		return l.removeSurplus(ctx, saving)
	}
	var ours, theirs, sets, names, sources []string
	for i, c := range s.columns {
		if c.always || slices.ContainsFunc(s.identity, func(id column) bool { return id.place == c.place }) {
			ours, theirs = append(ours, "t."+pg.Ident(c.name)), append(theirs, "t."+staged[c.place])
			continue
		}
		name := fmt.Sprintf("v%d", i)
		sets, names, sources = append(sets, pg.Ident(c.name)+" = u."+name), append(names, name), append(sources, values[i])
	}
	l.tx.queue(`CREATE TEMP TABLE satchel_pairs (ours tid, theirs tid)`)
	l.tx.queue(`GRANT ALL ON pg_temp.satchel_pairs TO PUBLIC`)
	pairs, err := l.count(ctx, fmt.Sprintf(`INSERT INTO pg_temp.satchel_pairs SELECT a.place, b.place
		FROM (SELECT t.ctid, %s FROM ONLY %s%s) AS a(place, identity)
		JOIN (SELECT t.ctid, %s FROM pg_temp.satchel_rows t WHERE t.ctid IN (SELECT theirs FROM pg_temp.satchel_diff)) AS b(place, identity) USING (identity)`,
		rowText(ours), s.sql, surplus, rowText(theirs)))
	if err != nil {
		return err
	}
	l.tx.queue(`DELETE FROM pg_temp.satchel_diff WHERE ours IN (SELECT ours FROM pg_temp.satchel_pairs) OR theirs IN (SELECT theirs FROM pg_temp.satchel_pairs)`)
	if err := l.removeSurplus(ctx, saving); err != nil {
		return err
	}
	if pairs > 0 {
		if err := l.noteReplaced(ctx, saving); err != nil {
			return err
		}
		updated, err := l.count(ctx, fmt.Sprintf(`UPDATE ONLY %s t SET %s
			FROM (SELECT p.ours, %s FROM pg_temp.satchel_pairs p JOIN pg_temp.satchel_rows t ON t.ctid = p.theirs) AS u(place, %s) WHERE t.ctid = u.place`,
			s.sql, strings.Join(sets, ", "), strings.Join(sources, ", "), strings.Join(names, ", ")))
		if err != nil {
			return err
		} else if updated != pairs {
			return &status.Fault{
				Cause:  fmt.Sprintf("cannot load the copy of %s from %q: its triggers skip or change rows that the copy updates", s.name, l.origin),
				Remedy: "disable those triggers until the copy is loaded; it is retried by itself",
			}
		}
	}
	l.outcome.Removed += pairs
	l.outcome.Added += pairs
	l.tx.queue(`DROP TABLE pg_temp.satchel_pairs`)
	return nil
}

// noteReplaced does for the rows that are about to be updated what removeSurplus does for those that it deletes.
func (l *loading) noteReplaced(ctx context.Context, saving bool) error {
	s := l.shape
	stored := catalog.Names(s.Table.Stored())
	q := query{runner: s.Runner, returns: true, sql: "SELECT " + textsOf("t", slices.Concat(s.watched, stored)) +
		" FROM ONLY " + s.sql + " t WHERE t.ctid = ANY (ARRAY(SELECT ours FROM pg_temp.satchel_pairs))"}
	_, err := l.tx.run(ctx, q, func(row change.Row) (err error) {
		if saving {
			if l.outcome.SavedTo, err = l.save(s.sql, stored, s.inputs.readable(stored, row[len(s.watched):])); err != nil {
				return err
			}
		}
		return l.observer.row(row, nil)
	})
	return err
}
