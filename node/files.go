package node

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"satchel/gossip"
	"satchel/internal/admin/config"
	"satchel/internal/model/files"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
	"satchel/internal/platform/peer"
)

// storedKeys returns those that the node's secret file had when it was last read. They only serve
// `status` to tell the new secret from the old, so a file that is missing or unreadable is no fault.
func storedKeys(c *config.Config) (keys files.Keys) {
	_ = disk.ReadJSON(filepath.Join(c.DataDir, keysFile), &keys)
	return keys
}

// nextKeys returns the keys of the secret file as it is now, and stores them if they have changed.
func (n *node) nextKeys(c *config.Config, last files.Keys, secrets config.Secrets) files.Keys {
	next := last.Then(keyTexts(secrets.Keys))
	if slices.Equal(next.Accepted, last.Accepted) {
		return next
	}
	if err := disk.WriteJSON(filepath.Join(c.DataDir, keysFile), next); err != nil {
		n.Log.Warn("cannot write to data_dir", "error", err)
	}
	return next
}

func (n *node) currentKeys() files.Keys {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.keys
}

func keyTexts(keys []peer.Key) (texts []string) {
	for _, key := range keys {
		texts = append(texts, key.String())
	}
	return texts
}

func filesOf(members []gossip.Member) (nodes []files.Node) {
	for _, m := range members {
		nodes = append(nodes, files.Node{Name: m.Name, IsAlive: m.Alive, Map: m.Sums, Keys: m.Keys})
	}
	return nodes
}

// noteFiles says in a report which of its members have another map than the reporting one, and how far a change of secret has come.
func noteFiles(report *status.Report, members []gossip.Member) {
	nodes := filesOf(members)
	self := nodes[slices.IndexFunc(nodes, func(n files.Node) bool { return n.Name == report.Node })]
	change := files.ChangeOf(self, nodes)
	for i, n := range nodes {
		report.Members[i].Map = n.Map.String()
		report.Members[i].HasOtherMap = n.HasOtherMap(self)
		report.Members[i].UsesOldSecret = change.UsesOld(n)
	}
	var guests []files.Guest
	for _, g := range report.Guests {
		guests = append(guests, files.Guest{Name: g.Name, GuestOf: g.GuestOf})
	}
	report.Notes = append(files.MapNotes(self, nodes), change.Notes(guests)...)
}

// warnOfSecrets says what may not be meant in a secret file that is about to replace the one in force.
func (n *node) warnOfSecrets(next files.Keys) []string {
	warnings := n.warnOfSplit(next)
	if n.currentKeys().DropsUnused(next) {
		warnings = append(warnings, "the secret that was added last is gone without having been used; to change to it, add it again, and make it the first line")
	}
	return warnings
}

// warnOfSplit names the nodes with which the node's keys are about to leave it no secret in common.
func (n *node) warnOfSplit(keys files.Keys) []string {
	if n.cluster == nil {
		return nil
	}
	cut := files.CutOff(files.Node{Name: n.name, Keys: keys}, filesOf(n.cluster.Members()))
	for _, g := range n.guests.View(time.Now()).Guests {
		if g.State == status.Alive && g.GuestOf != nil && !slices.Contains(g.GuestOf, keys.Used()) {
			cut = append(cut, "the guest "+g.Name)
		}
	}
	if cut == nil {
		return nil
	}
	return []string{fmt.Sprintf("with this secret file the node is cut off from %s, unless the secret has just been changed there too; "+
		"each end must accept the one that the other uses", placement.Brief(cut))}
}
