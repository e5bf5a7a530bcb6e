package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"satchel/internal/model/status"
)

var paths = []string{"/", "/app.js", "/lib/uplot/LICENSE", "/api/status", "/api/tables", "/api/locks", "/api/history?origin=hr&replica=library&span=1h", "/metrics", "/healthz"}

func TestOnlyLocalNamesAreAnswered(t *testing.T) {
	s := start(t, campuses(), t.TempDir())
	for host, want := range map[string]int{
		"localhost": 200, "LOCALHOST.:9000": 200, "127.0.0.1:7401": 200, "127.0.0.2": 200, "[::1]:7401": 200, "[::1]": 200,
		"example.com": 403, "localhost.example.com": 403, "127.0.0.1.example.com:7401": 403, "0.0.0.0:7401": 403, "192.0.2.1": 403,
	} {
		for _, path := range paths {
			if got := request(t, s, http.MethodGet, host, path); got.code != want {
				t.Errorf("%s as %s: %d, want %d", path, host, got.code, want)
			}
		}
	}
}

func TestEveryPathIsReadOnlyAndFreeOfRowData(t *testing.T) {
	source := campuses()
	block(source.stream("hr", "finance"))
	s := start(t, source, t.TempDir())
	for _, path := range paths {
		got := get(t, s, path)
		if strings.Contains(got.body, rowData) {
			t.Errorf("%s shows row data", path)
		}
		if !strings.HasPrefix(got.header.Get("Content-Security-Policy"), "default-src 'none'") || got.header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s has the headers %v", path, got.header)
		}
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			if got := request(t, s, method, "localhost", path); got.code != http.StatusMethodNotAllowed {
				t.Errorf("%s %s: %d", method, path, got.code)
			}
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	s := start(t, campuses(), t.TempDir())
	for path, want := range map[string]int{
		"/api/history": 400, "/api/history?span=-1h": 400, "/api/history?span=169h": 400, "/api/history?span=soon": 400,
		"/history.db": 404, "/api/other": 404, "/lib": 404, "/lib/uplot/": 404, "/..%2f": 404, "/..%2fdashboard.go": 404,
		"/" + strings.Repeat("x", 40_000): 431,
	} {
		if got := get(t, s, path); got.code != want {
			t.Errorf("%.40s: %d, want %d", path, got.code, want)
		}
	}
}

func TestHealthIsThisNodesAlone(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*fakeSource)
		code int
		body string
	}{
		"blocked stream": {func(f *fakeSource) { block(f.stream("hr", "finance")) }, 200, "ok\n"},
		"other site":     {func(f *fakeSource) { f.report.Databases[2].Error = "refused" }, 200, "ok\n"},
		"own database":   {func(f *fakeSource) { f.report.Databases[0].Error = "refused" }, 503, "hr: refused\n"},
		"no report":      {func(f *fakeSource) { f.err = errors.New("stopping") }, 503, "stopping\n"},
	} {
		source := campuses()
		c.edit(source)
		if got := get(t, start(t, source, t.TempDir()), "/healthz"); got.code != c.code || got.body != c.body {
			t.Errorf("%s: %d %q, want %d %q", name, got.code, got.body, c.code, c.body)
		}
	}
}

func TestCachingNeverUnderstatesAnAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := campuses()
		s := Server{report: newCache(t.Context(), reportLife, func(ctx context.Context) (status.Report, error) {
			defer time.Sleep(3 * time.Second)
			return source.Status(ctx, false)
		})}
		for _, want := range []float64{3.8, 4.2, 4.6, 3.8} {
			if report, _ := s.currentReport(); report.Streams[0].StalenessSeconds < want || report.Streams[0].StalenessSeconds > want+0.001 {
				t.Errorf("staleness is %v, want %v", report.Streams[0].StalenessSeconds, want)
			}
			time.Sleep(400 * time.Millisecond)
		}
	})
}

func TestManyAskersShareOneAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := campuses()
		c := newCache(t.Context(), reportLife, func(ctx context.Context) (status.Report, error) { return source.Status(ctx, false) })
		var askers sync.WaitGroup
		for range 50 {
			askers.Go(func() { _, _, _ = c.get() })
		}
		askers.Wait()
		if source.calls != 1 {
			t.Errorf("the source was asked %d times", source.calls)
		}
	})
}

func TestUnwatchedDashboardSamplesEveryStepOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := campuses()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		s := Server{log: quiet, history: historyAt(t, t.TempDir()+"/history.db")}
		s.report = newCache(ctx, reportLife, func(ctx context.Context) (status.Report, error) {
			time.Sleep(3 * time.Second)
			return source.Status(ctx, false)
		})
		go s.keepHistory(ctx)
		time.Sleep(10*time.Minute - time.Millisecond)
		synctest.Wait()
		if points := len(measured(mustRead(t, s.history, time.Now(), time.Hour).Latency)); points != 60 || source.calls != 60 {
			t.Errorf("ten minutes gave %d points for %d calls, want 60 of each", points, source.calls)
		}
	})
}

func TestTablesAreListedAgainWhenADatabaseGoesOrComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := campuses()
		listings := 0
		s := Server{
			report: newCache(t.Context(), reportLife, func(ctx context.Context) (status.Report, error) { return source.Status(ctx, false) }),
			tables: newCache(t.Context(), tablesLife, func(context.Context) (matrix, error) {
				listings++
				return matrix{}, nil
			}),
		}
		for _, step := range []struct {
			fault string
			want  int
		}{{"", 1}, {"", 1}, {"stopped", 2}, {"stopped", 2}, {"", 3}} {
			source.report.Databases[0].Error = step.fault
			time.Sleep(reportLife)
			if _, err := s.currentTables(); err != nil || listings != step.want {
				t.Fatalf("after %+v there were %d listings: %v", step, listings, err)
			}
		}
	})
}

// silentSource is a node whose peers never answer.
type silentSource struct {
	Source
	asked chan struct{}
}

func (s silentSource) Status(ctx context.Context, _ bool) (status.Report, error) {
	close(s.asked)
	<-ctx.Done()
	return status.Report{}, ctx.Err()
}

func TestCloseEndsAWaitForTheSource(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	source := silentSource{Source: campuses(), asked: make(chan struct{})}
	s := start(t, source, t.TempDir())
	<-source.asked
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestBusyAddressNamesTheRemedy(t *testing.T) {
	first := start(t, campuses(), t.TempDir())
	_, err := Start(Options{Address: first.Address(), DataDir: t.TempDir(), Log: quiet, Source: campuses()})
	if err == nil || !strings.Contains(err.Error(), first.Address()) || !strings.Contains(err.Error(), `"off"`) {
		t.Errorf("got %v", err)
	}
}

func TestMatrixHasAColumnForASilentOrigin(t *testing.T) {
	got, err := json.Marshal(newMatrix(status.Report{Tables: []status.Table{
		{Name: "s.b", Database: "x", Role: status.Replica, Origin: "gone"},
		{Name: "s.a", Database: "x", Role: status.Primary},
		{Name: "s.a", Database: "y", Role: status.Unique},
	}}))
	want := `{"databases":["gone","x","y"],"rows":[{"name":"s.a","cells":[-1,-2,-3]},{"name":"s.b","cells":[-1,0,-1]}]}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
