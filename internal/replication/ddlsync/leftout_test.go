package ddlsync

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"satchel/internal/model/catalog"
)

func TestOnlyLastingFailuresLeaveAPartOut(t *testing.T) {
	for code, want := range map[string]bool{
		pgerrcode.UndefinedFunction: true, pgerrcode.SyntaxError: true, pgerrcode.FeatureNotSupported: true,
		pgerrcode.CheckViolation: true, pgerrcode.DivisionByZero: true, pgerrcode.ProgramLimitExceeded: true,
		pgerrcode.LockNotAvailable: false, pgerrcode.DeadlockDetected: false, pgerrcode.DiskFull: false,
		pgerrcode.OutOfMemory: false, pgerrcode.QueryCanceled: false, pgerrcode.InsufficientPrivilege: false,
	} {
		if reason := reasonToLeaveOut(statement{}.fault(&pgconn.PgError{Code: code})); (reason != "") != want {
			t.Errorf("%s: got the reason %q", code, reason)
		}
	}
	if reason := reasonToLeaveOut(context.Canceled); reason != "" {
		t.Errorf("got the reason %q for an error that is not the server's", reason)
	}
	if reason := reasonToLeaveOut(&pgconn.PgError{Code: pgerrcode.InvalidTextRepresentation, Message: "salary"}); strings.Contains(reason, "salary") {
		t.Errorf("the reason %q quotes a row", reason)
	}
}

func TestMirrorsSparesTheDBAsOwnCheck(t *testing.T) {
	check := func(name, definition string) catalog.Check { return catalog.Check{Name: name, Definition: definition} }
	listed := check("kinds", `CHECK (((kind)::text = ANY ((ARRAY['a'::character varying, 'b c'::character varying])::text[])))`)
	for _, c := range []struct {
		ours catalog.Check
		want bool
	}{
		{check("dumped", `CHECK (((kind)::text = ANY (ARRAY[('a'::character varying)::text, ('b c'::character varying)::text])))`), true},
		{check("kinds", `CHECK (((kind)::text = ANY (ARRAY[('a'::character varying)::text, ('bc'::character varying)::text])))`), false},
		{catalog.Check{Name: "kinds", Definition: `CHECK ((kind = CURRENT_USER))`, Mutable: true}, true},
		{catalog.Check{Name: "mine", Definition: `CHECK ((kind = CURRENT_USER))`, Mutable: true}, false},
	} {
		if got := mirrors(c.ours, listed); got != c.want {
			t.Errorf("mirrors(%+v) = %t", c.ours, got)
		}
	}
}

func TestEachRefusingCheckEarnsOneMoreAttempt(t *testing.T) {
	var refusals Refusals
	refused := fmt.Errorf("wrapped: %w", &pgconn.PgError{Code: pgerrcode.CheckViolation, TableName: "t", ConstraintName: "k"})
	outOfBounds := &pgconn.PgError{Code: pgerrcode.CheckViolation, TableName: "t"}
	got := []bool{refusals.Note(nil), refusals.Note(outOfBounds), refusals.Note(refused), refusals.Note(refused)}
	if want := []bool{false, false, true, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPrerequisitesOfAnEarlierReleasesDescription(t *testing.T) {
	table := &catalog.Table{
		Columns: []catalog.Column{{Type: `"My ext".geography(Point,4326)[]`}, {Type: "text", Collation: `"en_US"`}},
		Types:   []catalog.Type{{Base: `"My ext"."odd.name"`, Collation: "s.german"}},
	}
	want := []string{`"My ext".geography`, `"My ext"."odd.name"`}
	if got := typesIn(table, `"My ext"`); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	collations := collationsOf(table)
	if len(collations) != 2 {
		t.Fatalf("got %v", collations)
	}
	for i, want := range []string{`CREATE COLLATION pg_catalog."en_US" `, `CREATE SCHEMA IF NOT EXISTS s; CREATE COLLATION s.german `} {
		if got := createCollation(collations[i]); !strings.HasPrefix(got, want) || !strings.HasSuffix(got, `FROM "C"`) {
			t.Errorf("got %s", got)
		}
	}
}
