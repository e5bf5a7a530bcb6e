package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/testbed"
)

func TestRemediesForWhatAReplicaHasOfItsOwn(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE room (id int PRIMARY KEY, seats int);
		CREATE TABLE desk (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE desk_hr PARTITION OF desk FOR VALUES FROM (0) TO (10)`)
	s.library.Exec(`CREATE TABLE room (id int PRIMARY KEY, seats int GENERATED ALWAYS AS (id) STORED);
		CREATE TABLE desk (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE desk_own PARTITION OF desk FOR VALUES FROM (10) TO (20);
		INSERT INTO desk VALUES (11)`)
	s.hr.Exec(`INSERT INTO room VALUES (1, 30)`)
	s.Map(testbed.Rule("public.person", "hr", "library"), testbed.Rule("public.room", "hr", "library"), testbed.Rule("public.desk_hr", "hr", "library"))
	s.Start()

	t.Log("a column is generated only here")
	pasteRemedy(t, s.library.Node, "hr", s.library.DB, "seats")
	s.library.Node.Wait()
	s.library.Expect(`SELECT seats FROM room`, "30")

	t.Log("a transaction keeps the keys of a trigger's table from being enforced")
	s.library.Exec(`CREATE TABLE visit (room int REFERENCES desk_own);
		CREATE FUNCTION on_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.visit VALUES (NULL); RETURN NULL; END';
		CREATE TRIGGER on_room AFTER UPDATE ON room EXECUTE FUNCTION on_room(); ALTER TABLE room ENABLE REPLICA TRIGGER on_room`)
	writer := s.library.Connect()
	execOn(t, writer, `BEGIN; INSERT INTO visit VALUES (NULL)`)
	s.hr.Exec(`UPDATE room SET seats = 31`)
	s.blocked("takes a short lock", fmt.Sprintf("pid %d ", writer.PgConn().PID()))
	execOn(t, writer, `COMMIT`)
	s.library.Await(`SELECT seats FROM room`, "31")

	t.Log("a trigger needs the action of a parent that has replicas among its partitions")
	s.library.Exec(`CREATE TABLE booking (desk int REFERENCES desk ON DELETE CASCADE); INSERT INTO booking VALUES (11);
		CREATE OR REPLACE FUNCTION on_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM public.desk_own; RETURN NULL; END'`)
	s.hr.Exec(`UPDATE room SET seats = 32`)
	s.blocked("other partitions of that table are replicas", "NO ACTION")
	s.library.Exec(`ALTER TABLE booking DROP CONSTRAINT booking_desk_fkey, ADD FOREIGN KEY (desk) REFERENCES desk;
		CREATE OR REPLACE FUNCTION on_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM public.booking; DELETE FROM public.desk_own; RETURN NULL; END'`)
	s.library.Await(`SELECT seats, (SELECT count(*) FROM booking) FROM room`, "32|0")
}
