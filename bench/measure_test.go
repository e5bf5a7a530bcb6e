package bench

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"satchel/internal/testbed"
)

var rounds = flag.Int("rounds", 3, "how often each measurement is repeated for its median")

// deadline bounds every wait. The harness's own is too short for gigabytes.
const deadline = time.Hour

func long(b *testing.B) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	b.Cleanup(cancel)
	return ctx
}

func exec(b *testing.B, db *testbed.DB, statements ...string) {
	b.Helper()
	for _, sql := range statements {
		_, err := db.Pool().Exec(long(b), sql)
		testbed.Must(b, err)
	}
}

// await polls until a query gives true. Each poll is a statement of its own: a
// snapshot held between them would slow built-in replication down.
func await(b *testing.B, db *testbed.DB, every time.Duration, sql string) {
	b.Helper()
	ctx := long(b)
	for {
		var done bool
		err := db.Pool().QueryRow(ctx, sql).Scan(&done)
		if done {
			return
		} else if ctx.Err() != nil {
			b.Fatalf("%s: %s: %v", db.Name, sql, err)
		}
		time.Sleep(every)
	}
}

// requireEqual compares tables by a sum of row hashes, which needs no sort.
func requireEqual(b *testing.B, origin, replica *testbed.DB, tables ...string) {
	b.Helper()
	for _, table := range tables {
		var sums [2]string
		for i, db := range []*testbed.DB{origin, replica} {
			testbed.Must(b, db.Pool().QueryRow(long(b), `SELECT concat(count(*), ' ', sum(hashtextextended(t::text, 0))) FROM `+table+` t`).Scan(&sums[i]))
		}
		if sums[0] != sums[1] {
			b.Fatalf("%s: %s has %s, %s has %s", table, origin.Name, sums[0], replica.Name, sums[1])
		}
	}
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func quantile[T cmp.Ordered](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

func median[T cmp.Ordered](values []T) T { return quantile(values, 0.5) }

// say prints one line of results, set off from the test runner's own.
func say(work, figures string) { fmt.Printf("\n=> %-52s %s\n", work, figures) }

func sayTimes(work string, ours, theirs []time.Duration) {
	say(work, fmt.Sprintf("Satchel %.2f s, built-in %.2f s: %.2f times as fast",
		median(ours).Seconds(), median(theirs).Seconds(), median(theirs).Seconds()/median(ours).Seconds()))
}

// cpu is the time that processes and their ended children have run. It needs Linux.
func cpu(b *testing.B, pids ...int) (total time.Duration) {
	for _, pid := range pids {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		testbed.Must(b, err)
		for _, thread := range threads {
			var running time.Duration
			if text, err := os.ReadFile(thread); err == nil { // it may just have ended
				_, _ = fmt.Sscan(string(text), &running)
			}
			total += running
		}
	}
	return total
}

func backends(b *testing.B, db *testbed.DB, where string) (pids []int) {
	testbed.Must(b, db.Pool().QueryRow(long(b), `SELECT coalesce(array_agg(pid), '{}') FROM pg_stat_activity WHERE `+where).Scan(&pids))
	return pids
}

// heap reads the bytes of a node's heap that are in use, or 0 if it does not answer.
func heap(n *testbed.Node) float64 {
	response, err := http.Get("http://" + n.Config.Dashboard + "/metrics")
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if value, found := strings.CutPrefix(lines.Text(), "go_memstats_heap_inuse_bytes "); found {
			bytes, _ := strconv.ParseFloat(value, 64)
			return bytes
		}
	}
	return 0
}

// peak samples while work runs, and returns the highest value.
func peak(sample func() float64, work func()) (highest float64) {
	done := make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for {
			highest = max(highest, sample())
			select {
			case <-done:
				return
			case <-time.After(250 * time.Millisecond):
			}
		}
	})
	func() {
		defer close(done)
		work()
	}()
	sampler.Wait()
	return highest
}

// peakHeap is the largest heap of any of the nodes while work runs, in MB.
func peakHeap(nodes []*testbed.Node, work func()) float64 {
	return peak(func() (largest float64) {
		for _, n := range nodes {
			largest = max(largest, heap(n))
		}
		return largest
	}, work) / 1e6
}

// wait is `satchel wait` without the harness's deadline.
func wait(b *testing.B, n *testbed.Node) {
	b.Helper()
	result, err := n.Node.Run(long(b), "wait", "--timeout", deadline.String())
	if err != nil || result.Code != 0 {
		b.Fatalf("%s: %v\n%s", n.Name, err, result.Output())
	}
}
