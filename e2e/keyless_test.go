package e2e

import (
	"testing"

	"satchel/internal/testbed"
)

func TestKeylessTableIsNotReadForEachRow(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	tables := []string{"extra_column", "triggered", "checked", "owned"}
	for _, table := range tables {
		s.hr.Exec(`CREATE TABLE ` + table + ` (serial int GENERATED ALWAYS AS IDENTITY, person int, seen int);
			INSERT INTO ` + table + ` OVERRIDING SYSTEM VALUE SELECT n / 3, n / 30 + 1, 0 FROM generate_series(0, 899) n`)
	}
	s.Start()
	s.converge()
	s.library.Exec(`
		CREATE ROLE app;
		CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		ALTER TABLE extra_column ADD mine text DEFAULT 'kept';
		ALTER TABLE extra_column ALTER mine DROP DEFAULT;
		ALTER TABLE checked ADD mine text, ADD FOREIGN KEY (person) REFERENCES person;
		ALTER TABLE owned OWNER TO app;
		CREATE TRIGGER pass AFTER UPDATE OR DELETE ON triggered FOR EACH ROW EXECUTE FUNCTION pass();
		CREATE TRIGGER pass AFTER UPDATE OR DELETE ON owned FOR EACH ROW EXECUTE FUNCTION pass();
		ALTER TABLE triggered ENABLE REPLICA TRIGGER pass;
		ALTER TABLE owned ENABLE REPLICA TRIGGER pass`)
	for _, table := range tables {
		// Each row has two that are equal to it, and those get different values.
		s.hr.Exec(`UPDATE ` + table + ` SET seen = (ctid::text::point)[1]::int % 2 + 1, person = person + 1;
			UPDATE ` + table + ` SET seen = seen + 10 WHERE serial < 200;
			UPDATE ` + table + ` SET serial = DEFAULT WHERE serial = 299;
			DELETE FROM ` + table + ` WHERE serial < 100 AND seen = 12`)
	}
	s.library.Node.Wait()
	s.library.Node.Stop() // its sessions report their counts as they end
	for _, table := range tables {
		s.library.Await(`SELECT n_tup_upd >= 700 AND seq_scan < 50 FROM pg_stat_user_tables WHERE relname = '`+table+`'`, "t")
		rows := `SELECT string_agg(concat_ws(' ', serial, person, seen), ',' ORDER BY serial, person, seen) FROM ` + table
		s.library.Expect(rows, s.hr.Text(rows))
	}
	s.library.Expect(`SELECT DISTINCT mine FROM extra_column`, "kept")
}
