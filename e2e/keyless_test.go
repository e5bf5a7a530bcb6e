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
			INSERT INTO ` + table + ` OVERRIDING SYSTEM VALUE SELECT n / 3, n / 30 + 1, 0 FROM generate_series(0, 299) n`)
	}
	s.Start()
	s.converge()
	s.library.Exec(`
		CREATE ROLE app;
		CREATE TABLE fired (n serial, name text, id int); GRANT ALL ON fired, fired_n_seq TO app;
		CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.fired (name, id) SELECT TG_TABLE_NAME, OLD.serial WHERE OLD.seen = 0;
			RETURN NULL;
		END $$;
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
			UPDATE ` + table + ` SET seen = seen + 10 WHERE serial < 70;
			UPDATE ` + table + ` SET serial = DEFAULT WHERE serial = 99;
			DELETE FROM ` + table + ` WHERE serial < 50 AND seen = 12`)
	}
	s.library.Node.Wait()
	s.library.Node.Stop() // its sessions report their counts as they end
	for _, table := range tables {
		s.library.Await(`SELECT n_tup_upd >= 200 AND seq_scan < 30 FROM pg_stat_user_tables WHERE relname = '`+table+`'`, "t")
		rows := `SELECT string_agg(concat_ws(' ', serial, person, seen), ',' ORDER BY serial, person, seen) FROM ` + table
		s.library.Expect(rows, s.hr.Text(rows))
	}
	s.library.Expect(`SELECT count(*), count(*) FILTER (WHERE id < previous)
		FROM (SELECT id, lag(id) OVER (PARTITION BY name ORDER BY n) AS previous FROM fired) AS calls`, "600|0")
	s.library.Expect(`SELECT DISTINCT mine FROM extra_column`, "kept")
}
