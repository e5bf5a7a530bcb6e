package pg_test

import (
	"testing"

	"satchel/internal/platform/pg"
	"satchel/internal/testbed/testdb"
)

func TestPinnedSettingsBeatTheEnvironmentAndTheURL(t *testing.T) {
	db := testdb.New(t)
	t.Setenv("PGTZ", "Asia/Kolkata")
	t.Setenv("PGOPTIONS", "-c bytea_output=escape")
	for range 20 { // the driver sends settings in no fixed order
		conn, err := pg.Connect(t.Context(), db.URL+"&datestyle=German&INTERVALSTYLE=iso_8601", "test", nil)
		testdb.Must(t, err)
		var got string
		err = conn.QueryRow(t.Context(), `SELECT concat_ws('|', timestamptz '2030-01-02 03:04Z', interval '1 day', 'a'::bytea)`).Scan(&got)
		pg.Close(conn)
		if want := `2030-01-02 03:04:00+00|1 day|\x61`; err != nil || got != want {
			t.Fatalf("got %q (%v), want %q", got, err, want)
		}
	}
}
