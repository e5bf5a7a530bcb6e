package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/testbed"
	"satchel/internal/testbed/wiretap"
)

// All that web must not learn has "hush" in it. What it is given has "shown". Any member may learn the names of tables.
const createPatients = `
	CREATE TYPE hush_type AS ENUM ('hush_label', 'hush_other_label');
	CREATE TYPE ward AS ENUM ('shown_label');
	CREATE DOMAIN hush_domain AS text CHECK (VALUE <> 'hush_domain_check');
	CREATE FUNCTION hush_function(text) RETURNS bool IMMUTABLE LANGUAGE sql AS $$SELECT $1 <> 'hush_body'$$;
	CREATE TABLE insurer (hush_id text PRIMARY KEY);
	INSERT INTO insurer VALUES ('hush_default');
	CREATE TABLE patient (
		id text, name text DEFAULT 'shown_default' CHECK (name <> 'shown_check'), ward ward, story text,
		hush_column hush_domain DEFAULT 'hush_default' REFERENCES insurer,
		hush_kind hush_type DEFAULT 'hush_label',
		hush_phone text DEFAULT 'shown_area hush_rest_of_phone',
		hush_digits text DEFAULT '1',
		hush_listing text DEFAULT 'hush_public',
		hush_large text DEFAULT repeat('hush_large ', 1000),
		hush_serial serial,
		initial text GENERATED ALWAYS AS (left(name || hush_column || 'hush_expression', 3)) STORED,
		PRIMARY KEY (id) INCLUDE (hush_kind),
		CHECK (hush_column <> 'hush_check'),
		CONSTRAINT hush_both CHECK (name <> hush_column),
		UNIQUE (name, hush_serial));
	ALTER TABLE patient ALTER hush_large SET STORAGE EXTERNAL;
	COMMENT ON COLUMN patient.hush_column IS 'hush_comment';
	CREATE INDEX ON patient (name) WHERE name <> 'shown_predicate';
	CREATE INDEX hush_index ON patient (name) WHERE hush_column <> 'hush_predicate';
	CREATE INDEX ON patient (name) INCLUDE (hush_column);
	CREATE INDEX ON patient ((name || hush_phone));
	INSERT INTO patient (id, name, story) VALUES ('shown_key', 'shown_in_copy', repeat('shown_in_large_copy ', 100));
	INSERT INTO patient (id, name, hush_listing) VALUES ('hush_key', 'hush_row', 'hush_private');

	CREATE TABLE visit (id text, hush_clinic text, note text, PRIMARY KEY (id, hush_clinic)) PARTITION BY LIST (hush_clinic);
	CREATE TABLE visit_open PARTITION OF visit FOR VALUES IN ('hush_open');
	CREATE TABLE visit_closed PARTITION OF visit FOR VALUES IN ('hush_closed');
	INSERT INTO visit VALUES ('hush_visit', 'hush_open', 'shown_note'), ('hush_visit', 'hush_closed', 'hush_note')`

func listedPatients() placement.Projection {
	return placement.Projection{
		From:    "public.patient",
		Columns: []string{"id", "name", "ward", "story", "initial", "left(hush_phone, 10) AS area", "hush_kind = 'hush_label' AS is_usual"},
		Where:   "hush_listing = 'hush_public' AND hush_digits::int > 0 AND hush_function(name) /* hush_remark */",
	}
}

// tappedSites has all that web's node receives recorded. Only hr's file says what the projections give.
type tappedSites struct {
	projectionSites
	tap *wiretap.Tap
}

func newTappedSites(t *testing.T) tappedSites {
	t.Helper()
	c := testbed.New(t, testbed.Options{})
	s := projectionSites{Cluster: c, t: t, hr: c.Site("hr"), web: c.Site("web")}
	s.hr.Exec(createPatients)
	s.web.Node.Map(patientRules(placement.Projection{From: "public.patient"}, placement.Projection{From: "public.visit"})...)
	return tappedSites{s, c.Tap(s.web.Node)}
}

func patientRules(patients, visits placement.Projection) []placement.Rule {
	return []placement.Rule{testbed.Projection("public.listed", patients, "hr", "web"), testbed.Projection("public.notes", visits, "hr", "web")}
}

func (s tappedSites) give(patients placement.Projection) {
	s.t.Helper()
	s.hr.Node.Map(patientRules(patients, placement.Projection{From: "public.visit", Columns: []string{"note"}, Where: "hush_clinic = 'hush_open'"})...)
}

