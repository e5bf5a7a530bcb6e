package tablesync

import (
	"context"
	"fmt"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"satchel/internal/model/status"
	"satchel/internal/replication/replica"
)

// requireConsent refuses to overwrite a table that is known to differ, unless a resync covers it. The rows that differ
// may never have been the primary's. In a new epoch, adoption sees to that.
func (l *Loader) requireConsent(ctx context.Context) error {
	if l.isBegun {
		return nil
	}
	differing, err := replica.DifferingTables(ctx, l.writer.Tx.Conn.Raw())
	if err != nil {
		return err
	}
	var names []string
	unasked := ""
	for _, t := range l.Tables {
		known := l.writer.Tables[t.Table.OID]
		if t.Kept || known == nil || !slices.Contains(differing, known.Local) {
			continue
		}
		names = append(names, t.Table.String())
		if !l.mayOverwrite(t.Table.Table) {
			unasked = t.Table.String()
		}
	}
	if unasked == "" {
		return nil
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("%s must be copied again, but was found to differ from its primary %q, and nothing is overwritten unasked", unasked, l.writer.Origin),
		Remedy: fmt.Sprintf("run `satchel resync %s`, which saves the rows that it replaces to a file", shellescape.QuoteCommand(names)),
	}
}
