package publisher

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
)

// compare answers questions about one snapshot for as long as the replica asks.
// It holds no lock while it waits for the next.
func (r *subscription) compare(ctx context.Context, l duplex, _ wire.Route) error {
	if _, fault := r.health(); fault != nil {
		return fault
	}
	if r.guest != nil {
		release, err := take(ctx, r.allowance.comparing, r.allowance.snapshots, "comparisons")
		if err != nil {
			return err
		}
		defer release()
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, maxGuestComparison)
		defer cancel()
		defer time.AfterFunc(maxGuestComparison, l.interrupt).Stop()
	}
	s, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	defer pg.Close(s.conn)
	tables, err := r.listTables(ctx, s.conn)
	if err != nil {
		return err
	}
	allowed := oids(tables)
	for _, p := range s.projections {
		allowed = append(allowed, p.Table.OID)
	}
	if err := reply(l, wire.MessageFrame, wire.Barrier{At: s.at, Tables: allowed}); err != nil {
		return err
	}
	isAllowed := setOf(allowed)
	asked := map[uint32]int{}
	for {
		question, err := wire.ReceiveWithin[wire.Question](l.in, l.limits)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if !isAllowed[question.OID] {
			return mapMismatch(r.Route)
		}
		asked[question.OID]++
		if r.guest != nil && asked[question.OID] > maxGuestQuestions {
			return tooMuch("a guest has asked too often about one table", "run the command again")
		}
		answer, err := s.answer(ctx, question)
		if errors.Is(err, pg.ErrTableChanged) {
			return &wire.Refusal{State: status.Streaming, Cause: err.Error(), Remedy: "run the command again"}
		}
		if err != nil {
			return err
		}
		if err := reply(l, wire.MessageFrame, answer); err != nil {
			return err
		}
	}
}

func (s *snapshot) answer(ctx context.Context, q wire.Question) (answer digest.Answer, err error) {
	if p := s.projection(q.OID); p != nil {
		err = s.readProjection(ctx, p, func(conn *pgconn.PgConn, rows digest.Source) (err error) {
			answer, err = answerFrom(ctx, conn, rows, q)
			return err
		})
		return answer, err
	}
	found, err := readDescriptions(ctx, s.conn, []uint32{q.OID})
	if err != nil {
		return answer, err
	}
	table := &found[0].Table
	if err := s.lockTable(ctx, table); err != nil {
		return answer, err
	}
	source := digest.SourceOf(table)
	if q.Generated {
		source = digest.Whole(table)
	}
	err = s.read(ctx, source, func(conn *pgconn.PgConn) (err error) {
		answer, err = answerFrom(ctx, conn, source, q)
		return err
	})
	if err != nil {
		return answer, err
	}
	return answer, s.unlockTable(ctx, table)
}

func answerFrom(ctx context.Context, conn *pgconn.PgConn, source digest.Source, q wire.Question) (answer digest.Answer, err error) {
	source.AsPrinted = !q.Unicode
	if len(q.Ranges) > 0 {
		answer, err = source.Rows(ctx, conn, q.Of, q.Ranges)
	} else {
		answer, err = source.Sums(ctx, conn)
		answer = answer.Compact()
	}
	answer.Generated = source.Generated
	answer.Unicode = q.Unicode
	return answer, err
}
