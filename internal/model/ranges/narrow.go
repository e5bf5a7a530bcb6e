package ranges

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

// Ends answer questions about the hashes of one table, at the replica and at the origin.
type Ends struct {
	Here, There func(context.Context, Question) (Sums, error)
}

// Ask has both ends answer at once. The question may be of any size.
func (e Ends) Ask(ctx context.Context, q Question) (ours, theirs Sums, _ error) {
	ask := func(end func(context.Context, Question) (Sums, error), all *Sums) error {
		for numbers := range slices.Chunk(q.Ranges.Numbers, maxQuestion) {
			part := Question{Ranges: Set{Depth: q.Ranges.Depth, Numbers: numbers}, Versions: q.Versions}
			sums, err := end(ctx, part)
			if err != nil {
				return err
			}
			if !part.isAnsweredBy(sums) {
				return errMalformed
			}
			all.Hashes = append(all.Hashes, sums.Hashes...)
			all.Versions = append(all.Versions, sums.Versions...)
		}
		return nil
	}
	var asking errgroup.Group
	asking.Go(func() error { return ask(e.Here, &ours) })
	asking.Go(func() error { return ask(e.There, &theirs) })
	err := asking.Wait()
	return ours, theirs, err
}

func (e Ends) differing(ctx context.Context, among Set) (numbers []uint32, _ error) {
	ours, theirs, err := e.Ask(ctx, Question{Ranges: among})
	if err != nil {
		return nil, err
	}
	for i, number := range among.Numbers {
		if ours.Hashes[i] != theirs.Hashes[i] {
			numbers = append(numbers, number)
		}
	}
	return numbers, nil
}

// narrowing splits the ranges of a table that differs. After a failure it can go on from where it was.
type narrowing struct {
	differing Set
	// found has the quarters that differ of the first few ranges, and split counts those ranges.
	found []uint32
	split int
}

// splitAll looks for the quarters that differ. It stops early once it has found more than most.
func (n *narrowing) splitAll(ctx context.Context, ends Ends, most int) error {
	for n.split < len(n.differing.Numbers) && len(n.found) <= most {
		rest := n.differing.Numbers[n.split:]
		next := Set{Depth: n.differing.Depth, Numbers: rest[:min(len(rest), maxQuestion/4)]}
		found, err := ends.differing(ctx, next.split())
		if err != nil {
			return err
		}
		n.found = append(n.found, found...)
		n.split += len(next.Numbers)
	}
	return nil
}

func (n *narrowing) descend() {
	*n = narrowing{differing: Set{Depth: n.differing.Depth + 1, Numbers: n.found}}
}

// Locate returns at most so many of the ranges that differ in a table, which is known to. They have about one row each.
func Locate(ctx context.Context, ends Ends, rows int64, most int) (_ Set, isAll bool, _ error) {
	n := narrowing{differing: everything()}
	isAll = true
	for n.differing.Depth < DepthFor(rows, 1) {
		if err := n.splitAll(ctx, ends, most); err != nil {
			return Set{}, false, err
		}
		if len(n.found) > most {
			isAll = false
			n.found = n.found[:most]
		}
		n.descend()
	}
	return n.differing, isAll, nil
}
