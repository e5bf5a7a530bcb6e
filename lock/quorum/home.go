package quorum

import (
	"context"
	"errors"
	"fmt"

	"satchel/internal/platform/peer"
)

// HomeRequest is a Request for the ledger of a home.
type HomeRequest struct {
	Home string `json:"home"`
	// Assignment is the one that the caller knows of. No key is granted under another.
	Assignment int64 `json:"assignment"`
	Request
}

// HomeServer answers for the homes beside a node.
type HomeServer func(context.Context, HomeRequest) (Reply, error)

// NewHomeCaller returns the way to a home's ledger, wherever that is. Unlike a Client, it sends each
// request once: the keys may pass to another ledger while the home is away.
func NewHomeCaller(peers *Peers, home string, assignment int64, local HomeServer) Caller {
	send := func(ctx context.Context, req Request) (Reply, error) {
		if err := peers.Admitted(ctx); err != nil {
			return Reply{}, err
		}
		reply, err := peers.sendToHome(ctx, HomeRequest{Home: home, Assignment: assignment, Request: req}, local)
		if err != nil {
			return Reply{}, &UnreachableError{fmt.Sprintf("its home, %s: %v", home, err)}
		}
		if reply.Refusal != "" {
			return Reply{}, errors.New(reply.Refusal)
		}
		return reply, nil
	}
	return Caller{peers: peers, send: send}
}

func (p *Peers) sendToHome(ctx context.Context, req HomeRequest, local HomeServer) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*p.ElectionTimeout)
	defer cancel()
	if _, isLocal := p.served()[req.Home]; isLocal {
		return local(ctx, req)
	}
	target, err := p.Topology.Host(req.Home)
	if err != nil {
		return Reply{}, err
	}
	reply, err := peer.Call[HomeRequest, Reply](ctx, p.Port, target, HomePath, req)
	if err != nil && ctx.Err() != nil {
		return Reply{}, errors.New("its node does not answer")
	}
	return reply, err
}
