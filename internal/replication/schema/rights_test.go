package schema

import (
	"testing"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

func TestOrdinaryRolesCanOnlyRead(t *testing.T) {
	t.Parallel()
	db := testdb.NewServer(t, localpg.Options{}).Database("hr")
	db.Exec(`CREATE ROLE app LOGIN; ALTER DATABASE hr OWNER TO app; CREATE TABLE t (id int); ALTER TABLE t OWNER TO app;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO app; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app WITH GRANT OPTION;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app`)
	prepare(t, db, primaryOf("public.*"))
	runner := "satchel_sealed." + db.Text(`SELECT satchel_private.owner_runner('t')`)
	app := db.As("app")
	app.Expect(`SELECT count(*) FROM satchel_private.published`, "1")
	for _, sql := range []string{
		`INSERT INTO satchel_private.nested DEFAULT VALUES`,
		`DO $$ BEGIN LOCK satchel_private.published; END $$`,
		`CREATE TRIGGER mine BEFORE UPDATE ON satchel_private.ddl FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()`,
		`CREATE TRIGGER mine AFTER INSERT ON t EXECUTE FUNCTION satchel_private.refuse_write()`,
		`CREATE TABLE satchel_private.mine ()`,
		`SELECT satchel_private.dblink_get_connections()`,
		`SELECT satchel_private.unpublish('t', 1)`,
		`TABLE satchel_sealed.baseline`,
		`DROP FUNCTION ` + runner,
	} {
		app.Fails("42501", sql)
	}
	db.Exec(`GRANT pg_read_all_data TO app`)
	for _, change := range []string{"SECURITY INVOKER", "STRICT", "SET search_path = public"} {
		app.Fails("42501", `ALTER FUNCTION `+runner+` `+change)
	}
}
