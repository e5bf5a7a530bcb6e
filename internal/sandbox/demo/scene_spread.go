package demo

import (
	"context"

	"satchel/internal/model/placement"
)

var spreadScene = scene{
	title: "Write once here, read anywhere",
	schema: map[string]string{"hr": `
		CREATE TABLE person (id int PRIMARY KEY, name text NOT NULL);
		INSERT INTO person VALUES (1, 'Ana'), (2, 'Bruno')`},
	rules: placement.Map{{Match: []string{"public.person"}, Primary: "hr", Replicas: []string{"finance", "library"}}},
	play:  playSpread,
}

func playSpread(ctx context.Context, s *stage) error {
	s.say("Only hr had the table person. The other two were given it, with its rows.")
	if err := s.run(ctx, s.hr, "INSERT INTO person VALUES (3, 'Carla')"); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	for _, c := range []*campus{s.finance, s.library} {
		if err := s.expect(ctx, c, "SELECT string_agg(name, ', ' ORDER BY id) FROM person", "Ana, Bruno, Carla"); err != nil {
			return err
		}
	}
	return nil
}
