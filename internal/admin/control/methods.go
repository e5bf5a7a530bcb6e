package control

import (
	"context"
	"net/http"

	"satchel/internal/model/status"
)

// A method of Node needs three things, all in this file: its name and types, a
// line in routes, and a line in the client.
var (
	statusMethod    = method[bool, status.Report]("status")
	fileMethod      = method[nothing, string]("file")
	reloadMethod    = method[nothing, Reloaded]("reload")
	waitMethod      = method[nothing, nothing]("wait")
	verifyMethod    = method[VerifyRequest, []status.Comparison]("verify")
	resyncMethod    = method[ResyncRequest, []status.Repair]("resync")
	promoteMethod   = method[PromoteRequest, status.Promotion]("promote")
	deleteMethod    = method[DeleteRequest, Deletion]("delete")
	locksMethod     = method[nothing, status.Locks]("locks")
	breakLockMethod = method[string, status.Break]("break-lock")
	forgetMethod    = method[string, nothing]("forget")
)

type nothing struct{}

func routes(node Node) http.Handler {
	mux := http.NewServeMux()
	statusMethod.serve(mux, func(ctx context.Context, withTables bool, _ status.Watcher) (status.Report, error) {
		return node.Status(ctx, withTables)
	})
	fileMethod.serve(mux, func(ctx context.Context, _ nothing, _ status.Watcher) (string, error) {
		return node.File(ctx)
	})
	reloadMethod.serve(mux, func(ctx context.Context, _ nothing, _ status.Watcher) (Reloaded, error) {
		return node.Reload(ctx)
	})
	waitMethod.serve(mux, func(ctx context.Context, _ nothing, watch status.Watcher) (nothing, error) {
		return nothing{}, node.Wait(ctx, watch)
	})
	verifyMethod.serve(mux, node.Verify)
	resyncMethod.serve(mux, node.Resync)
	promoteMethod.serve(mux, node.Promote)
	deleteMethod.serve(mux, node.Delete)
	locksMethod.serve(mux, func(ctx context.Context, _ nothing, _ status.Watcher) (status.Locks, error) {
		return node.Locks(ctx)
	})
	breakLockMethod.serve(mux, func(ctx context.Context, key string, _ status.Watcher) (status.Break, error) {
		return node.BreakLock(ctx, key)
	})
	forgetMethod.serve(mux, func(ctx context.Context, name string, _ status.Watcher) (nothing, error) {
		return nothing{}, node.Forget(ctx, name)
	})
	return mux
}

func (c client) Status(ctx context.Context, withTables bool) (status.Report, error) {
	return statusMethod.call(ctx, c, withTables, nil)
}

func (c client) File(ctx context.Context) (string, error) {
	return fileMethod.call(ctx, c, nothing{}, nil)
}

func (c client) Reload(ctx context.Context) (Reloaded, error) {
	return reloadMethod.call(ctx, c, nothing{}, nil)
}

func (c client) Wait(ctx context.Context, watch status.Watcher) error {
	_, err := waitMethod.call(ctx, c, nothing{}, watch)
	return err
}

func (c client) Verify(ctx context.Context, request VerifyRequest, watch status.Watcher) ([]status.Comparison, error) {
	return verifyMethod.call(ctx, c, request, watch)
}

func (c client) Resync(ctx context.Context, request ResyncRequest, watch status.Watcher) ([]status.Repair, error) {
	return resyncMethod.call(ctx, c, request, watch)
}

func (c client) Promote(ctx context.Context, request PromoteRequest, watch status.Watcher) (status.Promotion, error) {
	return promoteMethod.call(ctx, c, request, watch)
}

func (c client) Delete(ctx context.Context, request DeleteRequest, watch status.Watcher) (Deletion, error) {
	return deleteMethod.call(ctx, c, request, watch)
}

func (c client) Locks(ctx context.Context) (status.Locks, error) {
	return locksMethod.call(ctx, c, nothing{}, nil)
}

func (c client) BreakLock(ctx context.Context, key string) (status.Break, error) {
	return breakLockMethod.call(ctx, c, key, nil)
}

func (c client) Forget(ctx context.Context, node string) error {
	_, err := forgetMethod.call(ctx, c, node, nil)
	return err
}
