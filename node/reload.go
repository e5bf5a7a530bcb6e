package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"satchel/internal/admin/config"
	"satchel/internal/admin/preflight"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
)

// checkTimeout keeps a database that does not answer from delaying the others' new map.
const checkTimeout = 3 * time.Second

// reload puts the file's map, voters, peers, guests and limits in force, or none of it.
func (n *node) reload(ctx context.Context) {
	old := n.currentConfig()
	c, err := config.Load(old.Path)
	if err == nil {
		err = needsRestart(old, c)
	}
	if err == nil {
		err = c.CheckOwnKey(n.key)
	}
	if err == nil {
		err = checkMaps(ctx, c)
	}
	if err == nil {
		err = checkNewOrigins(ctx, old, c)
	}
	n.mu.Lock()
	n.refused = err
	if err == nil {
		n.config = c
	}
	n.mu.Unlock()
	if err != nil {
		n.Log.Error("the file was refused, and the node goes on with the last one", "error", err)
		return
	}
	n.setAccess()
	n.port.SetSendLimit(c.SendLimit)
	if n.cluster != nil {
		n.announce()
		n.cluster.SetJoin(c.Join)
	}
	n.locks.SetVoters(c.Voters)
	for _, db := range n.databases {
		if o := db.origin.Load(); o != nil {
			o.Reloaded()
		}
		wake.Nudge(db.remap)
	}
	n.Log.Info("the file was reloaded")
}

func needsRestart(old, c *config.Config) error {
	for setting, same := range map[string]bool{
		"name": old.Name == c.Name, "data_dir": old.DataDir == c.DataDir, "listen": old.Listen == c.Listen,
		"advertise": old.Advertise == c.Advertise, "secret_file": old.SecretFile == c.SecretFile,
		"dashboard": old.Dashboard == c.Dashboard, "databases": maps.Equal(old.Databases, c.Databases),
	} {
		if !same {
			return &status.Fault{Cause: fmt.Sprintf("%s: %s cannot change while the node runs", c.Where(setting), setting), Remedy: "restart the node"}
		}
	}
	if old.IsGuest() != c.IsGuest() {
		return &status.Fault{Cause: c.Where("guest_of") + ": a node cannot become a guest, or stop being one, while it runs", Remedy: "restart the node"}
	}
	return nil
}

// checkNewOrigins refuses to make an origin of a database whose server is not fit for
// that, as its streams from others would stop too.
func checkNewOrigins(ctx context.Context, old, c *config.Config) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for _, name := range c.DatabaseNames() {
		if old.Tables.IsOrigin(name) || !c.Tables.IsOrigin(name) {
			continue
		}
		conn, err := pg.Connect(ctx, c.Databases[name], "check", nil)
		if err != nil {
			continue // it is checked when it is back
		}
		findings, _ := preflight.Database(ctx, conn, name, c) // an error is also left until then
		pg.Close(conn)
		if fault := preflight.Fault(findings); fault != nil && ctx.Err() == nil {
			return fmt.Errorf("%s: database %q cannot become a primary yet: %w", c.Path, name, fault)
		}
	}
	return nil
}

// checkMaps refuses a map that any reachable database rules out. The others check it when they are back.
func checkMaps(ctx context.Context, c *config.Config) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var checks errgroup.Group
	for _, name := range c.DatabaseNames() {
		checks.Go(func() error {
			if err := CheckMap(ctx, c, name); errors.Is(err, schema.ErrMapRefused) {
				return fmt.Errorf("%s: database %q: %w", c.Path, name, err)
			}
			return nil
		})
	}
	return checks.Wait()
}

// CheckMap checks the file's map against what one database has stored of earlier maps.
func CheckMap(ctx context.Context, c *config.Config, database string) error {
	conn, err := pg.Connect(ctx, c.Databases[database], "check", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	if err := schema.RequireWholeRestore(ctx, conn); err != nil {
		return err
	}
	if installed, err := schema.Installed(ctx, conn, database); err != nil || !installed {
		return err
	}
	return schema.CheckMap(ctx, conn, database, c.Tables)
}
