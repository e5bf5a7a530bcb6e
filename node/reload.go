package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"satchel/internal/admin/config"
	"satchel/internal/admin/control"
	"satchel/internal/admin/preflight"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/schema"
)

// checkTimeout keeps a database that does not answer from delaying the others' new map.
const checkTimeout = 3 * time.Second

// followWithin is how long `satchel reload` waits for the databases to take up the map.
const followWithin = 5 * time.Second

// File implements control.Node.
func (n *node) File(context.Context) (string, error) { return n.currentConfig().Path, nil }

// Reload implements control.Node.
func (n *node) Reload(ctx context.Context) (control.Reloaded, error) {
	// The checks pass over a database that they cannot ask, so a caller's leaving must not cut them short.
	warnings, err := n.reload(context.WithoutCancel(ctx))
	if err != nil {
		return control.Reloaded{}, fmt.Errorf("%w\nnothing was reloaded, and the node goes on as before", err)
	}
	return control.Reloaded{File: n.currentConfig().Path, Warnings: append(warnings, n.awaitDatabases(ctx)...)}, nil
}

// awaitDatabases has a sentence for each database that does not take up the map in time.
func (n *node) awaitDatabases(ctx context.Context) (late []string) {
	ctx, cancel := context.WithTimeout(ctx, followWithin)
	defer cancel()
	databases := n.sorted()
	errs := make([]error, len(databases))
	var waiting sync.WaitGroup
	for i, db := range databases {
		if db.isServed() {
			waiting.Go(func() { errs[i] = db.awaitMap(ctx) })
		}
	}
	waiting.Wait()
	for _, err := range errs {
		if err != nil {
			late = append(late, fmt.Sprintf("the map is not fully in force yet, and the node keeps trying: %v", err))
		}
	}
	return late
}

// reload puts the files' map, voters, peers, guests, limits and secrets in force, or none of it.
func (n *node) reload(ctx context.Context) (warnings []string, _ error) {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	c, secrets, err := readAgain(ctx, n.currentConfig())
	if err != nil {
		n.mu.Lock()
		n.refused = err
		n.mu.Unlock()
		n.Log.Error("the file was refused, and the node goes on with the last one", "error", err)
		return nil, err
	}
	keys := n.nextKeys(c, n.currentKeys(), secrets)
	warnings = slices.Concat(c.Warnings, n.warnOfSecrets(keys))
	n.mu.Lock()
	n.refused = nil
	n.config = c
	n.ownKeys = secrets.Keys
	n.keys = keys
	n.mu.Unlock()
	if err := n.putInForce(c, secrets); err != nil {
		warnings = append(warnings, fmt.Sprintf("cannot take up the secret file: %v; restart the node", err))
	}
	for _, warning := range warnings {
		n.Log.Warn("check the configuration", "warning", warning)
	}
	n.Log.Info("the file was reloaded")
	return warnings, nil
}

// readAgain fails if a node that runs with old cannot take up its files as they are now.
func readAgain(ctx context.Context, old *config.Config) (c *config.Config, secrets config.Secrets, err error) {
	c, err = config.Load(old.Path)
	if err == nil {
		err = needsRestart(old, c)
	}
	if err == nil {
		secrets, err = c.Secrets()
	}
	if err == nil {
		err = checkMaps(ctx, c)
	}
	if err == nil {
		err = checkNewOrigins(ctx, old, c)
	}
	return c, secrets, err
}

// putInForce tells the node's parts of its new configuration. Only the secrets can fail.
func (n *node) putInForce(c *config.Config, secrets config.Secrets) error {
	n.setAccess()
	err := n.port.UseSecret(secrets.Lines[0])
	n.port.SetSendLimit(c.SendLimit)
	if n.cluster != nil {
		err = errors.Join(err, n.cluster.SetSecrets(secrets.Lines))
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
	return err
}

func needsRestart(old, c *config.Config) error {
	for setting, same := range map[string]bool{
		"name": old.Name == c.Name, "data_dir": old.DataDir == c.DataDir, "listen": old.Listen == c.Listen,
		"advertise": old.Advertise == c.Advertise, "dashboard": old.Dashboard == c.Dashboard, "databases": maps.Equal(old.Databases, c.Databases),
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
			rule := slices.IndexFunc(c.Tables, func(r placement.Rule) bool { return r.Primary == name })
			return fmt.Errorf("%s: database %q cannot become a primary yet: %w", c.WhereRule(rule), name, fault)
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
			if refused, ok := errors.AsType[schema.TableError](CheckMap(ctx, c, name)); ok {
				return fmt.Errorf("%s: database %q: %w", c.WhereTable(refused.Table), name, refused)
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
