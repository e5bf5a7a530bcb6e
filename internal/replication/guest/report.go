// Package guest owns what a guest has in place of gossip. Each second it reports its streams to the members
// that it has a link with, and they answer where its origins are.
package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
)

const (
	reportPath  = "/guest/report"
	reportEvery = time.Second
	// reportLasts is how long a report stands for a guest that is still connected.
	reportLasts = 10 * time.Second
	// maxText is how many characters a member keeps of a guest's text.
	maxText = 1000
	// maxLabel is the same for a name or a step.
	maxLabel = 100
	// maxDiffering is how many of a stream's differing tables a member hears of.
	maxDiffering = 10
	// maxValues bounds the memory that a report takes once it is decoded, as two bytes of JSON can stand for a whole stream.
	maxValues = 60_000
)

// Report is what a guest says of itself. None of it is trusted.
type Report struct {
	Streams []status.Stream `json:"streams"`
	// Tables are the guest's rules. They are sent when they have changed, and when a member asks.
	Tables *placement.Map `json:"tables,omitempty"`
	// GuestOf has the keys that it trusts.
	GuestOf []string `json:"guest_of,omitempty"`
}

// UnmarshalJSON counts the values by their commas before it makes room for them.
func (r *Report) UnmarshalJSON(data []byte) error {
	if bytes.Count(data, []byte(",")) > maxValues {
		return fmt.Errorf("a guest's report may have %d values; use wildcards in its rules", maxValues)
	}
	type plain Report
	return json.Unmarshal(data, (*plain)(r))
}

// Answer is all that a member tells a guest of the cluster.
type Answer struct {
	// Origins has the node of each database that feeds the guest, as far as the guest needs to know.
	Origins     map[string]peer.Run `json:"origins"`
	NeedsTables bool                `json:"needs_tables,omitempty"`
	// Disagreements say what the guest asks for in vain. They name no table but those in its own report.
	Disagreements []string `json:"disagreements,omitempty"`
}

var states = []status.StreamState{status.Copying, status.Streaming, status.Offline, status.Blocked}

// clean returns a reported stream in a form that is safe to show. Its texts are marked as the guest's own,
// so that nobody takes a remedy among them for Satchel's.
func clean(s status.Stream) status.Stream {
	kept := status.Stream{
		Origin: s.Origin, Replica: s.Replica, State: s.State,
		Error: quoted(s.Error), Cause: quoted(s.Cause), Remedy: quoted(s.Remedy),
		LatencySeconds: plausible(s.LatencySeconds), CommitAgeSeconds: plausible(s.CommitAgeSeconds), StalenessSeconds: plausible(s.StalenessSeconds),
	}
	if !slices.Contains(states, s.State) {
		kept.State = status.Offline
	}
	for _, name := range s.Differing[:min(len(s.Differing), maxDiffering)] {
		kept.Differing = append(kept.Differing, printable(shorten(name, maxLabel)))
	}
	if s.Copy != nil {
		kept.Copy = &status.Progress{Step: quoted(shorten(s.Copy.Step, maxLabel)), Done: max(0, s.Copy.Done), Total: max(0, s.Copy.Total)}
		if kept.Copy.Total > 0 {
			kept.Copy.Done = min(kept.Copy.Done, kept.Copy.Total)
		}
	}
	return kept
}

// cleanKeys keeps the first few texts that are keys.
func cleanKeys(texts []string) (keys []string) {
	for _, text := range texts {
		if key, err := peer.ParseKey(text); err == nil && len(keys) < peer.MaxSecrets {
			keys = append(keys, key.String())
		}
	}
	return keys
}

func plausible(seconds float64) float64 { return min(max(0, seconds), status.NeverCurrent.Seconds()) }

func quoted(text string) string {
	if text == "" {
		return ""
	}
	return "the guest says: " + printable(text)
}

// printable shortens a text, and takes out what could move a terminal's cursor or begin a line.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, shorten(text, maxText))
}

func shorten(text string, characters int) string { return fmt.Sprintf("%.*s", characters, text) }

// shortened returns streams with no more text than a member keeps, so that a long error cannot get a report refused.
func shortened(streams []status.Stream) []status.Stream {
	streams = slices.Clone(streams)
	for i, s := range streams {
		streams[i].Error = shorten(s.Error, maxText)
		streams[i].Cause = shorten(s.Cause, maxText)
		streams[i].Remedy = shorten(s.Remedy, maxText)
		streams[i].Differing = s.Differing[:min(len(s.Differing), maxDiffering)]
	}
	return streams
}