// find returns each place at which web has received something that matches, after the layers that it came in.
func (s tappedSites) find(text string) (places []string) {
	s.t.Helper()
	received, err := s.tap.Received()
	testbed.Must(s.t, err)
	around := regexp.MustCompile(`(?s).{0,100}` + regexp.QuoteMeta(text) + `.{0,100}`)
	for _, r := range received {
		if bytes.Contains(r.Data, []byte(text)) {
			places = append(places, fmt.Sprintf("%s: %q", r.Layers, around.Find(r.Data)))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(places)))
}

// heard is the control: it requires that the tap has seen the texts, inside those layers.
func (s tappedSites) heard(layers string, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		testbed.Eventually(s.t, func() error {
			places := s.find(text)
			if !slices.ContainsFunc(places, func(place string) bool { return strings.HasPrefix(place, layers) }) {
				return fmt.Errorf("%q was not seen in %q, but in %q", text, layers, places)
			}
			return nil
		})
	}
}

// unheard requires that web has received none of the texts, even after it has asked for hr's status.
func (s tappedSites) unheard(texts ...string) {
	s.t.Helper()
	s.web.Node.Run("status", "--tables")
	for _, text := range texts {
		if places := s.find(text); len(places) > 0 {
			s.t.Fatalf("web has received %q:\n%s", text, strings.Join(places, "\n"))
		}
	}
}

// refuses requires that the stream blocks, and that web's commands fail.
func (s tappedSites) refuses(words ...string) {
	s.t.Helper()
	s.blocked(words...)
	s.web.Node.Exits(1, "wait", "--timeout", "300ms")
	s.web.Node.Run("check")
}

func TestProjectionWithholdsAllElse(t *testing.T) {
	t.Parallel()
	s := newTappedSites(t)
	s.give(listedPatients())
	s.Start()
	s.converge()
	s.heard("http zstd", "shown_in_large_copy")
	s.heard("http base64 gzip", "shown_label", "shown_default", "shown_check", "shown_predicate")
	s.heard("gossip", "hr@")

	s.streams(`
		INSERT INTO patient (id, name, story) VALUES ('a', 'first', repeat('shown_in_stream ', 100));
		INSERT INTO patient (id, name, hush_listing) VALUES ('hush_b', 'hush_name', 'hush_private'), ('hush_c', 'hush_name', NULL);
		UPDATE patient SET id = id || '_moved', story = 'hush_story' WHERE id LIKE 'hush%';
		UPDATE patient SET id = 'hush_as_it_leaves', name = 'hush_as_it_leaves', hush_listing = 'hush_private' WHERE id = 'a';
		UPDATE patient SET id = 'shown_as_it_enters', name = 'entered', story = NULL, hush_listing = 'hush_public' WHERE id = 'hush_b_moved';
		DELETE FROM patient WHERE id = 'hush_c_moved';
		INSERT INTO visit VALUES ('hush_second', 'hush_open', 'moves');
		UPDATE visit SET hush_clinic = 'hush_closed', note = 'hush_moved' WHERE note = 'moves';
		INSERT INTO patient (id, name, hush_listing) SELECT 'hush_' || n, 'hush_many', 'hush_private' FROM generate_series(1, 100) n;
		SELECT pg_logical_emit_message(true, 'hush_prefix', 'hush_message');
		ALTER TABLE patient ADD hush_added text DEFAULT 'hush_missing', ADD CHECK (hush_added <> 'hush_new_check'),
			ADD CHECK (name <> 'shown_new_check');
		CREATE INDEX ON patient (hush_added);
		ALTER TABLE patient RENAME hush_added TO hush_renamed;
		CREATE TABLE visit_new PARTITION OF visit FOR VALUES IN ('hush_new');`)
	s.heard("http zstd", "shown_in_stream")
	s.heard("http", "shown_as_it_enters", "shown_new_check")
	s.hr.Exec(`ALTER TYPE hush_type ADD VALUE 'hush_new_label'`)
	s.converge()
	s.unheard("hush")
	s.heard("http", `"backlogs"`)

	tamper(s.web.DB, `DELETE FROM listed; DELETE FROM notes`)
	testbed.Must(t, testbed.Mentions(s.web.Node.Exits(1, "verify"), "shown_key"))
	s.web.Node.Exits(0, "verify", "--repair")
	s.unheard("hush")

	// A new epoch has digests of the tables, and of the projections.
	s.hr.Node.Stop()
	s.hr.Await(`SELECT bool_or(active) FROM pg_replication_slots`, "f")
	s.hr.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)
	s.hr.Node.Start()
	s.converge()
	s.heard("http base64 gzip", strings.Fields(s.hr.Text(`SELECT digest FROM satchel_sealed.baseline WHERE rel::oid < 16384`))...)
	s.unheard("hush", s.hr.Text(`SELECT digest FROM satchel_sealed.baseline WHERE rel = 'patient'::regclass`))

	s.hr.Exec(`UPDATE patient SET hush_digits = 'hush_not_a_number' WHERE id = 'shown_key'`)
	s.refuses("22P02")
	s.web.Node.Run("verify")
	s.hr.Node.AwaitLog("hush_not_a_number")
	s.hr.Exec(`UPDATE patient SET hush_digits = '1' WHERE id = 'shown_key'`)
	s.converge()

	s.hr.Exec(`ALTER TABLE patient DROP hush_digits`)
	s.refuses("where uses a column")
	s.heard("http", "where uses a column")
	s.hr.Exec(`ALTER TABLE patient ADD hush_digits text DEFAULT '1'`)
	s.converge()
	s.unheard("hush")

	// Neither does a mistake in hr's file go to web in the file's words.
	for _, item := range []string{"upper(hush_misspelt) AS area", "hush_unknown(name) AS area", "'hush_constant'::int AS area"} {
		wrong := listedPatients()
		wrong.Columns[5] = item
		s.give(wrong)
		s.web.Node.Exits(1, "wait", "--timeout", "300ms")
		s.unheard("hush")
	}
	s.give(listedPatients())
	s.converge()
	s.refusedFile(`where = "hush_unclosed`)
	s.unheard("hush")
}

