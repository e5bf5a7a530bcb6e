package demo

import (
	"context"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/placement"
)

var directoryScene = scene{
	title: "A staff directory gets some columns and some rows, under its own names",
	schema: map[string]string{"hr": `
		CREATE TABLE employee (id int PRIMARY KEY, name text NOT NULL, phone text, salary int, is_public bool NOT NULL);
		INSERT INTO employee VALUES (1, 'Ana', '3091-1001', 9000, true), (2, 'Bruno', '3091-1002', 8000, false)`},
	rules: placement.Map{{
		Match: []string{"directory.staff"}, Primary: "hr", Replicas: []string{"library"},
		Projection: &placement.Projection{
			From:    "public.employee",
			Columns: []string{"id", "name AS full_name", "right(phone, 4) AS extension"},
			Where:   "is_public",
		},
	}},
	play: playDirectory,
}

func playDirectory(ctx context.Context, s *stage) error {
	s.say("The library publishes the directory. Salaries, and staff who are not public, never leave hr.")
	if err := s.expect(ctx, s.hr, "SELECT * FROM employee ORDER BY id", "1 | Ana | 3091-1001 | 9000 | t\n2 | Bruno | 3091-1002 | 8000 | f"); err != nil {
		return err
	}
	if err := s.expect(ctx, s.library, "SELECT * FROM directory.staff", "1 | Ana | 1001"); err != nil {
		return err
	}
	if err := s.refused(ctx, s.library, "SELECT salary FROM directory.staff", pgerrcode.UndefinedColumn, "salary"); err != nil {
		return err
	}
	s.say("Ana opts out, and Bruno opts in. A new column stays at hr.")
	if err := s.run(ctx, s.hr, "ALTER TABLE employee ADD bonus int DEFAULT 500; UPDATE employee SET is_public = NOT is_public"); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	return s.expect(ctx, s.library, "SELECT * FROM directory.staff", "2 | Bruno | 1002")
}
