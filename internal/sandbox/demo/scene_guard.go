package demo

import (
	"context"

	"github.com/jackc/pgerrcode"
)

var guardScene = scene{
	title: "A table has one writer",
	play: func(ctx context.Context, s *stage) error {
		return s.refused(ctx, s.finance, "UPDATE person SET name = 'Anna' WHERE id = 1", pgerrcode.ReadOnlySQLTransaction, "hr")
	},
}
