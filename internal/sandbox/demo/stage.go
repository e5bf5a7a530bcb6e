package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"satchel/internal/model/placement"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/sandbox/site"
)

// campus is one site: a server with one database, and its node.
type campus struct {
	name, database string
	server         *localpg.Server
	node           *site.Node
}

func (c *campus) url() string { return c.server.URL(c.database) }

// stage is the three sites, all of them Raft voters, and the audience's terminal.
type stage struct {
	hr, finance, library *campus
	campuses             []*campus
	out                  io.Writer
}

// build starts the servers, runs every scene's schema, starts the nodes and waits for the first copies.
func (s *stage) build(ctx context.Context, w *localpg.Workspace, binary string) error {
	s.hr = &campus{name: "sao-paulo", database: "hr"}
	s.finance = &campus{name: "ribeirao", database: "finance"}
	s.library = &campus{name: "sao-carlos", database: "library"}
	binaries, err := localpg.Find()
	if err != nil {
		return err
	}
	secret, err := site.Keygen(ctx, binary)
	if err != nil {
		return err
	}
	for _, c := range []*campus{s.hr, s.finance, s.library} {
		if c.node, err = site.New(w, binary, c.name, "127.0.0.1", secret); err != nil {
			return err
		}
		s.campuses = append(s.campuses, c)
	}
	err = s.each(ctx, func(ctx context.Context, c *campus) (err error) {
		if c.server, err = w.StartServer(ctx, localpg.Options{Binaries: binaries}); err != nil {
			return err
		}
		return c.createDatabase(ctx)
	})
	if err != nil {
		return err
	}
	for _, c := range s.campuses {
		s.configure(c)
		s.say("%-10s  database %-7s  PostgreSQL %d  node at %s", c.name, c.database, binaries.Major, c.node.Config.Listen)
	}
	s.say("")
	for _, rule := range s.hr.node.Config.Tables {
		s.sayRule(rule)
	}
	if err := s.each(ctx, func(ctx context.Context, c *campus) error { return c.node.Start(ctx) }); err != nil {
		return err
	}
	return s.sync(ctx)
}

func (s *stage) sayRule(rule placement.Rule) {
	replicas := strings.Join(rule.Replicas, " and ")
	if p := rule.Projection; p != nil {
		s.say("%s: written in %s, projected to %s as %s", p.From, rule.Primary, replicas, rule.Target())
		s.answer(strings.Join(p.Columns, ", ") + " WHERE " + p.Where)
		return
	}
	s.say("%s: written in %s, read also in %s", strings.Join(rule.Match, ", "), rule.Primary, replicas)
}

func (c *campus) createDatabase(ctx context.Context) error {
	if _, err := query(ctx, c.server.URL("postgres"), "CREATE DATABASE "+c.database); err != nil {
		return err
	}
	for _, scene := range scenes {
		if sql := scene.schema[c.database]; sql != "" {
			if _, err := c.query(ctx, sql); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *stage) configure(c *campus) {
	config := &c.node.Config
	config.Databases[c.database] = c.url()
	for _, peer := range s.campuses {
		config.Join = append(config.Join, peer.node.Config.Listen)
		config.Voters = append(config.Voters, peer.name)
	}
	for _, scene := range scenes {
		config.Tables = append(config.Tables, scene.rules...)
		config.Locks = append(config.Locks, scene.locks...)
	}
}

// each does something at all campuses at once.
func (s *stage) each(ctx context.Context, do func(context.Context, *campus) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, c := range s.campuses {
		group.Go(func() error {
			if err := do(ctx, c); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// sync quietly waits until the replicas at every running site are current.
func (s *stage) sync(ctx context.Context) error {
	return s.each(ctx, func(ctx context.Context, c *campus) error {
		if !c.node.Process().Running() {
			return nil
		}
		_, err := c.satchel(ctx, 0, "wait")
		return err
	})
}

// stopNodes ends the nodes. Their data is about to be deleted, so there is nothing to save.
func (s *stage) stopNodes() error {
	var errs []error
	for _, c := range s.campuses {
		errs = append(errs, c.node.Kill())
	}
	return errors.Join(errs...)
}
