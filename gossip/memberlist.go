package gossip

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/hashicorp/memberlist"

	"satchel/internal/platform/peer"
	"satchel/internal/platform/wake"
)

// startMemberlist tunes the WAN profile to see a failure in 10 to 15 seconds. A
// wrong verdict is cheap here: it frees no lock and drops no data.
func (c *Cluster) startMemberlist(o Options) error {
	c.keyring = new(memberlist.Keyring)
	if err := c.SetSecrets(o.Secrets); err != nil {
		return err
	}
	link, err := newTransport(o.Port)
	if err != nil {
		return peer.ListenError("listen", o.Listen, err)
	}
	config := memberlist.DefaultWANConfig()
	config.Name = string(c.self)
	config.Transport = link
	config.Keyring = c.keyring
	config.RequireNodeNames = true
	config.Delegate = delegate{c}
	config.Events = delegate{c}
	config.Ping = delegate{c}
	config.Logger = slog.NewLogLogger(c.log.Handler(), slog.LevelDebug)
	config.TCPTimeout = 10 * time.Second
	config.ProbeInterval = 2 * time.Second
	config.ProbeTimeout = 800 * time.Millisecond
	config.SuspicionMult = 3
	config.SuspicionMaxTimeoutMult = 1
	config.AwarenessMaxMultiplier = 1
	config.GossipInterval = 250 * time.Millisecond
	config.PushPullInterval = 15 * time.Second
	config.EnableCompression = false // the messages are tiny, and each would cost a fresh dictionary
	if c.list, err = memberlist.Create(config); err != nil {
		_ = link.Shutdown()
	}
	return err
}

// SetSecrets has gossip encrypt with the first secret, and read what any of them has encrypted. Calls must not overlap.
func (c *Cluster) SetSecrets(secrets [][]byte) error {
	var keys [][]byte
	for _, secret := range secrets {
		key, err := peer.DeriveKey(secret, "gossip")
		if err != nil {
			return err
		}
		keys = append(keys, key)
	}
	if err := errors.Join(c.keyring.AddKey(keys[0]), c.keyring.UseKey(keys[0])); err != nil {
		return err
	}
	isDropped := func(key []byte) bool {
		return !slices.ContainsFunc(keys, func(kept []byte) bool { return bytes.Equal(kept, key) })
	}
	// Only the last key can be removed safely. For any other, the keyring shifts the list that its readers hold.
	for ring := c.keyring.GetKeys(); slices.ContainsFunc(ring, isDropped); ring = c.keyring.GetKeys() {
		if err := c.keyring.RemoveKey(ring[len(ring)-1]); err != nil {
			return err
		}
	}
	for _, key := range keys[1:] {
		if err := c.keyring.AddKey(key); err != nil {
			return err
		}
	}
	return nil
}

// delegate runs under memberlist's lock, so the cluster's lock must never be
// held while calling memberlist.
type delegate struct{ c *Cluster }

func (d delegate) NodeMeta(int) []byte {
	d.c.mu.Lock()
	defer d.c.mu.Unlock()
	return []byte(d.c.digest)
}

func (d delegate) NotifyJoin(node *memberlist.Node) { d.NotifyUpdate(node) }

func (d delegate) NotifyUpdate(node *memberlist.Node) {
	d.c.updateRoster(func(r *roster) bool {
		r.markAlive(peer.Run(node.Name), string(node.Meta))
		return false
	})
	wake.Nudge(d.c.wake)
}

func (d delegate) NotifyLeave(node *memberlist.Node) {
	d.c.updateRoster(func(r *roster) bool {
		delete(r.liveRuns, peer.Run(node.Name))
		d.c.noteAccepted()
		return false
	})
}

func (d delegate) NotifyPingComplete(node *memberlist.Node, _ time.Duration, _ []byte) {
	d.c.NoteHeard(peer.Run(node.Name).Name())
}

func (delegate) AckPayload() []byte              { return nil }
func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
