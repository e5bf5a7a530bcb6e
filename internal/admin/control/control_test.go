package control

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"satchel/internal/model/status"
	"satchel/internal/testbed/testdb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = testdb.Must

// echoNode answers with what it was asked.
type echoNode struct {
	Node
	waitEnded chan error
}

func (echoNode) Status(context.Context, bool) (status.Report, error) {
	return status.Report{Node: "north"}, nil
}

func (n echoNode) Wait(ctx context.Context, watch status.Watcher) error {
	watch(status.Progress{Step: "waiting"})
	<-ctx.Done()
	n.waitEnded <- ctx.Err()
	return errors.New("hr is behind")
}

func (echoNode) Verify(_ context.Context, request VerifyRequest, watch status.Watcher) ([]status.Comparison, error) {
	var steps sync.WaitGroup
	for range 4 {
		steps.Go(func() { watch(status.Progress{Step: "comparing", Done: 1, Total: 2}) })
	}
	steps.Wait()
	return []status.Comparison{{Table: request.Tables[0]}}, errors.New("the link was cut")
}

func (echoNode) Forget(_ context.Context, name string) error { return errors.New("no " + name) }

func serve(t *testing.T, dataDir string) (node echoNode, stop func()) {
	t.Helper()
	listener, err := Listen(dataDir)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	node = echoNode{waitEnded: make(chan error, 1)}
	served := make(chan error)
	go func() { served <- Serve(ctx, listener, node) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return node, stop
}

func requireError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}

func TestResultProgressAndErrorAllArrive(t *testing.T) {
	dir := t.TempDir()
	serve(t, dir)
	steps := 0
	got, err := Dial(dir).Verify(t.Context(), VerifyRequest{Tables: []string{"s.\"t\n"}}, func(status.Progress) { steps++ })
	requireError(t, err, "the link was cut")
	if steps != 4 || !reflect.DeepEqual(got, []status.Comparison{{Table: "s.\"t\n"}}) {
		t.Fatalf("%d steps and %+v", steps, got)
	}
	requireError(t, Dial(dir).Forget(t.Context(), "south"), "no south")
}

func TestTheNodeExplainsATimeOut(t *testing.T) {
	dir := t.TempDir()
	node, _ := serve(t, dir)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	requireError(t, Dial(dir).Wait(ctx, nil), "hr is behind")
	if err := <-node.waitEnded; !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the node saw %v", err)
	}
}

func TestCancellingReachesTheNode(t *testing.T) {
	dir := t.TempDir()
	node, _ := serve(t, dir)
	ctx, cancel := context.WithCancel(testdb.Context(t))
	defer cancel()
	err := Dial(dir).Wait(ctx, func(status.Progress) { cancel() })
	if seen := <-node.waitEnded; !errors.Is(err, context.Canceled) || !errors.Is(seen, context.Canceled) {
		t.Fatalf("the caller saw %v, the node %v", err, seen)
	}
}

func TestStoppingIsNeverSuccess(t *testing.T) {
	dir := t.TempDir()
	node, stop := serve(t, dir)
	if err := Dial(dir).Wait(t.Context(), func(status.Progress) { stop() }); err == nil || len(node.waitEnded) != 1 {
		t.Fatalf("got %v; Serve must await its commands", err)
	}
}

func TestSocket(t *testing.T) {
	for name, folder := range map[string]string{"short": "d", "long": strings.Repeat("long", 50)} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), folder)
			ask := func() error {
				_, err := Dial(dir).Status(t.Context(), false)
				return err
			}
			requireError(t, ask(), "start it with `satchel run`")
			must(t, os.Mkdir(dir, 0o777))
			crashed, err := Listen(dir)
			must(t, err)
			must(t, crashed.(*socket).Listener.(*net.UnixListener).Close())
			requireError(t, ask(), "not running")

			_, stop := serve(t, dir)
			must(t, ask())
			if info, err := os.Stat(filepath.Join(dir, socketName)); err != nil || info.Mode().Perm() != 0o600 {
				t.Errorf("the socket is %v, %v", info, err)
			}
			_, err = Listen(dir)
			requireError(t, err, "in use by a running node")
			stop()
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(`{"progress":{"step":"a"}}` + "\n" + `{"result":[{"table":"t"}],"error":"e"}`)
	f.Add(`{"progress":{"step":"a"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if last, err := readFrames[[]status.Comparison](strings.NewReader(text), nil); err == nil && last.Progress != nil {
			t.Fatal("progress was taken for the outcome")
		}
	})
}
