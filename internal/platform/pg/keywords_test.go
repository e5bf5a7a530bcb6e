package pg

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestKeywordsDecideTheAttempts(t *testing.T) {
	for text, want := range map[string][]string{
		"hostaddr=127.0.0.2 port=1 sslmode=require":                                  {"127.0.0.2:1 tls"},
		"postgres:///hr?hostaddr=127.0.0.2,::1&port=1&sslmode=require":               {"127.0.0.2:1 tls", "::1:1 tls"},
		"host=db,db port=1,2 hostaddr=127.0.0.2,127.0.0.3 sslmode=verify-full":       {"127.0.0.2:1 tls db", "127.0.0.3:2 tls db"},
		"postgres://db:1/hr?hostaddr=127.0.0.2":                                      {"127.0.0.2:1 tls db", "127.0.0.2:1"},
		"host=/run,a,b hostaddr=,,127.0.0.2 port=1 sslmode=allow":                    {"/run:1", "a:1", "a:1 tls a", "127.0.0.2:1", "127.0.0.2:1 tls b"},
		"host=db port=1 requiressl=1":                                                {"db:1 tls db"},
		"host=/run port=1 sslcrl=/revoked ssl_min_protocol_version=TLSv1.3":          {"/run:1"},
		"host=db port=1 sslmode=require keepalives='' hostaddr='' gssencmode=prefer": {"db:1 tls db"},
	} {
		pool, err := parse(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		var got []string
		for _, a := range attempts(&pool.ConnConfig.Config) {
			attempt := fmt.Sprintf("%s:%d", a.Host, a.Port)
			if a.TLSConfig != nil {
				attempt += " tls"
			}
			if a.TLSConfig != nil && !strings.ContainsAny(a.TLSConfig.ServerName, ".:") {
				attempt = strings.TrimSpace(attempt + " " + a.TLSConfig.ServerName)
			}
			got = append(got, attempt)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestKeywordsThatCannotBeHonouredAreRefusedByName(t *testing.T) {
	for _, keywords := range []string{
		"gssencmode=require", "sslcrl=/revoked sslmode=verify-full", "sslcrldir=/revoked sslmode=verify-ca", "requiressl=1 sslmode=disable",
		"hostaddr=db", "hostaddr=127.0.0.2,127.0.0.3", "keepalives_idle=soon", "ssl_min_protocol_version=SSLv3",
		"ssl_max_protocol_version=TLSv1.2 ssl_min_protocol_version=TLSv1.3",
	} {
		name, _, _ := strings.Cut(keywords, "=")
		_, err := parse("host=db password=hunter2 " + keywords)
		if !errors.Is(err, ErrBadURL) || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", keywords, err)
		}
	}
}

func TestKeywordsComeFromTheStringThenTheServiceThenTheEnvironment(t *testing.T) {
	folder := t.TempDir()
	service := "[hr]\nhost=db\nsslmode=require\nssl_min_protocol_version=TLSv1.2\nkeepalives_idle=5\n"
	if err := os.WriteFile(filepath.Join(folder, "pg_service.conf"), []byte(service), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PGSYSCONFDIR", folder)
	t.Setenv("PGSSLMINPROTOCOLVERSION", "TLSv1.3")
	for text, want := range map[string]uint16{
		"host=db sslmode=require":                     tls.VersionTLS13,
		"postgres://?service=hr":                      tls.VersionTLS12,
		"service=hr ssl_min_protocol_version=TLSv1.1": tls.VersionTLS11,
	} {
		pool, err := parse(text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := pool.ConnConfig.TLSConfig.MinVersion; got != want {
			t.Errorf("%s: the lowest version is %x, want %x", text, got, want)
		}
	}
	t.Setenv("PGGSSENCMODE", "require")
	if _, err := parse("host=db"); !errors.Is(err, ErrBadURL) {
		t.Errorf("PGGSSENCMODE=require: got %v", err)
	}
}

func TestRequirePeer(t *testing.T) {
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	address := listen(t, "unix", filepath.Join(t.TempDir(), "s"))
	for name, isAccepted := range map[string]bool{me.Username: true, "somebody-else": false} {
		conn, err := dial(t, "requirepeer="+name, address)
		if (err == nil) != isAccepted {
			t.Errorf("requirepeer=%s: got %v", name, err)
		}
		if err == nil {
			_ = conn.Close()
		}
	}
}

func listen(t *testing.T, network, address string) net.Addr {
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr()
}

func dial(t *testing.T, keywords string, to net.Addr) (net.Conn, error) {
	pool, err := parse(keywords)
	if err != nil {
		t.Fatal(err)
	}
	return pool.ConnConfig.DialFunc(t.Context(), to.Network(), to.String())
}
