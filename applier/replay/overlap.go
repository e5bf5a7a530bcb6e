package replay

import (
	"cmp"
	"context"

	"satchel/applier/batch"
)

// overlap runs f, which applies transactions, so that the server writes each plan while the node makes the next.
// No other attempt may share the database transaction.
func (a *attempt) overlap(f func() error) error {
	a.mayOverlap = true
	err := f()
	a.mayOverlap = false
	// A failure of the earlier plan comes first.
	return cmp.Or(a.awaitWrite(), err)
}

// startWrite carries a plan out in the background. Nothing else may use the writer or its connection until awaitWrite.
func (a *attempt) startWrite(ctx context.Context, plan batch.Plan) {
	written := make(chan error, 1)
	txn := a.txn
	go func() { written <- a.writer.Apply(ctx, plan, txn) }()
	a.written = written
}

func (a *attempt) awaitWrite() error {
	written := a.written
	if written == nil {
		return nil
	}
	a.written = nil
	return <-written
}
