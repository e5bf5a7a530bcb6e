package publisher

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/replication/projector"
)

func TestRefusalsForProjectionsLackTheServersWords(t *testing.T) {
	server := &pgconn.PgError{Code: pgerrcode.QueryCanceled, Message: "secret", Detail: "secret"}
	for name, c := range map[string]struct {
		err   error
		state status.StreamState
		words string
	}{
		"a bare error": {fmt.Errorf("evaluating: %w", server), status.Offline, "SQLSTATE 57014"},
		"a fault":      {&status.Fault{Cause: "cannot decode", Detail: "secret", Remedy: "wait"}, status.Offline, "cannot decode"},
		"a mistake":    {&projector.Mistake{Fault: status.Fault{Cause: "file:7", Detail: "secret", Err: server}}, status.Blocked, "file:7"},
	} {
		told := withoutServerWords("hr", c.err)
		if told == nil || told.State != c.state || strings.Contains(told.Error(), "secret") || !strings.Contains(told.Error(), c.words) {
			t.Errorf("%s: the replica is told %v", name, told)
		}
	}
	for _, err := range []error{nil, errReloaded, mapMismatch(wire.Route{})} {
		if told := withoutServerWords("hr", err); told != nil {
			t.Errorf("%v is reworded as %v", err, told)
		}
	}
}
