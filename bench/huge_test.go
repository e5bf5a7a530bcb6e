package bench

import (
	"fmt"
	"testing"

	"satchel/internal/testbed"
)

// BenchmarkHugeValue shows each node's memory for one large text, and for a bytea whose text PostgreSQL cannot
// print at the larger size.
func BenchmarkHugeValue(b *testing.B) {
	for _, megabytes := range []int{50, 500} {
		c := testbed.New(b, testbed.Options{Server: tuned})
		origin, replica, late := c.Site("origin"), c.Site("replica"), c.Site("late")
		exec(b, origin.DB, `CREATE TABLE scan (id int PRIMARY KEY, body text, image bytea)`)
		c.Map(testbed.Rule("public.*", "origin", "replica"))
		c.Start()
		wait(b, replica.Node)
		measure := func(work string, to testbed.Site, start func()) {
			var atReplica float64
			atOrigin := peakHeap([]*testbed.Node{origin.Node}, func() {
				atReplica = peakHeap([]*testbed.Node{to.Node}, func() {
					start()
					wait(b, to.Node)
				})
			})
			const sum = `SELECT string_agg(concat(id, md5(body), md5(image)), ' ' ORDER BY id) FROM scan`
			to.Expect(sum, origin.Text(sum))
			say(fmt.Sprintf("%s of %d MB", work, megabytes), fmt.Sprintf("largest heap %.0f MB at the origin, %.0f MB at the replica", atOrigin, atReplica))
		}
		text := func(letter string, size int) string {
			return fmt.Sprintf(`repeat(repeat('%s', 1000), %d)`, letter, size*1000)
		}
		measure("insert", replica, func() { exec(b, origin.DB, `INSERT INTO scan VALUES (1, `+text("a", megabytes)+`)`) })
		measure("update", replica, func() { exec(b, origin.DB, `UPDATE scan SET body = `+text("b", megabytes)) })
		measure("first copy", late, func() { c.Map(testbed.Rule("public.*", "origin", "replica", "late")) })
		late.Node.Stop()
		megabytes += megabytes / 10
		measure("bytea", replica, func() {
			exec(b, origin.DB, `UPDATE scan SET body = NULL, image = convert_to(`+text("c", megabytes)+`, 'UTF8')`)
		})
	}
}