// refusedFile has hr's node read its file with a wrong line at the end.
func (s tappedSites) refusedFile(line string) {
	s.t.Helper()
	node := s.hr.Node
	file, err := os.ReadFile(node.ConfigFile())
	testbed.Must(s.t, errors.Join(err, os.WriteFile(node.ConfigFile(), append(file, line+"\n"...), 0o600)))
	testbed.Must(s.t, node.Process().Signal(syscall.SIGHUP))
	node.AwaitLog("the file was refused")
}

// While web is away, it is given less. What is taken back has "withdrawn" in it.
func TestNarrowedProjectionSendsNothingOld(t *testing.T) {
	t.Parallel()
	s := newTappedSites(t)
	s.hr.Exec(`ALTER TABLE patient ADD first text, ADD second text, ADD third text`)
	given := listedPatients()
	given.Columns = append(given.Columns, "first", "second", "third")
	s.give(given)
	s.Start()
	s.converge()

	dropColumn := func() { given.Columns = slices.Clone(given.Columns[:len(given.Columns)-1]) }
	dropRows := func() {
		given.Where = fmt.Sprintf("name NOT LIKE 'withdrawn%d%%' AND %s", len(given.Where), given.Where)
	}
	returns := func() {
		s.tap.Forget()
		s.tap.CutAt("")
		s.Start()
		s.converge()
		s.unheard("hush", "withdrawn")
	}
	write := func(id string) {
		s.hr.Exec(fmt.Sprintf(`INSERT INTO patient (id, name) VALUES ('withdrawn %[1]s', 'withdrawn%[2]d');
			INSERT INTO patient (id, name, %[3]s) VALUES ('shown %[1]s', 'stays', 'withdrawn value')`, id, len(given.Where), given.Columns[len(given.Columns)-1]))
	}

	s.web.Node.Stop()
	write("in the backlog")
	awaitSlot(s.hr.DB)
	dropColumn()
	dropRows()
	s.give(given)
	returns()
	s.heard("http", "shown in the backlog")

	for _, restarts := range []bool{false, true} {
		s.web.Node.Stop()
		write(fmt.Sprint("in the spool ", restarts))
		s.hr.Exec(`ALTER TABLE patient ALTER story TYPE text USING story || ''`)
		tamper(s.web.DB, `DELETE FROM listed WHERE id = 'shown in the backlog'`) // an equal table would not be sent
		s.tap.CutAt(`"offset":`)
		s.web.Node.Start()
		testbed.Eventually(t, func() error {
			if s.tap.Cuts() == 0 {
				return errors.New("web has not asked for a spooled copy")
			}
			return nil
		})
		s.web.Node.Stop()
		if restarts {
			s.hr.Node.Stop()
		}
		dropColumn()
		dropRows()
		s.give(given)
		returns()
		s.heard("http", fmt.Sprint("shown in the spool ", restarts))
	}
}
