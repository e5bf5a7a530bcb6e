package lock

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"satchel/internal/model/change"
	"satchel/internal/platform/endpoint"
	"satchel/lock/ledger"
)

// A position in SQL is the origin's name, a colon, and the position there. If tables have moved to the origin,
// a plus sign and its number from Replication.Opened follow.

func (s *Service) currentPosition(ctx context.Context, database string, _ struct{}) (string, error) {
	at, err := s.o.Replication.CommitBarrier(ctx, database)
	if err != nil {
		return "", fmt.Errorf("cannot take the position of %s: %w", database, err)
	}
	if opened := s.o.Replication.Opened(database); opened != 0 {
		return fmt.Sprintf("%s:%s+%d", database, at, opened), nil
	}
	return database + ":" + at.String(), nil
}

type waitArguments struct {
	Position string `json:"position"`
}

func (s *Service) waitFor(ctx context.Context, database string, a waitArguments) (string, error) {
	origin, rest, _ := strings.Cut(strings.TrimSpace(a.Position), ":")
	rest, number, _ := strings.Cut(rest, "+")
	at, err := change.ParsePosition(rest)
	opened, numberErr := strconv.ParseUint(cmp.Or(number, "0"), 10, 64)
	if err != nil || numberErr != nil || origin == "" {
		return "", &endpoint.Error{Code: endpoint.CodeBadArgument, Message: fmt.Sprintf("%q is not a position", a.Position),
			Hint: "Pass what satchel.current_position() returned at the primary."}
	}
	if err := s.awaitWrites(ctx, database, ledger.Positions{origin: at, ledger.OpenedPrefix + origin: {Epoch: opened}}); err != nil {
		return "", fmt.Errorf("timed out waiting for the data of %s: %w", origin, err)
	}
	return "", nil
}
