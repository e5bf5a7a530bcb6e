package lock

import (
	"context"
	"fmt"
	"strings"

	"satchel/internal/model/change"
	"satchel/internal/platform/endpoint"
)

// A position in SQL is the origin's name, a colon, and the position there.

func (s *Service) currentPosition(ctx context.Context, database string, _ struct{}) (string, error) {
	at, err := s.o.Replication.CommitBarrier(ctx, database)
	if err != nil {
		return "", fmt.Errorf("cannot take the position of %s: %w", database, err)
	}
	return database + ":" + at.String(), nil
}

type waitArguments struct {
	Position string `json:"position"`
}

func (s *Service) waitFor(ctx context.Context, database string, a waitArguments) (string, error) {
	origin, rest, _ := strings.Cut(strings.TrimSpace(a.Position), ":")
	at, err := change.ParsePosition(rest)
	if err != nil || origin == "" {
		return "", &endpoint.Error{Code: endpoint.CodeBadArgument, Message: fmt.Sprintf("%q is not a position", a.Position),
			Hint: "Pass what satchel.current_position() returned at the primary."}
	}
	if err := s.o.Replication.AwaitPositions(ctx, database, map[string]change.Position{origin: at}); err != nil {
		return "", fmt.Errorf("timed out waiting for the data of %s: %w", origin, err)
	}
	return "", nil
}
