package dashboard

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"satchel/internal/model/status"
)

const rowData = "Key (cpf)=(123.456.789-00)"

var quiet = slog.New(slog.DiscardHandler)

// fakeSource is a cluster that tests make up.
type fakeSource struct {
	mu       sync.Mutex
	report   status.Report
	locks    []status.Lock
	unlisted []string
	err      error
	calls    int
}

func (f *fakeSource) Status(_ context.Context, withTables bool) (status.Report, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls++
	report := f.report
	report.Streams = slices.Clone(report.Streams)
	report.Members = slices.Clone(report.Members)
	report.Databases = slices.Clone(report.Databases)
	if !withTables {
		report.Tables = nil
	}
	return report, f.err
}

func (f *fakeSource) Locks(context.Context) (status.Locks, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return status.Locks{Held: f.locks, Unlisted: f.unlisted}, f.err
}

func (f *fakeSource) VerifiedTables(context.Context) ([]status.Table, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.report.Tables), func(t status.Table) bool { return t.Verification == nil }), f.err
}

func (f *fakeSource) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *fakeSource) addSite(name string, databases ...string) {
	f.report.Members = append(f.report.Members, status.Member{Name: name, State: status.Alive, LastSeen: time.Now(), Databases: databases})
	for _, database := range databases {
		f.report.Databases = append(f.report.Databases, status.Database{Name: database, Node: name, QueueBytes: 4096, SlotBytes: 56_000})
	}
}

// addTable also adds the streams that the table needs.
func (f *fakeSource) addTable(name, primary string, replicas ...string) {
	f.report.Tables = append(f.report.Tables, status.Table{Name: name, Database: primary, Role: status.Primary})
	for _, replica := range replicas {
		f.report.Tables = append(f.report.Tables, status.Table{Name: name, Database: replica, Role: status.Replica, Origin: primary})
		if f.stream(primary, replica) == nil {
			f.report.Streams = append(f.report.Streams, healthy(primary, replica))
		}
	}
}

func (f *fakeSource) stream(origin, replica string) *status.Stream {
	for i, s := range f.report.Streams {
		if s.Origin == origin && s.Replica == replica {
			return &f.report.Streams[i]
		}
	}
	return nil
}

func healthy(origin, replica string) status.Stream {
	return status.Stream{Origin: origin, Replica: replica, State: status.Streaming, LatencySeconds: 0.004, CommitAgeSeconds: 75, StalenessSeconds: 0.8, QueuedBytes: 100}
}

func block(s *status.Stream) {
	s.State = status.Blocked
	s.StalenessSeconds = 4000
	s.QueuedBytes = 3_500_000
	s.Cause = "public.person lacks a row that its primary updated"
	s.Remedy = "run `satchel resync public.person`"
	s.Error = s.Cause + ": " + rowData
}

func campuses() *fakeSource {
	f := &fakeSource{report: status.Report{Node: "sao-paulo", Version: "1.0.0", RaftLeader: "ribeirao"}}
	f.addSite("sao-paulo", "hr", "finance")
	f.addSite("ribeirao", "library")
	f.addSite("sao-carlos", "courses")
	f.addTable("public.person", "hr", "finance", "library", "courses")
	f.addTable("public.matrícula", "courses", "library", "finance")
	f.addTable("public.fine", "library", "finance", "courses")
	f.report.Tables = append(f.report.Tables, status.Table{Name: "public.salary", Database: "hr", Role: status.Unique})
	f.locks = []status.Lock{{
		Key:     "seat:MAC0110",
		Holder:  status.Claimer{Node: "sao-carlos", Database: "courses", PID: 4242, Since: time.Now()},
		Waiters: []status.Claimer{{Node: "ribeirao", Database: "library", PID: 77, Since: time.Now()}},
	}}
	return f
}

// university has 32 databases that all stream to each other, and 1,500 tables.
func university() *fakeSource {
	f := &fakeSource{report: status.Report{Node: "campus-0", Version: "1.0.0", RaftLeader: "campus-1"}}
	var databases []string
	for i := range 32 {
		databases = append(databases, fmt.Sprintf("unit_%02d", i))
	}
	for i := range 8 {
		f.addSite(fmt.Sprintf("campus-%d", i), databases[4*i:4*i+4]...)
	}
	for i := range 1500 {
		primary := i % len(databases)
		replicas := slices.Delete(slices.Clone(databases), primary, primary+1)
		if i >= len(databases) {
			replicas = replicas[i%20 : i%20+i%9]
		}
		f.addTable(fmt.Sprintf("area_%d.table_%04d", i%7, i), databases[primary], replicas...)
	}
	return f
}

func start(t testing.TB, source Source, dataDir string) *Server {
	t.Helper()
	s, err := Start(Options{Address: "127.0.0.1:0", DataDir: dataDir, Log: quiet, Source: source})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

type answer struct {
	code   int
	header http.Header
	body   string
}

func request(t testing.TB, s *Server, method, host, path string) answer {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, "http://"+s.Address()+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	r.Host = host
	r.Close = true
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return answer{response.StatusCode, response.Header, string(body)}
}

func get(t testing.TB, s *Server, path string) answer {
	t.Helper()
	return request(t, s, http.MethodGet, "localhost", path)
}
