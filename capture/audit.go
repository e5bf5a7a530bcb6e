package capture

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/schema"
)

// A marker says that the log holds every earlier commit. That is true only while every
// table is published as it now is, so the catalog is checked before each marker. A cheap
// stamp shows whether tables or the publication have changed, and those are audited if
// they have. Edits that leave the stamp alone are found by the next full audit.
const auditEvery = 15 * time.Second

// Uncaptured is the outcome of the latest audit.
type Uncaptured struct {
	// Tables are those that could not be published. Markers do not cover their changes.
	Tables []schema.Finding
	// Since is when that list last changed.
	Since time.Time
}

// Uncaptured returns the tables that the log does not carry as it should.
func (c *Capture) Uncaptured() Uncaptured {
	c.auditor.mu.Lock()
	defer c.auditor.mu.Unlock()
	return c.auditor.uncaptured
}

// Audit returns once the catalog has been audited in full, and the queue has all that this published.
func (c *Capture) Audit(ctx context.Context) error {
	_, err := c.markers.request(true).await(ctx)
	return err
}

// PositionCovering returns a position that a replica reaches only once it
// has all of a commit's rows. That is a later one if the catalog has changed, since rows that the log
// lacks arrive with a copy after the audit. It fails while a table is not being captured.
func (c *Capture) PositionCovering(ctx context.Context, commit change.LockedCommit) (change.Position, error) {
	stamp, err := c.stamp.Do(ctx, func(ctx context.Context) (string, error) { return schema.CatalogStamp(ctx, c.DB) })
	if err != nil {
		return change.Position{}, err
	}
	last := c.markers.lastAudited()
	if last == nil || last.auditStamp != stamp || last.gap != nil {
		return c.markWithoutGap(ctx)
	}
	if commit.At.Before(last.beat.At) {
		return last.beat.At, nil
	}
	return commit.Needed, nil
}

// markWithoutGap is like Mark, but fails if a table is not being captured. It is for positions that
// outlive a connection, as those of locks do: replicas hear of such a table only while they are connected,
// and forget it when they restart.
func (c *Capture) markWithoutGap(ctx context.Context) (change.Position, error) {
	m := c.markers.request(false)
	at, err := m.await(ctx)
	if err != nil {
		return change.Position{}, err
	}
	if m.gap != nil {
		return change.Position{}, m.gap
	}
	return at, nil
}

// auditor checks the catalog before each marker.
type auditor struct {
	log *slog.Logger
	// Only the markers' goroutine uses these. The stamp is the catalog's at the last audit.
	stamp    string
	changes  schema.Scope
	lastFull time.Time
	// lastWithheld has the tables that the last audit passed over.
	lastWithheld []uint32

	withheld withheldTables

	mu         sync.Mutex
	uncaptured Uncaptured
}

// check audits the catalog if the marker needs that, and returns the stamp that the audit covers. It
// returns an empty stamp if no audit was needed.
func (a *auditor) check(ctx context.Context, conn *pgx.Conn, m *marker) (audited string, err error) {
	stamp, err := schema.CatalogStamp(ctx, conn)
	if err != nil {
		return "", err
	}
	var withheld []schema.Finding
	var passedOver []uint32
	for _, table := range a.withheld.list() {
		withheld = append(withheld, table.finding)
		passedOver = append(passedOver, table.finding.OID)
	}
	scope := a.changes
	fullIsDue := m.isHeartbeat && time.Since(a.lastFull) >= auditEvery
	full := a.stamp == "" || m.wantsAudit || fullIsDue || !slices.Equal(passedOver, a.lastWithheld)
	// Only this goroutine writes uncaptured, so it may read it without the mutex.
	retry := m.isHeartbeat && len(a.uncaptured.Tables) > len(withheld)
	if full {
		scope = schema.Scope{}
		a.lastFull = time.Now()
	} else if stamp == a.stamp && !retry {
		return "", nil
	}
	scope.Withheld = passedOver
	findings, next, err := schema.Audit(ctx, conn, scope)
	for pg.Code(err) == pgerrcode.LockNotAvailable {
		findings, next, err = schema.Audit(ctx, conn, scope)
	}
	if err != nil {
		return "", err
	}
	a.stamp = stamp
	a.changes = next
	a.lastWithheld = passedOver
	a.record(append(withheld, findings...))
	return stamp, nil
}

// gap returns the fault of a table that is not being captured although replicas believe it to be, or nil.
func (a *auditor) gap() *status.Fault {
	for _, table := range a.uncaptured.Tables {
		if table.LooksCurrentAtReplicas() {
			return table.Fault
		}
	}
	return nil
}

func (a *auditor) record(findings []schema.Finding) {
	var uncaptured []schema.Finding
	for _, f := range findings {
		if f.Fault != nil {
			uncaptured = append(uncaptured, f)
		} else if f.Missing {
			a.log.Warn("a table is gone, and no DROP of it was recorded, so its replicas keep their rows", "table", f.Name())
		}
	}
	changed := !slices.EqualFunc(uncaptured, a.uncaptured.Tables, func(now, before schema.Finding) bool { return now.OID == before.OID })
	if changed && len(uncaptured) > 0 {
		a.log.Warn("tables are not being captured", "count", len(uncaptured), "error", uncaptured[0].Fault)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.uncaptured.Tables = uncaptured
	if changed {
		a.uncaptured.Since = time.Now()
	}
}
