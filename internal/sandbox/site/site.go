// Package site runs a Satchel node as a separate process, the way an operator
// does: through its file, its commands and signals. The demo and the test harness
// are both built on it.
package site

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"

	"satchel/internal/model/homes"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
	"satchel/internal/sandbox/localpg"
)

// Config is the node's file, as the manual describes it.
type Config struct {
	Name        string            `toml:"name"`
	DataDir     string            `toml:"data_dir"`
	Listen      string            `toml:"listen"`
	Advertise   string            `toml:"advertise,omitempty"`
	Join        []string          `toml:"join,omitempty"`
	Voters      []string          `toml:"voters,omitempty"`
	SecretFile  string            `toml:"secret_file"`
	Dashboard   string            `toml:"dashboard"`
	QueueLimit  string            `toml:"queue_limit,omitempty"`
	SendLimit   string            `toml:"send_limit,omitempty"`
	VerifyEvery string            `toml:"verify_every,omitempty"`
	GuestOf     []string          `toml:"guest_of,omitempty"`
	Include     []string          `toml:"include,omitempty"`
	Guests      []Guest           `toml:"guests,omitempty"`
	Locks       []homes.Rule      `toml:"locks,omitempty"`
	Databases   map[string]string `toml:"databases"`
	// Tables has the projections too.
	Tables placement.Map `toml:"-"`
}

// Guest is a [[guests]] entry.
type Guest struct {
	Name      string   `toml:"name"`
	Key       string   `toml:"key"`
	Databases []string `toml:"databases"`
	Address   string   `toml:"address,omitempty"`
}

// projectionEntry is a [[projections]] entry.
type projectionEntry struct {
	From         string   `toml:"from"`
	Primary      string   `toml:"primary"`
	Replicas     []string `toml:"replicas"`
	As           string   `toml:"as"`
	Columns      []string `toml:"columns,omitempty"`
	Where        string   `toml:"where,omitempty"`
	LocalColumns []string `toml:"local_columns,omitempty"`
}

func (c Config) encode() ([]byte, error) {
	file := struct {
		Config
		Tables      placement.Map     `toml:"tables,omitempty"`
		Projections []projectionEntry `toml:"projections,omitempty"`
	}{Config: c}
	for _, rule := range c.Tables {
		if p := rule.Projection; p != nil {
			file.Projections = append(file.Projections, projectionEntry{p.From, rule.Primary, rule.Replicas, rule.Target(), p.Columns, p.Where, p.LocalColumns})
		} else {
			file.Tables = append(file.Tables, rule)
		}
	}
	return toml.Marshal(file)
}

// Node is one node's folder and process. Commands may run concurrently; starting
// and stopping are for one goroutine at a time.
type Node struct {
	// Config and Secret reach the disk at Write, Start and Reload.
	Config Config
	Secret string
	// Binary is the satchel program, and Env its extra variables.
	Binary string
	Env    []string
	// Dir holds the file, the secret, the log and data_dir.
	Dir string
	// Namespace is the network namespace that the node and its commands run in.
	Namespace localpg.Namespace

	workspace *localpg.Workspace
	process   *localpg.Process
}

// New prepares a node that listens on a free port of a loopback address.
func New(w *localpg.Workspace, binary, name, ip, secret string) (*Node, error) {
	dir, err := os.MkdirTemp(w.Dir, "node")
	if err != nil {
		return nil, err
	}
	port, portErr := w.Port()
	dashboard, dashboardErr := w.Port()
	return &Node{
		Config: Config{
			Name:       name,
			DataDir:    filepath.Join(dir, "data"),
			Listen:     fmt.Sprintf("%s:%d", ip, port),
			SecretFile: filepath.Join(dir, "cluster.secret"),
			Dashboard:  fmt.Sprintf("127.0.0.1:%d", dashboard),
			Databases:  map[string]string{},
		},
		Secret: secret, Binary: binary, Dir: dir, workspace: w,
	}, errors.Join(portErr, dashboardErr)
}

// Keygen returns a new cluster secret.
func Keygen(ctx context.Context, binary string) (string, error) {
	out, err := exec.CommandContext(ctx, binary, "keygen").Output()
	if err != nil {
		return "", fmt.Errorf("satchel keygen: %w", err)
	}
	return string(out), nil
}

// ConfigFile is the path that commands take after -c.
func (n *Node) ConfigFile() string { return filepath.Join(n.Dir, "satchel.toml") }

// LogFile holds the output of all of the node's runs.
func (n *Node) LogFile() string { return filepath.Join(n.Dir, "node.log") }

// Write saves the file and the secret.
func (n *Node) Write() error {
	text, err := n.Config.encode()
	if err != nil {
		return err
	}
	return errors.Join(disk.Replace(n.ConfigFile(), text), disk.Replace(n.Config.SecretFile, []byte(n.Secret)))
}

// Command prepares `satchel NAME -c FILE ARGS...`.
func (n *Node) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := n.workspace.Command(ctx, n.Binary, append([]string{name, "-c", n.ConfigFile()}, args...)...)
	cmd.Dir = n.Dir
	cmd.Env = append(cmd.Env, n.Env...)
	n.Namespace.Enter(cmd)
	return cmd
}

// Result is what a command printed, and its exit code.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Output is all that the command printed.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Run runs a command to its end. An exit code other than 0 is not an error.
func (n *Node) Run(ctx context.Context, name string, args ...string) (Result, error) {
	var stdout, stderr bytes.Buffer
	cmd := n.Command(ctx, name, args...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		err = ctx.Err()
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}, err
}

// Status runs `satchel status --json`.
func (n *Node) Status(ctx context.Context) (status.Report, error) {
	var report status.Report
	result, err := n.Run(ctx, "status", "--json")
	if err != nil {
		return report, err
	}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		return report, fmt.Errorf("satchel status printed no report (%w): %s", err, strings.TrimSpace(result.Output()))
	}
	return report, nil
}

// Start writes the file, starts the node, and returns once it answers commands.
func (n *Node) Start(ctx context.Context) (err error) {
	if n.process.Running() {
		return errors.New("the node is already running")
	}
	if err := n.Write(); err != nil {
		return err
	}
	if n.process, err = localpg.StartUnpiped(n.Command(context.WithoutCancel(ctx), "run"), n.LogFile()); err != nil {
		return err
	}
	return n.process.Await(ctx, func() error {
		_, err := n.Status(ctx)
		return err
	})
}

// Process is the node's latest run, nil before the first.
func (n *Node) Process() *localpg.Process { return n.process }

// Reload writes the file and sends SIGHUP. The node takes it up a moment later.
func (n *Node) Reload() error {
	if err := n.Write(); err != nil {
		return err
	}
	return n.process.Signal(syscall.SIGHUP)
}

// Stop sends SIGTERM, and fails unless the node exits with code 0 before ctx ends.
func (n *Node) Stop(ctx context.Context) error {
	if err := n.process.End(ctx, syscall.SIGTERM); err != nil {
		return err
	}
	return n.process.Result()
}

// Kill is kill -9.
func (n *Node) Kill() error { return n.process.End(context.Background(), syscall.SIGKILL) }
