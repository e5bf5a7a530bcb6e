package publisher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/projection"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/projector"
)

// Projections are made as a stream is sent, so the queue holds each change once, and no change is ever sent under
// a definition that the file no longer has. A stream starts from the revision that the replica has. That must be
// today's, or one that this node remembers and that makes the same rows. Otherwise the replica takes a copy.

// recopyError ends a stream that cannot carry a projection on, or bring a table that has moved.
type recopyError struct {
	id  uint32
	why error
}

func (e *recopyError) Error() string { return e.why.Error() }

func outdated(id uint32, rule placement.Rule) error {
	return &recopyError{id, fmt.Errorf("the definition of %s has changed, or its table, or a function that it calls", rule.Target())}
}

// projectionRules returns those that the replica gets, with their lines in the file as it is now.
func (r *subscription) projectionRules() placement.Map {
	return r.originRules.AgreedProjections(r.Name, r.Replica, r.Rules)
}

// loadProjections returns those that the replica gets, as db sees them.
func (r *subscription) loadProjections(ctx context.Context, db pg.Querier) ([]*projector.Projection, error) {
	loaded, err := r.Projector.LoadAll(ctx, db, r.projectionRules())
	for _, p := range loaded {
		r.shared.remember(p.State)
	}
	return loaded, err
}

// projects reports whether the replica gets a projection of a table.
func (r *subscription) projects(t placement.Table) bool {
	return slices.ContainsFunc(r.projectionRules(), func(rule placement.Rule) bool { return slices.Contains(t.Path, rule.Projection.From) })
}

// feed is a projection in one stream.
type feed struct {
	*projector.Projection
	// from is the position of a copy that has its rows, and that the replica is still to load. It is zero if there is none.
	from change.Position
}

// openFeeds finds the projections that a replica has. It fails with a recopyError for one that is outdated there.
// That holds in an epoch that has ended too: if the other tables drained the queue, they would be of another moment.
// It returns the ID of one that the replica lacks, or 0.
func (s *sender) openFeeds(ctx context.Context, sub wire.Subscription) (lacking uint32, _ error) {
	loaded, err := s.loadProjections(ctx, s.DB)
	if err != nil {
		return 0, err
	}
	for _, p := range loaded {
		held := catalog.Find(sub.Tables, func(t wire.ReplicaTable) bool { return t.Projected && t.Path[0] == p.Rule.Target() })
		if held != nil {
			p.State = s.shared.stateAt(held.Revision, p.State)
		}
		switch {
		case held == nil:
			lacking = p.Table.OID
		case held.OID == p.Table.OID && held.Revision == p.Table.Revision:
			s.filter.feeds = append(s.filter.feeds, &feed{Projection: p, from: held.CopiedAt})
		default:
			return 0, outdated(held.OID, p.Rule)
		}
	}
	return lacking, nil
}

// closeFeeds keeps the revisions that the stream has come to, for the replica's next one.
func (s *sender) closeFeeds() {
	for _, f := range s.filter.feeds {
		s.shared.remember(f.State)
	}
}

// recheckFeeds notices the schema changes that alter a projection and no table's description, such as a function's new body.
func (s *sender) recheckFeeds(ctx context.Context) error {
	if len(s.filter.feeds) == 0 {
		return nil
	}
	changes, err := s.Projector.SchemaChanges(ctx, s.DB)
	if err != nil {
		return err
	}
	for _, f := range s.filter.feeds {
		if f.SchemaChanges == changes {
			continue
		}
		today, err := s.Projector.Load(ctx, s.DB, f.Rule)
		if err != nil {
			return err
		}
		if today.Basis() != f.Basis() {
			return outdated(f.Table.OID, f.Rule)
		}
		f.SchemaChanges = changes
	}
	return nil
}

// recheckFeedsBefore comes before a chunk is sent. If that alters functions, it has them looked at as they are after its commit.
func (s *sender) recheckFeedsBefore(ctx context.Context, c change.Chunk) error {
	if !c.Schema || len(s.filter.feeds) == 0 {
		return nil
	}
	xid, altersFunctions, err := findFunctionsEntry(c)
	if err != nil || !altersFunctions {
		return err
	}
	if err := s.Projector.AwaitCommit(ctx, s.DB, xid); err != nil {
		return err
	}
	return s.recheckFeeds(ctx)
}

func findFunctionsEntry(c change.Chunk) (xid uint32, found bool, _ error) {
	records, err := c.Records()
	for err == nil && len(records) > 0 && !found {
		var r change.Record
		r, records, err = change.Next(records)
		if r.Kind == change.Describe {
			xid, found = catalog.ParseFunctionsEntry(r.Body)
		}
	}
	return xid, found, err
}

// concerns reports whether a chunk may mean something for the projection.
func (f *feed) concerns(c change.Chunk) bool {
	isInCopy := c.After.Before(f.from) && !f.from.Before(c.Last)
	return !isInCopy && (c.Schema || slices.ContainsFunc(c.Tables, f.Reads))
}

// segment is a projection's, with that projection's ID.
type segment struct {
	projection.Segment
	id uint32
}

func (s segment) noteIn(header *change.Chunk) {
	if s.IsEntry {
		header.Schema = true
	} else if !slices.Contains(header.Tables, s.id) {
		header.Tables = append(header.Tables, s.id)
	}
}

// project returns what a chunk's records mean for some projections, in the order of the records.
func (f *filter) project(c change.Chunk, records []byte, feeds []*feed) ([]segment, error) {
	var all []segment
	for _, feed := range feeds {
		id := feed.Table.OID
		evaluate := func(inputs []change.Row) ([]change.Row, error) { return f.evaluate(feed.State, inputs) }
		from := slices.MaxFunc([]change.Position{feed.from, f.sentThrough}, change.Position.Compare)
		build := func() ([]projection.Segment, error) { return feed.Project(records, from.LSN, evaluate) }
		segments, err := f.shared.segments.get(f.sharedKey(c, nil, feed), build)
		// The map here is about to lose the projection. A copy would take the replica's other tables past their hand-over.
		if errors.Is(err, catalog.ErrNeedCopy) && handsOver(records, feed) {
			return nil, errReloaded
		}
		if errors.Is(err, catalog.ErrNeedCopy) {
			return nil, &recopyError{id, fmt.Errorf("the log does not give the changes of %s: %w", feed.Rule.Target(), err)}
		}
		if err != nil {
			return nil, err
		}
		for _, s := range segments {
			all = append(all, segment{s, id})
		}
	}
	slices.SortStableFunc(all, func(a, b segment) int { return cmp.Compare(a.At, b.At) })
	return all, nil
}

// sharedKey is the same for the streams that make the same of a chunk, given the tables that they get whole.
// It is empty for a chunk that changes a stream's state, or of which the stream needs only a part.
func (f *filter) sharedKey(c change.Chunk, whole []uint32, feeds ...*feed) string {
	if c.Schema || c.After.Before(f.sentThrough) {
		return ""
	}
	head, _, checksum := c.Encode()
	key := fmt.Sprintf("%x %x %d", head, checksum, whole)
	for _, feed := range feeds {
		if c.After.Before(feed.from) {
			return ""
		}
		key += fmt.Sprint(" ", feed.Table.Revision)
	}
	return key
}
