package demo

import (
	"context"
	"errors"
	"fmt"

	"satchel/internal/model/homes"
)

// homeScene follows lockScene, whose seats it sells.
var homeScene = scene{
	title: "A campus that is cut off keeps selling its own seats",
	locks: []homes.Rule{{Match: []homes.Pattern{"course:sc:*"}, Home: "library"}},
	play:  playHome,
}

const (
	homeCourse     = "sc:chemistry"
	homeCourseSold = "SELECT string_agg(campus || ' ' || number, ', ' ORDER BY number) FROM seat WHERE course = '" + homeCourse + "'"
)

func playHome(ctx context.Context, s *stage) error {
	sale := fmt.Sprintf("SELECT satchel.lock('course:%s');\n%s", homeCourse, fmt.Sprintf(sellSeat, homeCourse, seatsLeft))
	s.say("The keys course:sc:* have their home in %s. Any campus can take them:", s.library.database)
	if err := s.run(ctx, s.hr, sale); err != nil {
		return err
	}
	if err := s.run(ctx, s.library, sale); err != nil {
		return err
	}
	s.say("The other two nodes die, which leaves %s with no link and no quorum.", s.library.name)
	if err := errors.Join(s.hr.node.Kill(), s.finance.node.Kill()); err != nil {
		return err
	}
	if err := s.refused(ctx, s.library, "SELECT satchel.lock('course:botany', '1s')", "55P03", "timed out"); err != nil {
		return err
	}
	s.say("Its own course still sells:")
	if err := s.run(ctx, s.library, sale); err != nil {
		return err
	}
	s.say("The others are back, and their next sale has seen that one.")
	if err := errors.Join(s.hr.node.Start(ctx), s.finance.node.Start(ctx)); err != nil {
		return err
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	if err := s.run(ctx, s.finance, sale); err != nil {
		return err
	}
	return s.expect(ctx, s.finance, homeCourseSold, "hr 1, library 2, library 3, finance 4")
}
