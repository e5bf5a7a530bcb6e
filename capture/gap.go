package capture

import (
	"encoding/binary"

	"github.com/jackc/pglogrepl"

	"satchel/internal/model/change"
)

// gap is what is known of a stretch of the log that cannot be decoded as text. It is made from the same
// stretch in pgoutput's binary form, which needs no output function and no conversion.
type gap struct {
	// failure says where the gap starts.
	failure *undecodableError
	head    change.Position

	// hasHead is set if the log has the queue's last commit.
	hasHead bool
	// tables has those whose rows or descriptions change in the gap.
	tables map[uint32]bool
	// culprit is the table of the change that failed, or 0.
	culprit uint32
	// last is the gap's last transaction, which ends at end.
	last change.Transaction
	end  uint64

	// changes counts those of the last transaction.
	changes int
}

// gapMessageSize is how much of a message a gap needs, unless it is a truncate.
const gapMessageSize = 26

// add takes the next message.
func (g *gap) add(message []byte) (err error) {
	if len(message) == 0 {
		return errMalformed
	}
	body := message[1:]
	switch kind := pglogrepl.MessageType(message[0]); kind {
	case pglogrepl.MessageTypeBegin:
		g.changes = 0
		g.last, err = parseBegin(body)
	case pglogrepl.MessageTypeCommit:
		g.end, err = parseCommit(body)
		g.hasHead = g.hasHead || g.end == g.head.LSN && g.last.Time == g.head.Time
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		err = g.addRow(body)
	case pglogrepl.MessageTypeTruncate:
		err = g.addTruncate(message)
	}
	return err
}

func (g *gap) addRow(body []byte) error {
	if len(body) < 4 {
		return errMalformed
	}
	table := binary.BigEndian.Uint32(body)
	isCulprit := g.last == g.failure.txn && g.changes == g.failure.changes
	g.changes++
	if table != g.failure.start.descriptionsOID {
		if isCulprit {
			g.culprit = table
		}
		g.addTable(table)
		return nil
	}
	// The described table is the first column, after the tuple's tag and width and the column's tag and length.
	const describedAt = 4 + 1 + 2 + 1 + 4
	if len(body) < describedAt+4 {
		return errMalformed
	}
	g.addTable(binary.BigEndian.Uint32(body[describedAt:]))
	return nil
}

func (g *gap) addTruncate(message []byte) error {
	parsed, err := parseMessage(message)
	if truncate, ok := parsed.(*pglogrepl.TruncateMessage); ok {
		for _, table := range truncate.RelationIDs {
			g.addTable(table)
		}
	}
	return err
}

// addTable passes over the transactions that the queue has.
func (g *gap) addTable(table uint32) {
	if g.last.CommitStart >= g.head.LSN {
		g.tables[table] = true
	}
}
