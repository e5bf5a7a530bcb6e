package pg

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/internal/model/status"
)

// clientKeywords are libpq's keywords that the driver does not know, and would send to the server as
// settings. Each has the environment variable that stands in for it, if that matters here.
var clientKeywords = map[string]string{
	"hostaddr":                 "PGHOSTADDR",
	"keepalives":               "",
	"keepalives_idle":          "",
	"keepalives_interval":      "",
	"keepalives_count":         "",
	"tcp_user_timeout":         "",
	"requirepeer":              "PGREQUIREPEER",
	"requiressl":               "PGREQUIRESSL",
	"ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
	"ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",

	// These are refused where they ask for protection.
	"gssencmode": "PGGSSENCMODE",
	"sslcrl":     "PGSSLCRL",
	"sslcrldir":  "PGSSLCRLDIR",

	// A connection is no less safe without these.
	"fallback_application_name": "",
	"gssdelegation":             "",
	"gsslib":                    "",
	"load_balance_hosts":        "",
	"oauth_client_id":           "",
	"oauth_client_secret":       "",
	"oauth_issuer":              "",
	"oauth_scope":               "",
	"replication":               "",
	"scram_client_key":          "",
	"scram_server_key":          "",
	"sslcompression":            "",
	"sslkeylogfile":             "",
}

// keywords has the values of clientKeywords. An empty one counts as not given.
type keywords map[string]string

// takeKeywords moves libpq's own keywords out of the settings for the server.
func takeKeywords(settings map[string]string) keywords {
	taken := keywords{}
	for name, variable := range clientKeywords {
		value, given := settings[name]
		if !given {
			value = os.Getenv(variable)
		}
		taken[name] = value
		delete(settings, name)
	}
	return taken
}

func badKeyword(name, problem, remedy string) error {
	return &status.Fault{Cause: fmt.Sprintf("the connection's %s %s", name, problem), Remedy: remedy, Err: ErrBadURL}
}

// parse reads a connection string as libpq does.
func parse(text string) (*pgxpool.Config, error) {
	text = withSystemServices(text)
	pool, err := pgxpool.ParseConfig(text)
	if err != nil {
		return nil, ErrBadURL
	}
	given := takeKeywords(pool.ConnConfig.RuntimeParams)
	if given["hostaddr"] != "" {
		pool, err = parseWithAddresses(text, strings.Split(given["hostaddr"], ","))
		if err != nil {
			return nil, err
		}
		takeKeywords(pool.ConnConfig.RuntimeParams)
	}
	config := &pool.ConnConfig.Config
	if err := given.secure(config); err != nil {
		return nil, err
	}
	config.DialFunc, err = given.dialer()
	return pool, err
}

// override returns a connection string in which one keyword has another value.
func override(text, keyword, value string) string {
	if !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") {
		return fmt.Sprintf("%s %s='%s'", text, keyword, strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value))
	}
	separator := "?"
	if strings.Contains(text, "?") {
		separator = "&"
	}
	return strings.TrimRight(text, "&") + separator + keyword + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

// withSystemServices names the system's service file if the string can be read only with that. The driver
// looks in the user's file alone.
func withSystemServices(text string) string {
	if _, err := pgconn.ParseConfig(text); err == nil {
		return text
	}
	folder := cmp.Or(os.Getenv("PGSYSCONFDIR"), "/etc/postgresql-common")
	return override(text, "servicefile", filepath.Join(folder, "pg_service.conf"))
}

// attempts lists the ways to connect, in the order in which the driver tries them.
func attempts(config *pgconn.Config) []*pgconn.FallbackConfig {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	return append([]*pgconn.FallbackConfig{first}, config.Fallbacks...)
}

func setAttempts(config *pgconn.Config, list []*pgconn.FallbackConfig) {
	config.Host = list[0].Host
	config.Port = list[0].Port
	config.TLSConfig = list[0].TLSConfig
	config.Fallbacks = list[1:]
}

func isSocket(host string) bool { return filepath.IsAbs(host) }

