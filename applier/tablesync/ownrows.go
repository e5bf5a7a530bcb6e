package tablesync

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/semaphore"

	"satchel/applier/receive"
	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/digest"
)

// OwnRows implements receive.OwnRows. It may guess which table and columns here stand for the origin's, and
// may lose something in a cast: a row is used only if it comes out as the origin has it.
type OwnRows struct {
	Target   *pg.Target
	LongJobs *semaphore.Weighted
	// Known are the stream's tables, which are of Epoch.
	Known catalog.ReplicaTables
	Epoch uint64
	// Fault words a failure to use the database.
	Fault func(error) error

	conn *pgx.Conn
	// found has the tables with rows, by the origin's OIDs.
	found map[uint32]ownTable
}

// ownTable is a table here, with the origin's description that it is named after.
type ownTable struct {
	namesake
	namedAfter catalog.Table
}

func (o *OwnRows) connect(ctx context.Context) (err error) {
	if o.conn != nil {
		return nil
	}
	if err := o.LongJobs.Acquire(ctx, 1); err != nil {
		return err
	}
	if o.conn, err = o.Target.Connect(ctx, "copy", pg.Settings{"lock_timeout": "3s"}); err != nil {
		o.LongJobs.Release(1)
		return o.Fault(err)
	}
	return nil
}

// Release implements receive.OwnRows.
func (o *OwnRows) Release() {
	if o.conn != nil {
		pg.Close(o.conn)
		o.conn = nil
		o.LongJobs.Release(1)
	}
}

// Find implements receive.OwnRows.
func (o *OwnRows) Find(ctx context.Context, m *wire.Manifest) (map[uint32]bool, error) {
	tables := slices.DeleteFunc(slices.Clone(m.Tables), func(t wire.Copied) bool { return t.Total == nil })
	for i, t := range tables {
		if known := o.Known[t.Table.OID]; known != nil && o.Epoch == m.At.Epoch {
			tables[i].Table = known.Table
		}
	}
	if err := o.connect(ctx); err != nil {
		return nil, err
	}
	namesakes, err := findNamesakes(ctx, o.conn, tables)
	if err != nil {
		return nil, o.explain(err, "one of the tables")
	}
	o.found = map[uint32]ownTable{}
	hasRows := map[uint32]bool{}
	for i, t := range tables {
		o.found[t.Table.OID] = ownTable{namesake: namesakes[i], namedAfter: t.Table}
		hasRows[t.Table.OID] = !namesakes[i].IsEmpty
	}
	return hasRows, nil
}

// Write implements receive.OwnRows.
func (o *OwnRows) Write(ctx context.Context, t wire.Copied, w io.Writer) error {
	if err := o.connect(ctx); err != nil {
		return err
	}
	err := o.copyOut(ctx, t, w)
	if err == nil {
		return nil
	}
	o.Release() // that ends any transaction
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if isUnfit(pg.Code(err)) {
		return fmt.Errorf("%w: SQLSTATE %s", receive.ErrUnreadable, pg.Code(err))
	}
	return o.explain(err, t.Table.String())
}

// isUnfit reports whether an error of the server would come again, as it is about the table or its values.
func isUnfit(code string) bool {
	isPassing := pgerrcode.IsConnectionException(code) || pgerrcode.IsOperatorIntervention(code) || pgerrcode.IsInsufficientResources(code) ||
		pgerrcode.IsTransactionRollback(code) || code == pgerrcode.LockNotAvailable
	return code != "" && !isPassing
}

func (o *OwnRows) explain(err error, table string) error {
	if _, isFiles := errors.AsType[*os.PathError](err); isFiles {
		return err
	}
	if pg.Code(err) != pgerrcode.LockNotAvailable {
		return o.Fault(err)
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("cannot compare %s with its copy, as another session keeps it locked", table),
		Remedy: "let that transaction end; pg_locks names it",
		Err:    err,
	}
}

func (o *OwnRows) copyOut(ctx context.Context, t wire.Copied, w io.Writer) error {
	conn := o.conn.PgConn()
	copyFrom := func(source string) error {
		_, err := conn.CopyTo(ctx, w, "COPY "+source+" TO STDOUT ("+t.Format()+")")
		return err
	}
	here := o.found[t.Table.OID]
	names, values := here.columnsFor(t)
	if len(names) == len(values) {
		return copyFrom(pg.Columns(here.namedAfter.SQL(), names))
	}
	if err := conn.Exec(ctx, `BEGIN`).Close(); err != nil {
		return err
	}
	query := "SELECT " + strings.Join(values, ", ") + " FROM ONLY " + here.namedAfter.SQL()
	if err := digest.Contain(ctx, conn, query, func(rows string) error { return copyFrom("(" + rows + ")") }); err != nil {
		return err
	}
	return conn.Exec(ctx, `ROLLBACK`).Close()
}

// columnsFor returns an item of a select list for each of the copy's columns, and the names of those that need no more than that.
func (here ownTable) columnsFor(t wire.Copied) (names, values []string) {
	for i, c := range t.Table.Stored() {
		name := c.Name
		if earlier := here.namedAfter.Column(c.Num); earlier != nil && here.Columns[earlier.Name] != 0 {
			name = earlier.Name
		}
		value := pg.Ident(name)
		typ, exists := here.Columns[name]
		switch {
		case exists && (!t.Binary || typ == c.TypeOID):
			names = append(names, name)
		case exists:
			value += "::" + copiedType(t, c)
		case c.Missing != nil:
			value = pg.Literal(*c.Missing) + "::" + copiedType(t, c)
		default:
			value = "NULL::" + copiedType(t, c)
		}
		values = append(values, fmt.Sprintf("%s AS value_%d", value, i))
	}
	return names, values
}

// copiedType is a type that COPY writes as it does the origin's column.
func copiedType(t wire.Copied, c catalog.Column) string {
	if !t.Binary {
		return "pg_catalog.text"
	}
	typ, _ := builtIn.TypeForOID(c.TypeOID) // it has every portable type
	return pg.Ident("pg_catalog", typ.Name)
}
