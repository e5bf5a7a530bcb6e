package voter

import (
	"slices"
	"testing"

	"satchel/internal/model/change"
	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

func TestBatchIsAnsweredAsItsRequestsWouldBe(t *testing.T) {
	c := newCluster(t, []string{"a"})
	c.start("a")
	a := c.leader()
	holder, earlier := a.expect("k", ledger.Granted)
	claim := func(key string, try bool) quorum.Request {
		return quorum.Request{Claim: &quorum.ClaimRequest{Acquire: ledger.Acquire{Ticket: a.ticket(key), Try: try}, Propose: true}}
	}
	written := change.Position{Epoch: 1, LSN: 7}
	release := quorum.Request{Command: &ledger.Command{Release: &ledger.Release{Txn: holder.Txn, At: written}}}
	server := a.q.Load().server
	replies, err := server.ServeBatch(testdb.Context(t), []quorum.Request{claim("k", false), release, claim("k", false), claim("k", true), claim("other", false)})
	testdb.Must(t, err)
	var verdicts []ledger.Verdict
	for _, reply := range replies {
		verdicts = append(verdicts, reply.Outcome.Verdict)
	}
	if want := []ledger.Verdict{ledger.Granted, "", ledger.Queued, ledger.Busy, ledger.Granted}; !slices.Equal(verdicts, want) {
		t.Fatalf("the verdicts are %q, want %q", verdicts, want)
	}
	if next := replies[0].Outcome; next.Token <= earlier.Token || next.WaitFor["a"] != written {
		t.Errorf("after the token %d and a write at %v, the next holder got %+v", earlier.Token, written, next)
	}
	if _, err := server.ServeBatch(testdb.Context(t), []quorum.Request{{Forget: "b"}}); err == nil {
		t.Error("a batch took a request that is no claim and no release")
	}
}
