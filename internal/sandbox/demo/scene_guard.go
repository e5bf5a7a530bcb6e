package demo

import "context"

var guardScene = scene{
	title: "A table has one writer",
	play: func(ctx context.Context, s *stage) error {
		return s.refused(ctx, s.finance, "UPDATE person SET name = 'Anna' WHERE id = 1", "25006", "hr")
	},
}
