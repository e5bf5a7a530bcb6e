package demo

import (
	"context"

	"satchel/internal/model/placement"
)

var schemaScene = scene{
	title: "Migrations run at the primary only, and every replica follows",
	schema: map[string]string{"hr": `
		CREATE SCHEMA teaching;
		CREATE TABLE teaching.course (id int PRIMARY KEY, title text NOT NULL, hours text);
		INSERT INTO teaching.course VALUES (1, 'Algebra', '60 h'), (2, 'Botany', '90 h')`},
	rules: placement.Map{{Match: []string{"teaching.*"}, Primary: "hr", Replicas: []string{"finance", "library"}}},
	play:  playSchema,
}

func playSchema(ctx context.Context, s *stage) error {
	s.say("%s is offline and misses four migrations. One rewrites the table.", s.library.name)
	if err := s.library.node.Stop(ctx); err != nil {
		return err
	}
	for _, migration := range []string{
		"CREATE TYPE teaching.term AS ENUM ('spring', 'autumn'); ALTER TABLE teaching.course ADD term teaching.term DEFAULT 'autumn'",
		"ALTER TABLE teaching.course RENAME title TO name",
		"ALTER TABLE teaching.course ALTER hours TYPE int USING rtrim(hours, ' h')::int",
		"CREATE TABLE teaching.room AS SELECT id AS course, 'B' || id AS room FROM teaching.course",
	} {
		if err := s.run(ctx, s.hr, migration); err != nil {
			return err
		}
	}
	s.say("It comes back. Nobody runs anything there.")
	if err := s.library.node.Start(ctx); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	for _, c := range []*campus{s.finance, s.library} {
		const timetable = "SELECT name, term, hours / 15, room FROM teaching.course JOIN teaching.room ON course = id ORDER BY id"
		if err := s.expect(ctx, c, timetable, "Algebra | autumn | 4 | B1\nBotany | autumn | 6 | B2"); err != nil {
			return err
		}
	}
	return nil
}
