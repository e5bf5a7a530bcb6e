package lock

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"satchel/internal/model/status"
	"satchel/lock/ledger"
)

// Homes says who grants which keys, as this node last heard, and what keeps that from being what the files say.
func (s *Service) Homes() (_ []status.Home, problems []string) {
	homes, members := s.directory.Homes(), s.o.Members()
	rows := describeHomes(homes, members)
	for _, row := range rows {
		if row.Error != "" {
			problems = append(problems, row.Error)
		}
	}
	return rows, append(problems, differingFiles(homes, members)...)
}

func describeHomes(h ledger.Homes, members []Member) (rows []status.Home) {
	for _, name := range slices.Sorted(maps.Keys(h.Assignments)) {
		a := h.Assignments[name]
		row := status.Home{Database: name, Node: a.Node, Keys: a.Keys.Texts(), State: status.Granting}
		isAlive := slices.ContainsFunc(members, func(m Member) bool { return m.Name == a.Node && m.Alive })
		switch {
		case !isAlive:
			row.State = status.HomeOffline
			row.Error = fmt.Sprintf("other sites cannot lock %s, as the node of their home, %s, does not answer; "+
				"check that node and its link, or run `satchel forget %s` if it is gone for good", a.Keys, name, a.Node)
		case a.Ledger == 0:
			row.State = status.HomePending
		case len(a.Broken) > 0 || !a.Keys.Equal(h.Agreed.KeysOf(name)):
			row.State = status.Leaving
		}
		rows = append(rows, row)
	}
	for _, r := range h.Recoveries {
		row := status.Home{Database: r.Home, Keys: r.Keys.Texts(), State: status.Recovering}
		if r.Only != nil {
			row.Keys = []string{*r.Only}
		}
		row.Error = fmt.Sprintf("nobody can lock %s, which wait for %s", strings.Join(row.Keys, ", "),
			describeRecovery(ledger.Outcome{Home: r.Home, Awaited: slices.Sorted(maps.Keys(r.Awaited))}))
		rows = append(rows, row)
	}
	for _, name := range h.Agreed.Homes() {
		if !slices.ContainsFunc(rows, func(row status.Home) bool { return row.Database == name }) {
			keys := h.Agreed.KeysOf(name)
			rows = append(rows, status.Home{Database: name, Keys: keys.Texts(), State: status.HomePending, Error: absence(name, keys.String(), members)})
		}
	}
	return rows
}

// absence says why no node takes a home's keys up, or is empty if one will.
func absence(home, keys string, members []Member) string {
	if slices.ContainsFunc(members, func(m Member) bool { return m.Alive && len(m.Voters) > 0 && slices.Contains(m.Databases, home) }) {
		return ""
	}
	if i := slices.IndexFunc(members, func(m Member) bool { return m.Name == home && !slices.Contains(m.Databases, home) }); i >= 0 {
		return fmt.Sprintf("the voters grant %s, as their home, %q, is a node; in [[locks]], name one of its databases: %s",
			keys, home, strings.Join(members[i].Databases, ", "))
	}
	return fmt.Sprintf("the voters grant %s, as no running node with voters has their home, %q; start that node, or correct the name in [[locks]]", keys, home)
}

// differingFiles names the running nodes on each side of an edit that has reached only some of them.
func differingFiles(h ledger.Homes, members []Member) []string {
	var agreeing, differing []Member
	for _, m := range members {
		switch {
		case !m.Alive || len(m.Voters) == 0:
		case slices.Equal(m.Homes, h.Agreed):
			agreeing = append(agreeing, m)
		default:
			differing = append(differing, m)
		}
	}
	areAlike := !slices.ContainsFunc(differing, func(m Member) bool { return !slices.Equal(m.Homes, differing[0].Homes) })
	switch {
	case len(differing) == 0:
		return nil
	case len(agreeing) == 0 && areAlike:
		return []string{"the files' [[locks]] are not in force yet; that needs a majority of the voters"}
	}
	names := make([]string, len(differing))
	for i, m := range differing {
		names[i] = m.Name
	}
	return []string{fmt.Sprintf("the [[locks]] in the files of %s are not in force, as other running nodes have different ones; "+
		"give every node the same, and reload", strings.Join(names, ", "))}
}
