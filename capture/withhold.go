package capture

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/copyformat"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
)

// A table with a value that cannot be read is withheld, so that the others flow. It counts as uncaptured, is
// left out of copies, and is taken out of the publication. Once it can be read, the audit publishes it again,
// and its replicas take a copy.
//
// None of this is stored. After a restart the table is published, and the copy finds the value again.

const (
	// A withheld table is read again after leastRest, or after restFactor times as long as the last try took.
	leastRest, restFactor = 2 * time.Second, 5
	// A table that stops the decoding twice in repeatWithin is withheld at once, or it could do so faster
	// than copies are made.
	repeatWithin = time.Minute
)

// withheldTable is a table, and the COPY that must succeed for it to flow again.
type withheldTable struct {
	finding schema.Finding
	read    string
}

// withheldTables is safe for concurrent use.
type withheldTables struct {
	mu     sync.Mutex
	tables map[uint32]withheldTable
}

func (w *withheldTables) list() []withheldTable {
	w.mu.Lock()
	defer w.mu.Unlock()
	var list []withheldTable
	for _, oid := range slices.Sorted(maps.Keys(w.tables)) {
		list = append(list, w.tables[oid])
	}
	return list
}

func (w *withheldTables) add(t *catalog.Table, read string, cause error) {
	fault := &status.Fault{
		Cause:  t.String() + " has a value that PostgreSQL cannot send",
		Detail: "it has a value that PostgreSQL cannot send: " + pg.Explain(cause),
		Remedy: "change or delete that value, or take the table out of the map; other tables flow, and this one is then copied by itself",
	}
	finding := schema.Finding{OID: t.OID, Table: t.Table, Published: true, Withheld: true, Fault: fault}
	for _, parent := range t.Parents {
		finding.Ancestors = append(finding.Ancestors, parent.OID)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tables == nil {
		w.tables = map[uint32]withheldTable{}
	}
	w.tables[t.OID] = withheldTable{finding: finding, read: read}
}

func (w *withheldTables) remove(oid uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.tables, oid)
}

// clear is for a new epoch, in which the OIDs may be those of other tables.
func (w *withheldTables) clear() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.tables)
}

// Withhold stops capturing a table until the COPY that has failed with cause succeeds.
func (c *Capture) Withhold(ctx context.Context, t *catalog.Table, read string, cause error) error {
	c.auditor.withheld.add(t, read, cause)
	// Replicas must be told before the first change is missed.
	if err := c.Audit(ctx); err != nil {
		return err
	}
	return suspend(ctx, c.DB, t.OID)
}

// suspend takes a table out of the publication. If it is busy, that is left to retryWithheld.
func suspend(ctx context.Context, db pg.Querier, table uint32) error {
	err := schema.Suspend(ctx, db, table)
	if pg.Code(err) == pgerrcode.LockNotAvailable {
		return nil
	}
	return err
}

// noteCulprit withholds a table if it has stopped the decoding shortly before too. It is called between runs,
// and each begins with an audit.
func (c *Capture) noteCulprit(ctx context.Context, table uint32, cause error) error {
	maps.DeleteFunc(c.culprits, func(_ uint32, when time.Time) bool { return time.Since(when) > repeatWithin })
	_, isRepeat := c.culprits[table]
	c.culprits[table] = time.Now()
	if !isRepeat {
		return nil
	}
	var entry catalog.Entry
	err := c.DB.QueryRow(ctx, `SELECT entry FROM satchel_private.published WHERE rel = $1::oid`, table).Scan(&entry)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	t := &entry.Table
	format := copyformat.Binary
	if slices.ContainsFunc(t.Stored(), func(c catalog.Column) bool { return !c.Portable() }) {
		format = copyformat.Text
	}
	read := "COPY " + pg.Columns(t.SQL(), catalog.Names(t.Stored())) + " TO STDOUT (" + format.Option() + ")"
	c.auditor.withheld.add(t, read, cause)
	return suspend(ctx, c.DB, table)
}

// retryWithheld lets each withheld table flow again once it can be read, until ctx ends.
func (c *Capture) retryWithheld(ctx context.Context) {
	for rest := leastRest; wake.After(ctx, rest); {
		began := time.Now()
		for _, table := range c.auditor.withheld.list() {
			if c.mayFlow(ctx, table) {
				c.Log.Info("a table that could not be read is tried again", "table", table.finding.Name())
				c.auditor.withheld.remove(table.finding.OID)
			}
		}
		rest = max(leastRest, restFactor*time.Since(began))
	}
}

// mayFlow reports whether a table can be read, or has been altered or unmapped so that the COPY says nothing
// about it. It must be out of the publication then, as its return is what makes replicas take a copy.
func (c *Capture) mayFlow(ctx context.Context, table withheldTable) bool {
	conn, err := c.Target.Connect(ctx, "copy", pg.Settings{"lock_timeout": "250ms"})
	if err != nil {
		return false
	}
	defer pg.Close(conn)
	var isPublished bool
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM satchel_private.published WHERE rel = $1::oid)`, table.finding.OID).Scan(&isPublished)
	if err != nil || !isPublished {
		return err == nil
	}
	_, err = conn.PgConn().CopyTo(ctx, io.Discard, table.read)
	wasAltered := pgerrcode.IsSyntaxErrororAccessRuleViolation(pg.Code(err)) || pg.Code(err) == pgerrcode.InvalidSchemaName
	// A migration puts the table back in the publication, so it is taken out whatever the outcome.
	return schema.Suspend(ctx, conn, table.finding.OID) == nil && (err == nil || wasAltered)
}
