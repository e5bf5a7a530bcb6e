package dashboard

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"satchel/internal/model/status"
)

//go:embed web
var web embed.FS

// contentPolicy lets the page use its own files and nothing else, and makes the
// browser refuse any attempt of a script to turn a string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func (s *Server) routes() http.Handler {
	page := http.NewServeMux()
	page.HandleFunc("/api/status", s.serveStatus)
	page.HandleFunc("/api/tables", s.serveTables)
	page.HandleFunc("/api/locks", s.serveLocks)
	page.HandleFunc("/api/history", s.serveHistory)
	page.HandleFunc("/{$}", serveFile)
	page.HandleFunc("/{file}", serveFile)
	page.HandleFunc("/lib/{library}/{file}", serveFile)

	mux := http.NewServeMux()
	mux.Handle("/", gzhttp.GzipHandler(page))
	mux.Handle("/metrics", metricsHandler(s.currentReport, s.verified))
	mux.HandleFunc("/healthz", s.serveHealth)
	return mux
}

func readOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			header.Set("Allow", "GET, HEAD")
			http.Error(w, "the dashboard is read-only", http.StatusMethodNotAllowed)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// localOnly keeps out a web page whose own name has been pointed at loopback.
// The port is not compared, as an SSH tunnel may change it.
func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		ip, _ := netip.ParseAddr(host)
		if !ip.IsLoopback() && !strings.EqualFold(strings.TrimSuffix(host, "."), "localhost") {
			http.Error(w, "this dashboard listens on loopback and answers only to local names: use localhost, 127.0.0.1 or [::1]", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func serveFile(w http.ResponseWriter, r *http.Request) {
	name := path.Join("web", r.URL.Path)
	if name == "web" {
		name = "web/index.html"
	}
	if info, err := fs.Stat(web, name); err != nil || info.IsDir() {
		http.NotFound(w, r)
		return
	}
	http.ServeFileFS(w, r, web, name)
}

func (s *Server) serveStatus(w http.ResponseWriter, _ *http.Request) {
	report, err := s.currentReport()
	// The node's time lets the page tell ages without trusting the browser's clock.
	reply(w, struct {
		status.Report
		Outages []status.Outage `json:"outages"`
		Now     time.Time       `json:"now"`
	}{report, report.Outages(), time.Now()}, err)
}

func (s *Server) serveTables(w http.ResponseWriter, _ *http.Request) {
	tables, err := s.currentTables()
	reply(w, tables, err)
}

func (s *Server) serveLocks(w http.ResponseWriter, _ *http.Request) {
	locks, _, err := s.locks.get()
	reply(w, locks, err)
}

func (s *Server) serveHistory(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	span, err := time.ParseDuration(query.Get("span"))
	if longest := tiers[len(tiers)-1].span; err != nil || span <= 0 || span > longest {
		http.Error(w, fmt.Sprintf("span must be a duration such as 24h, and at most %gh", longest.Hours()), http.StatusBadRequest)
		return
	}
	past, err := s.history.read(query.Get("origin"), query.Get("replica"), time.Now(), span)
	reply(w, past, err)
}

// serveHealth judges this node alone: another site's absence is normal, and no
// reason to restart this one.
func (s *Server) serveHealth(w http.ResponseWriter, _ *http.Request) {
	report, err := s.currentReport()
	var faults []string
	if err != nil {
		faults = append(faults, err.Error())
	}
	for _, database := range report.Databases {
		if database.Node == report.Node && database.Error != "" {
			faults = append(faults, database.Name+": "+database.Error)
		}
	}
	if len(faults) > 0 {
		http.Error(w, strings.Join(faults, "\n"), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

func reply[T any](w http.ResponseWriter, value T, err error) {
	var body []byte
	if err == nil {
		body, err = json.Marshal(value)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // Only a client that has left makes this fail.
}
