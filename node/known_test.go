package node

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/replication/schema"
)

func TestTheLatestReportOfAStreamIsKeptAndAged(t *testing.T) {
	start := time.Now()
	at := func(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }
	heardOf := func(staleness, age float64) siteReport {
		return siteReport{AwayStreams: []figures{{Origin: "hr", Replica: "library", Staleness: staleness, Age: age}}}
	}
	var known knownStreams
	for _, step := range []struct {
		what   string
		site   siteReport
		second int
		want   float64 // at second 100
	}{
		{"its own report", siteReport{Streams: []status.Stream{{Origin: "hr", Replica: "library", StalenessSeconds: 1}}}, 10, 91},
		{"a peer's earlier one", heardOf(45, 45), 50, 91},
		{"a peer's later one", heardOf(32, 30), 50, 82},
		{"a later one, after a restore", heardOf(5000, 20), 60, 5040},
	} {
		known.note(step.site, at(step.second))
		if got, _ := known.lookUp(streamKey{"hr", "library"}, at(100)); got.Staleness != step.want || got.CommitAge != 0 {
			t.Errorf("after %s: %+v, want a staleness of %v", step.what, got, step.want)
		}
	}
}

func TestTablesAreLastKnownOnlyWhileTheyCannotBeListed(t *testing.T) {
	up := []status.Database{{Name: "hr"}}
	listed := siteReport{Databases: up, Tables: []status.Table{{Name: "public.person", Database: "hr"}}}
	for name, c := range map[string]struct {
		all  []string
		site siteReport
		want int
	}{
		"listed again":    {[]string{"hr"}, listed, 0},
		"emptied":         {[]string{"hr"}, siteReport{Databases: up}, 0},
		"silent node":     {[]string{"hr", "hr"}, siteReport{}, 1},
		"stopped server":  {[]string{"hr"}, siteReport{Databases: []status.Database{{Name: "hr", Error: "refused"}}}, 1},
		"failed listing":  {[]string{"hr"}, siteReport{Databases: up, Unlisted: []string{"hr"}}, 1},
		"only a standby":  {[]string{"hr"}, siteReport{Databases: []status.Database{{Name: "hr", State: status.Standby}}}, 1},
		"forgotten since": {nil, siteReport{}, 0},
	} {
		var known knownTables
		first := time.Now()
		known.update([]string{"hr"}, []siteReport{listed}, first)
		for range 2 {
			got := known.update(c.all, []siteReport{c.site}, first.Add(time.Hour))
			if len(got) != c.want || slices.ContainsFunc(got, func(t status.Table) bool { return !t.LastKnownAt.Equal(first) }) {
				t.Errorf("%s: got %+v, want %d tables", name, got, c.want)
			}
		}
	}
}

func TestOnlyTheLowestPartitionsAreCounted(t *testing.T) {
	path := func(names ...string) placement.Table { return placement.Table{Path: names} }
	got := fmt.Sprint(countPartitions([]schema.Local{
		{Table: path("plain")},
		{Table: path("top")},
		{Table: path("middle", "top")},
		{Table: path("own", "middle", "top"), Published: true},
		{Table: path("theirs", "middle", "top"), Origin: "hr"},
		{Table: path("local", "top")},
	}))
	if want := "map[middle:1 primary, 1 replica top:1 primary, 1 replica, 1 unique]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
