package applier

import (
	"fmt"

	"satchel/internal/model/change"
)

// cursor reads an inbox. It is a value: a copy goes back to where it was made.
type cursor struct {
	inbox *inbox
	// next is the number of the frame that records are the rest of, or if there are none, of the frame to load.
	next    int
	frame   frame
	records []byte
	// at is the position after the last whole transaction that was read.
	at change.Position
	// more, if set, gives the frames of a transaction that is still arriving.
	more func(n int) (frame, error)
}

// load moves to the next frame that has records, and reports whether there is one.
func (c *cursor) load() (bool, error) {
	for len(c.records) == 0 {
		f, ok := c.inbox.frame(c.next)
		var err error
		if c.more != nil {
			if f, err = c.more(c.next); err != nil {
				return false, err
			}
		} else if !ok {
			return false, nil
		}
		if c.frame = f; !f.Idle() {
			if c.records, err = f.records(); err != nil {
				return false, err
			}
		}
		c.leaveIfDone()
	}
	return true, nil
}

func (c *cursor) leaveIfDone() {
	if len(c.records) == 0 {
		c.next, c.at, c.records, c.frame = c.next+1, c.frame.Last, nil, frame{}
	}
}

// peek returns the next transaction, if all of it has arrived.
func (c *cursor) peek() (txn change.Transaction, ok bool, err error) {
	if ok, err = c.load(); !ok {
		return txn, false, err
	}
	r, _, err := change.Next(c.records)
	if err == nil && r.Kind != change.Begin {
		err = change.ErrMalformed
	} else if err == nil {
		txn, err = r.Begin()
	}
	if err == nil && txn.CommitStart < c.at.LSN {
		err = fmt.Errorf("%w: transaction %d came twice", change.ErrMalformed, txn.XID)
	}
	return txn, err == nil, err
}

// extent returns the number of frames of the transaction that peek found, and whether it changes the schema.
func (c *cursor) extent() (frames int, schema bool) {
	for f, ok := c.frame, true; ok; f, ok = c.inbox.frame(c.next + frames) {
		if frames, schema = frames+1, schema || f.Schema; !f.Open {
			break
		}
	}
	return frames, schema
}

// transaction passes the records inside the transaction that peek found to each.
func (c *cursor) transaction(txn change.Transaction, each func(change.Record) error) error {
	for {
		if ok, err := c.load(); err != nil {
			return err
		} else if !ok {
			return change.ErrMalformed
		}
		r, rest, err := change.Next(c.records)
		if err == nil && r.Kind == change.Commit {
			c.at, err = r.Commit(c.frame.After.Epoch, txn)
		} else if err == nil && r.Kind != change.Begin {
			err = each(r)
		}
		if err != nil {
			return err
		}
		c.records = rest
		if c.leaveIfDone(); r.Kind == change.Commit {
			return nil
		}
	}
}
