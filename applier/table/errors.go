package table

import (
	"errors"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/catalog"
	"satchel/internal/model/status"
)

// ErrSchemaChanged says that the replica's schema is no longer as it was inspected.
var ErrSchemaChanged = errors.New("the replica's schema has changed")

// ErrDropped says that a replica table was dropped by hand.
var ErrDropped = errors.New("a replica table was dropped here")

// SkippedRowsRemedy is for a write that touched fewer rows than it should, in a table with triggers or rules.
const SkippedRowsRemedy = "correct or disable any trigger or rule that skips rows (a BEFORE trigger must return OLD for a DELETE, and NEW otherwise)"

// NeedsCopyError says that the stream cannot carry a table's rows forward. OID is the origin's.
type NeedsCopyError struct{ OID uint32 }

func (NeedsCopyError) Error() string { return catalog.ErrNeedCopy.Error() }
func (NeedsCopyError) Unwrap() error { return catalog.ErrNeedCopy }

// RefusedError is a change that a table refused.
type RefusedError struct {
	status.Fault
	Table *Target
}

func (e *RefusedError) Error() string { return e.Fault.Error() }
func (e *RefusedError) Unwrap() error { return &e.Fault }

// CopyMayFix reports whether a refusal with this SQLSTATE may end with a fresh copy. Under a
// shared parent the DBA may have run a migration here first, which rows from before it will
// never fit. And a migration with an old snapshot can miss an enum's newest label.
func (t *Target) CopyMayFix(code string) bool {
	misfit := pgerrcode.IsDataException(code) || code == pgerrcode.NotNullViolation || code == pgerrcode.CheckViolation
	unknownLabel := code == pgerrcode.InvalidTextRepresentation && len(t.Replica.Table.Types) > 0
	return t.Shared && misfit || unknownLabel
}
