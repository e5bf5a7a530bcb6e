package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/platform/memory"
	"satchel/internal/testbed"
)

// Values of this size take a way of their own through the queue, the link and the writer.
func TestHugeValuesArrive(t *testing.T) {
	t.Parallel()
	huge := func(letter string) string {
		return fmt.Sprintf(`repeat(repeat('%s', 1024), %d)`, letter, memory.Huge/1024+1)
	}
	s := startTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE scan (id int PRIMARY KEY, body text); CREATE TABLE keyless (body text)`)
	s.converge()
	same := func() {
		s.library.Node.Wait()
		const sums = `SELECT concat_ws(' ', (SELECT string_agg(id || md5(body), ' ' ORDER BY id) FROM scan), (SELECT string_agg(md5(body), ' ') FROM keyless))`
		s.library.Expect(sums, s.hr.Text(sums))
	}

	// The replica reads these from the queue's file, and refuses the first for a while.
	s.library.Node.Stop()
	s.library.Exec(`ALTER TABLE scan ADD CONSTRAINT short CHECK (length(body) < 100)`)
	s.hr.Exec(`INSERT INTO scan VALUES (1, ` + huge("a") + `), (2, NULL); INSERT INTO keyless VALUES (` + huge("b") + `)`)
	awaitSlot(s.hr.DB)
	s.library.Node.Start()
	s.blocked("short")
	s.library.Exec(`ALTER TABLE scan DROP CONSTRAINT short`)
	same()

	// Another role's code makes the writes go through a runner.
	s.library.Exec(`CREATE ROLE archivist; ALTER TABLE scan OWNER TO archivist;
		CREATE FUNCTION is_fine(int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN true; END';
		ALTER FUNCTION is_fine OWNER TO archivist; ALTER TABLE scan ADD CHECK (is_fine(id))`)
	s.hr.Exec(`UPDATE scan SET body = ` + huge("c") + ` WHERE id = 2; DELETE FROM keyless`)
	same()
}
