package demo

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/status"
)

var keysScene = scene{
	title: "Foreign keys hold across sites",
	play: func(ctx context.Context, s *stage) error {
		if err := deleteSafely(ctx, s); err != nil {
			return err
		}
		return deleteBlindly(ctx, s)
	},
}

func deleteSafely(ctx context.Context, s *stage) error {
	s.say("The library's own table references person, which hr writes.")
	if _, err := s.hr.query(ctx, "INSERT INTO person VALUES (601, 'Davi'), (602, 'Elisa')"); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	for _, sql := range []string{
		"CREATE TABLE loan (book text, person int REFERENCES person)",
		"INSERT INTO loan VALUES ('Iracema', 601), ('Helena', 601), ('Ubirajara', 602)",
	} {
		if err := s.run(ctx, s.library, sql); err != nil {
			return err
		}
	}
	if err := s.refused(ctx, s.hr, `SELECT satchel.delete('person', '{"id": 601}')`, pgerrcode.ForeignKeyViolation, "library"); err != nil {
		return err
	}
	if err := s.command(ctx, s.finance, "delete", "--cascade", "public.person", "id=601"); err != nil {
		return err
	}
	return s.expect(ctx, s.library, "SELECT book FROM loan", "Ubirajara")
}

func deleteBlindly(ctx context.Context, s *stage) error {
	s.say("A plain DELETE asks nobody. The library holds it back rather than orphan a loan.")
	if err := s.run(ctx, s.hr, "DELETE FROM person WHERE id = 602"); err != nil {
		return err
	}
	err := until(ctx, func() error {
		report, err := s.library.node.Status(ctx)
		if err != nil {
			return err
		}
		for _, stream := range report.Streams {
			if stream.Origin == "hr" && stream.Replica == "library" && stream.State == status.Blocked {
				s.say("%s reports hr to library as %s:", s.library.name, stream.State)
				s.answer(stream.Error)
				return nil
			}
		}
		return fmt.Errorf("the stream to library is not shown as blocked: %+v", report.Streams)
	})
	if err != nil {
		return err
	}
	if err := s.run(ctx, s.library, "DELETE FROM loan WHERE person = 602"); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	return s.expect(ctx, s.library, "SELECT count(*) FROM person WHERE id IN (601, 602)", "0")
}
