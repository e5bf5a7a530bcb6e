package applier

import (
	"errors"
	"testing"

	"satchel/internal/testbed/testdb"
)

// The transaction's context goes on, as when another stream loads the copy in its search.
func TestCancelledResyncDoesNotCommit(t *testing.T) {
	t.Parallel()
	w := newTwin(t)
	w.Exec(`CREATE TABLE person AS SELECT 1 AS id; INSERT INTO satchel_private.stream (origin) VALUES ('hr')`)
	order := &resyncOrder{done: make(chan struct{})}
	s := &stream{db: w.applier, origin: "hr", order: order, copy: &tableCopy{order: order}}
	tx, err := w.applier.begin(t.Context(), false)
	testdb.Must(t, err)
	tx.start()
	tx.queue(`DELETE FROM public.person`)
	b := s.newBatch(tx, folded)
	s.answer(order, nil, errors.New("cancelled"))
	err = tx.finish(t.Context(), b)
	tx.end()
	if !errors.Is(err, errStaleCopy) {
		t.Errorf("got %v, want the copy to be given up", err)
	}
	w.Expect(`TABLE person`, "1")
}
