// Package demo runs three sites on private PostgreSQL servers and plays a list of
// scenes on them. Each scene checks what it shows.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"al.essio.dev/pkg/shellescape"

	"satchel/internal/model/homes"
	"satchel/internal/model/placement"
	"satchel/internal/sandbox/localpg"
)

// scene is one thing to show. It leaves all sites running and current.
type scene struct {
	title string
	// schema is SQL by database name, run before the nodes start.
	schema map[string]string
	// rules and locks are added to every node's map.
	rules placement.Map
	locks []homes.Rule
	play  func(ctx context.Context, s *stage) error
}

// scenes are played in this order, and may use the tables of earlier ones.
var scenes = []scene{
	spreadScene,
	guardScene,
	offlineScene,
	lockScene,
	homeScene,
	schemaScene,
	keysScene,
	directoryScene,
	moveScene,
}

// stepLimit turns a hang into an error. A step takes seconds.
const stepLimit = 2 * time.Minute

// Options says how to run the demo.
type Options struct {
	// Binary is the satchel program that the nodes run.
	Binary string
	// Keep leaves the sites up after the last scene, until the context ends.
	Keep bool
	Out  io.Writer
}

// Run plays all scenes. However it ends, it leaves no process and no file behind.
func Run(ctx context.Context, o Options) (err error) {
	workspace, err := localpg.NewWorkspace()
	if err != nil {
		return err
	}
	s := &stage{out: o.Out}
	defer func() {
		if err = errors.Join(err, s.stopNodes(), workspace.Close()); err == nil {
			s.say("The servers are stopped and their folder is removed.")
		}
	}()
	if err := s.perform(ctx, workspace, o.Binary); err != nil {
		if ctx.Err() != nil {
			return errors.New("the demo was interrupted")
		}
		s.showLogs()
		return err
	}
	if o.Keep {
		s.invite()
		<-ctx.Done()
	}
	return nil
}

func (s *stage) perform(ctx context.Context, workspace *localpg.Workspace, binary string) error {
	step := func(title string, do func(context.Context, *stage) error) error {
		ctx, cancel := context.WithTimeout(ctx, stepLimit)
		defer cancel()
		fmt.Fprintf(s.out, "\n== %s\n", title)
		return do(ctx, s)
	}
	start := time.Now()
	err := step("Three campuses, each with a PostgreSQL server and a Satchel node", func(ctx context.Context, s *stage) error {
		return s.build(ctx, workspace, binary)
	})
	if err != nil {
		return err
	}
	for i, scene := range scenes {
		if err := step(fmt.Sprintf("%d. %s", i+1, scene.title), scene.play); err != nil {
			return fmt.Errorf("scene %d: %w", i+1, err)
		}
	}
	fmt.Fprintf(s.out, "\n== All %d scenes were checked, in %.0f seconds\n", len(scenes), time.Since(start).Seconds())
	return nil
}

func (s *stage) showLogs() {
	for _, c := range s.campuses {
		if c.node.Process() != nil {
			fmt.Fprintf(s.out, "\nThe end of %s's log:\n%s\n", c.name, localpg.Tail(c.node.LogFile(), 10))
		}
	}
}

func (s *stage) invite() {
	s.say("The sites stay up until Ctrl-C. In another terminal, try:")
	for _, c := range s.campuses {
		s.say("")
		s.say("%s, dashboard at http://%s", c.name, c.node.Config.Dashboard)
		s.say("  %s %s", shellescape.Quote(c.server.Binaries.Path("psql")), shellescape.Quote(c.url()))
		s.say("  %s status -c %s", shellescape.Quote(c.node.Binary), shellescape.Quote(c.node.ConfigFile()))
	}
}
