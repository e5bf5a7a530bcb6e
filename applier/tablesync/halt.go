package tablesync

import (
	"context"
	"maps"

	"satchel/internal/model/catalog"
	"satchel/internal/replication/replica"
)

// haltLaterRounds halts the live tables that wait for a later round. Should that never come, the next copy has them.
func (l *Loader) haltLaterRounds(ctx context.Context) error {
	var waiting []candidate
	for _, r := range l.rounds[1:] {
		waiting = append(waiting, r.tables...)
	}
	return l.halt(ctx, waiting)
}

func (l *Loader) halt(ctx context.Context, tables []candidate) error {
	if len(tables) == 0 {
		return nil
	}
	w := l.writer
	w.Tables = maps.Clone(w.Tables)
	var halted []uint32
	for _, t := range tables {
		if oid := t.Table.OID; w.Tables.IsLive(oid) {
			waiting := *w.Tables[oid]
			waiting.Live = false
			w.Tables[oid] = &waiting
			halted = append(halted, oid)
		}
	}
	return replica.Halt(ctx, w.Tx.Conn.Raw(), w.Origin, halted)
}

// haltTablesLeftBehind deals with the tables that the copy may not mention: those that were lost here,
// and those whose rows are of another history.
func (l *Loader) haltTablesLeftBehind(ctx context.Context) error {
	w := l.writer
	conn, err := w.Tx.Conn.Direct(ctx)
	if err != nil {
		return err
	}
	if err := replica.HaltOtherEpochs(ctx, conn, w.Origin, l.At.Epoch); err != nil {
		return err
	}
	if err := replica.ForgetLost(ctx, conn, l.Lost); err != nil {
		return err
	}
	if !l.Unrelated {
		return nil
	}
	w.Tables = maps.Clone(w.Tables)
	maps.DeleteFunc(w.Tables, func(_ uint32, t *catalog.ReplicaTable) bool { return !t.Live })
	return replica.RequireAdoption(ctx, conn, w.Origin)
}