// parseWithAddresses connects to the addresses in place of the hosts, whose names still serve for
// certificates and the password file. A host without an address is looked up as usual.
func parseWithAddresses(text string, addresses []string) (*pgxpool.Config, error) {
	hosts, err := hostsFor(text, addresses)
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.ParseConfig(override(text, "host", strings.Join(hosts, ",")))
	if err != nil {
		return nil, ErrBadURL
	}
	all := attempts(&pool.ConnConfig.Config)
	// The driver tries a socket once. Depending on sslmode it tries every other host twice, with and without TLS.
	triesTwice := len(all) > len(hosts)
	rest := all
	for i, host := range hosts {
		tries := 1
		if triesTwice && !isSocket(host) {
			tries = 2
		}
		for _, attempt := range rest[:tries] {
			attempt.Host = cmp.Or(addresses[i], host)
		}
		rest = rest[tries:]
	}
	setAttempts(&pool.ConnConfig.Config, all)
	return pool, nil
}

// hostsFor returns a host for each address. The address itself takes the place of a socket's folder, which
// is also the default host, or the driver would not use TLS.
func hostsFor(text string, addresses []string) ([]string, error) {
	plain, err := pgconn.ParseConfig(override(text, "sslmode", "disable")) // which has one attempt for each host
	if err != nil {
		return nil, ErrBadURL
	}
	var hosts []string
	for _, attempt := range attempts(plain) {
		hosts = append(hosts, attempt.Host)
	}
	if len(hosts) == 1 && (isSocket(hosts[0]) || hosts[0] == "localhost") {
		hosts = slices.Repeat(hosts, len(addresses))
	}
	if len(hosts) != len(addresses) {
		return nil, badKeyword("hostaddr", "has not as many entries as its host", "give one address for each host")
	}
	for i, address := range addresses {
		if address == "" {
			continue
		}
		if _, err := netip.ParseAddr(address); err != nil {
			return nil, badKeyword("hostaddr", "is not an IP address", "give a name as host")
		}
		if isSocket(hosts[i]) {
			hosts[i] = address
		}
	}
	return hosts, nil
}

// secure applies the keywords about encryption, and refuses those that ask for protection which the driver
// cannot give.
func (k keywords) secure(config *pgconn.Config) error {
	if !slices.Contains([]string{"", "disable", "prefer"}, k["gssencmode"]) {
		return badKeyword("gssencmode", "must be disable or prefer, as Satchel has no GSSAPI encryption",
			"set gssencmode=disable, and use a Unix socket or sslmode=verify-full")
	}
	all := attempts(config)
	if k["requiressl"] == "1" {
		all = slices.DeleteFunc(all, func(a *pgconn.FallbackConfig) bool { return a.TLSConfig == nil && !isSocket(a.Host) })
		if len(all) == 0 {
			return badKeyword("requiressl", "contradicts its sslmode", "take one of them out")
		}
		setAttempts(config, all)
	}
	for _, attempt := range all {
		if attempt.TLSConfig == nil {
			continue
		}
		if err := k.restrictTLS(attempt.TLSConfig); err != nil {
			return err
		}
	}
	return nil
}

func (k keywords) restrictTLS(config *tls.Config) (err error) {
	checksCertificate := !config.InsecureSkipVerify || config.VerifyPeerCertificate != nil || config.VerifyConnection != nil
	for _, name := range []string{"sslcrl", "sslcrldir"} {
		if checksCertificate && k[name] != "" {
			return badKeyword(name, "cannot be honoured, as Satchel reads no revocation lists",
				fmt.Sprintf("use a Unix socket; or set %s to nothing, and trust only the server's own certificate with sslrootcert", name))
		}
	}
	config.MinVersion, err = k.tlsVersion("ssl_min_protocol_version")
	if err != nil {
		return err
	}
	config.MaxVersion, err = k.tlsVersion("ssl_max_protocol_version")
	if err != nil {
		return err
	}
	if config.MaxVersion != 0 && config.MaxVersion < cmp.Or(config.MinVersion, tls.VersionTLS12) {
		return badKeyword("ssl_max_protocol_version", "is below its ssl_min_protocol_version", "raise it, or take it out")
	}
	return nil
}

// tlsVersion returns zero for the default.
func (k keywords) tlsVersion(name string) (uint16, error) {
	versions := map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}
	version, known := versions[strings.ToLower(k[name])]
	if !known {
		return 0, badKeyword(name, "is not a version of TLS", "write TLSv1.2 or TLSv1.3")
	}
	return version, nil
}
