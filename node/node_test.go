package node

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"satchel/internal/admin/config"
	"satchel/internal/admin/control"
	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed/testdb"
)

func TestANodeEndsAllThatItStarted(t *testing.T) {
	server := testdb.NewServer(t, localpg.Options{})
	hr := server.Database("hr")
	library := server.Database("library")
	hr.Exec(`CREATE TABLE person AS SELECT 1 AS id`)
	library.Exec(`SELECT`)
	var ports [2]int
	for i := range ports {
		var err error
		ports[i], err = testdb.Workspace(t).Port()
		testdb.Must(t, err)
	}
	dir := t.TempDir()
	testdb.Must(t, os.WriteFile(filepath.Join(dir, "cluster.secret"), []byte(config.NewSecret()), 0o600))
	testdb.Must(t, os.WriteFile(filepath.Join(dir, "satchel.toml"), fmt.Appendf(nil, `
		name = "alone"
		data_dir = "data"
		listen = "127.0.0.1:%d"
		dashboard = "127.0.0.1:%d"
		voters = ["alone"]
		databases = {hr = %q, library = %q}
		tables = [{match = ["public.*"], primary = "hr", replicas = ["library"]}]`, ports[0], ports[1], hr.URL, library.URL), 0o600))
	c, err := config.Load(filepath.Join(dir, "satchel.toml"))
	testdb.Must(t, err)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())

	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, c, Options{Log: slog.New(slog.DiscardHandler)}) }()
	defer func() {
		stop()
		testdb.Must(t, <-ended)
	}()
	client := control.Dial(c.DataDir)
	testdb.Eventually(t, func() error { return client.Wait(testdb.Context(t), func(status.Progress) {}) })
	hr.Exec(`SELECT satchel.lock('k'); INSERT INTO person VALUES (2)`)
	library.Exec(`SELECT satchel.lock('k')`)
	library.Expect(`SELECT count(*) FROM person`, "2")
	_, err = client.Verify(testdb.Context(t), control.VerifyRequest{}, func(status.Progress) {})
	testdb.Must(t, err)
}
