package placement

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// The limits of a map that comes from a guest.
const (
	maxReceivedRules = 2000
	maxReceivedNames = 20000
	maxReceivedName  = 300
	// Each table is tried against every wildcard.
	maxReceivedWildcards = 500
)

// CheckReceived refuses a map from an untrusted node that no file could have given, or that is too large to work with.
func (m Map) CheckReceived() error {
	count, wildcards := 0, 0
	for _, rule := range m {
		if len(rule.Match) == 0 {
			return errors.New("a rule matches nothing")
		}
		names := slices.Concat(rule.Match, rule.Exclude, rule.Only, rule.Replicas, []string{rule.Primary})
		if rule.Projection != nil {
			names = slices.Concat(names, rule.Projection.LocalColumns, []string{rule.Projection.From})
		}
		count += len(names)
		for _, name := range names {
			if IsWildcard(name) {
				wildcards++
			}
			if len(name) > maxReceivedName || strings.ContainsFunc(name, unicode.IsControl) {
				return fmt.Errorf("a name in a guest's rules may have %d bytes, and no control character", maxReceivedName)
			}
		}
	}
	if wildcards > maxReceivedWildcards {
		return fmt.Errorf("a guest's rules may have %d wildcards; use wider ones, as the origin's file decides what is sent", maxReceivedWildcards)
	}
	if len(m) > maxReceivedRules || count > maxReceivedNames {
		return fmt.Errorf("a guest may have %d rules, with %d names in all; use wildcards", maxReceivedRules, maxReceivedNames)
	}
	return nil
}

// WithoutReplicas returns the map as if some databases were in no list of replicas.
func (m Map) WithoutReplicas(databases []string) Map {
	kept := slices.Clone(m)
	for i, rule := range kept {
		kept[i].Replicas = slices.DeleteFunc(slices.Clone(rule.Replicas), func(name string) bool { return slices.Contains(databases, name) })
	}
	return kept
}
