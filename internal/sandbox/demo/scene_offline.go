package demo

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"satchel/internal/model/status"
)

var offlineScene = scene{
	title: "A site goes offline, slows nobody, and catches up",
	play: func(ctx context.Context, s *stage) error {
		if err := goOffline(ctx, s); err != nil {
			return err
		}
		return comeBack(ctx, s)
	},
}

const (
	countPeople = "SELECT count(*) FROM person"
	allPeople   = "10003"
)

func goOffline(ctx context.Context, s *stage) error {
	s.say("The power fails at %s: its node and its server die.", s.library.name)
	if err := errors.Join(s.library.node.Kill(), s.library.server.Crash()); err != nil {
		return err
	}
	if err := s.run(ctx, s.hr, "INSERT INTO person SELECT n, 'Student ' || n FROM generate_series(1001, 11000) n"); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	if err := s.expect(ctx, s.finance, countPeople, allPeople); err != nil {
		return err
	}
	return until(ctx, func() error {
		report, err := s.hr.node.Status(ctx)
		if err != nil {
			return err
		}
		for _, stream := range report.Streams {
			if stream.Origin == "hr" && stream.Replica == "library" && stream.State == status.Offline && stream.QueuedBytes > 0 {
				s.say("%s reports hr to library as %s, and keeps %s for it in its queue.", s.hr.name, stream.State, humanize.Bytes(uint64(stream.QueuedBytes)))
				return nil
			}
		}
		return fmt.Errorf("the stream to library is not shown as offline with a backlog: %+v", report.Streams)
	})
}

func comeBack(ctx context.Context, s *stage) error {
	s.say("The power returns.")
	if err := s.library.server.Start(ctx); err != nil {
		return err
	}
	if err := s.library.node.Start(ctx); err != nil {
		return err
	}
	if err := s.command(ctx, s.library, "wait"); err != nil {
		return err
	}
	if err := s.expect(ctx, s.library, countPeople, allPeople); err != nil {
		return err
	}
	if err := s.command(ctx, s.library, "verify"); err != nil {
		return err
	}
	return s.sync(ctx)
}
