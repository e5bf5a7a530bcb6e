package pg_test

import (
	"fmt"
	"strings"
	"testing"

	"satchel/internal/platform/pg"
	"satchel/internal/testbed/testdb"
)

func TestEveryKeywordOfLibpqConnects(t *testing.T) {
	server := testdb.New(t).Server
	keywords := strings.Fields(fmt.Sprintf(`
		host=db.invalid hostaddr=127.0.0.1 port=%d dbname=postgres user=postgres password=%s passfile=/none require_auth=scram-sha-256
		channel_binding=prefer connect_timeout=30 client_encoding=auto options=-cgeqo%%3Doff application_name=a fallback_application_name=b
		keepalives=1 keepalives_idle=30 keepalives_interval=5 keepalives_count=3 tcp_user_timeout=5000 replication=false gssencmode=disable
		sslmode=prefer requiressl=0 sslnegotiation=postgres sslcompression=0 sslcert= sslkey= sslkeylogfile=/none sslpassword=c
		sslcertmode=allow sslrootcert= sslcrl=/none sslcrldir=/none sslsni=1 requirepeer=postgres ssl_min_protocol_version=TLSv1.2
		ssl_max_protocol_version=TLSv1.3 min_protocol_version=3.0 max_protocol_version=latest krbsrvname=postgres gsslib=gssapi
		gssdelegation=0 scram_client_key=ZA scram_server_key=ZQ target_session_attrs=primary load_balance_hosts=random
		oauth_issuer=f oauth_client_id=g oauth_client_secret=h oauth_scope=i`, server.Port, server.Password))
	asKeywords := strings.NewReplacer("%3D", "=", "= ", "='' ").Replace(strings.Join(keywords, " "))
	asURL := "postgres://?" + strings.Join(keywords, "&")
	for _, text := range []string{asKeywords, asURL} {
		conn, err := pg.Connect(t.Context(), text, "test", nil)
		testdb.Must(t, err)
		pg.Close(conn)
		for _, demand := range []string{"channel_binding=require", "require_auth=md5", "requiressl=1"} {
			separator := " "
			if text == asURL {
				separator = "&"
			}
			if conn, err := pg.Connect(t.Context(), text+separator+demand, "test", nil); err == nil {
				pg.Close(conn)
				t.Errorf("%s was ignored", demand)
			}
		}
	}
}
