package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

var moves = flag.Int("moves", 10, "how many moves BenchmarkMove makes in each case")

// commitsAround is how many commits before and after a move are measured with it.
const commitsAround = 200

// moveCase is some tables that move together. Each write adds one row to the first.
type moveCase struct {
	name, work          string
	tables              []string
	schema, fill, write string
}

func oneTable(name string, rows int) moveCase {
	return moveCase{
		name:   name,
		work:   fmt.Sprintf("a table of %d rows", rows),
		tables: []string{"slip"},
		schema: `CREATE TABLE slip (id bigserial PRIMARY KEY, amount int NOT NULL)`,
		fill:   fmt.Sprintf(`INSERT INTO slip (amount) SELECT generate_series(1, %d)`, rows),
		write:  `INSERT INTO slip (amount) VALUES (1)`,
	}
}

var relatedTables = moveCase{
	name:   "related",
	work:   "4 related tables and a partitioned one",
	tables: []string{"invoice", "customer", "product", "item", "entry"},
	schema: `
		CREATE TABLE customer (id serial PRIMARY KEY, invoices int NOT NULL);
		CREATE TABLE product (id serial PRIMARY KEY, price int NOT NULL);
		CREATE TABLE invoice (id bigserial PRIMARY KEY, customer int NOT NULL REFERENCES customer);
		CREATE TABLE item (id bigserial PRIMARY KEY, invoice bigint NOT NULL REFERENCES invoice, product int NOT NULL REFERENCES product);
		CREATE TABLE entry (id bigserial PRIMARY KEY, invoice bigint NOT NULL) PARTITION BY HASH (id);
		CREATE TABLE entry_0 PARTITION OF entry FOR VALUES WITH (MODULUS 4, REMAINDER 0);
		CREATE TABLE entry_1 PARTITION OF entry FOR VALUES WITH (MODULUS 4, REMAINDER 1);
		CREATE TABLE entry_2 PARTITION OF entry FOR VALUES WITH (MODULUS 4, REMAINDER 2);
		CREATE TABLE entry_3 PARTITION OF entry FOR VALUES WITH (MODULUS 4, REMAINDER 3)`,
	fill: `
		INSERT INTO customer (invoices) SELECT 1 FROM generate_series(1, 1000);
		INSERT INTO product (price) SELECT generate_series(1, 1000);
		INSERT INTO invoice (customer) SELECT id FROM customer;
		INSERT INTO item (invoice, product) SELECT id, customer FROM invoice;
		INSERT INTO entry (invoice) SELECT id FROM invoice`,
	write: `
		WITH buyer AS (UPDATE customer SET invoices = invoices + 1 WHERE id = (SELECT 1 + floor(random() * 1000)::int) RETURNING id),
			sale AS (INSERT INTO invoice (customer) SELECT id FROM buyer RETURNING id, customer),
			sold AS (INSERT INTO item (invoice, product) SELECT id, customer FROM sale)
		INSERT INTO entry (invoice) SELECT id FROM sale`,
}

// BenchmarkMove shows how long writes pause when a primary moves, back and forth between two servers. The pause is
// the longest gap between two commits of one client, from before the map's edit until the old primary has caught up.
func BenchmarkMove(b *testing.B) {
	for _, m := range []moveCase{oneTable("small", 1000), oneTable("large", 2_000_000), relatedTables} {
		b.Run(m.name, m.measure)
	}
}

func (m moveCase) measure(b *testing.B) {
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned})
	from, to := c.Site("hr"), c.Site("finance")
	// Satchel creates no foreign keys at a replica, and promote asks for them.
	exec(b, to.DB, m.schema)
	exec(b, from.DB, m.schema, m.fill)
	c.Map(testbed.Rule("public.*", from.Name, to.Name))
	c.Start()
	wait(b, to.Node)
	for _, site := range []testbed.Site{from, to} {
		exec(b, site.DB, `VACUUM ANALYZE`, `CHECKPOINT`)
	}
	count := `SELECT count(*) FROM ` + m.tables[0]
	rows := from.Int(count)

	var pauses, changeOvers []time.Duration
	for range *moves {
		client := startMovingClient(b, m.write, from, to)
		client.awaitCommits(b)
		c.Map(testbed.Rule("public.*", to.Name, from.Name))
		run(b, to.Node, "promote")
		client.awaitCommits(b)
		wait(b, from.Node)
		testbed.Must(b, client.stop())
		pauses = append(pauses, client.longestGap)
		changeOvers = append(changeOvers, client.changeOver)
		rows += client.commits.Load()
		wait(b, from.Node)
		from, to = to, from
	}
	from.Expect(count, fmt.Sprint(rows))
	requireEqual(b, from.DB, to.DB, m.tables...)
	say("move of "+m.work, fmt.Sprintf("writes pause %s; from the last at one site to the first at the other, %s", medianAndMost(pauses), medianAndMost(changeOvers)))
}

func medianAndMost(times []time.Duration) string {
	return fmt.Sprintf("%d ms in the median and %d ms at most", median(times).Milliseconds(), slices.Max(times).Milliseconds())
}

// movingClient writes without a break, and tries the other site at once on 25006.
type movingClient struct {
	commits atomic.Int64
	// stop lets the write that is under way end. The gaps may be read after it.
	stop       func() error
	longestGap time.Duration
	// changeOver is the gap between the last commit at one site and the first at the other.
	changeOver time.Duration
}

func startMovingClient(b *testing.B, sql string, first, second testbed.Site) *movingClient {
	ctx := long(b)
	conns := [2]*pgx.Conn{first.Connect(), second.Connect()}
	// The first statement of a session is slow, also where it is refused.
	_, err := conns[1].Exec(ctx, sql)
	if testdb.SQLState(err) != "25006" {
		b.Fatalf("%s does not refuse writes with 25006: %v", second.Name, err)
	}
	client := &movingClient{}
	var isStopped atomic.Bool
	ended := make(chan error, 1)
	go func() {
		err := client.write(ctx, sql, conns, &isStopped)
		ended <- errors.Join(err, conns[0].Close(ctx), conns[1].Close(ctx))
	}()
	client.stop = sync.OnceValue(func() error {
		isStopped.Store(true)
		return <-ended
	})
	b.Cleanup(func() { testbed.Must(b, client.stop()) })
	return client
}

func (c *movingClient) write(ctx context.Context, sql string, conns [2]*pgx.Conn, isStopped *atomic.Bool) error {
	var last time.Time
	at, lastAt := 0, 0
	for !isStopped.Load() {
		_, err := conns[at].Exec(ctx, sql)
		if testdb.SQLState(err) == "25006" {
			at = 1 - at
			continue
		}
		if err != nil {
			return err
		}
		now := time.Now()
		if !last.IsZero() {
			c.longestGap = max(c.longestGap, now.Sub(last))
		}
		if at != lastAt {
			c.changeOver = now.Sub(last)
		}
		last, lastAt = now, at
		c.commits.Add(1)
	}
	return nil
}

func (c *movingClient) awaitCommits(b *testing.B) {
	want := c.commits.Load() + commitsAround
	testbed.Eventually(b, func() error {
		if got := c.commits.Load(); got < want {
			return fmt.Errorf("the client has made %d commits, want %d", got, want)
		}
		return nil
	})
}
