package localpg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Process is a long-running child with a log. A nil Process is one that is not running.
type Process struct {
	cmd     *exec.Cmd
	logFile string
	ended   chan struct{}
	result  error
}

// StartProcess starts cmd, with its output appended to logFile through a pipe. So the log is complete
// even when the child may write no files, and the process counts as running until its own children have ended.
func StartProcess(cmd *exec.Cmd, logFile string) (*Process, error) {
	return start(cmd, logFile, func(log *os.File) io.Writer { return struct{ io.Writer }{log} })
}

// StartUnpiped has cmd write to logFile itself. So a line is there before anything that the child does next can be seen.
func StartUnpiped(cmd *exec.Cmd, logFile string) (*Process, error) {
	return start(cmd, logFile, func(log *os.File) io.Writer { return log })
}

func start(cmd *exec.Cmd, logFile string, output func(*os.File) io.Writer) (*Process, error) {
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	cmd.Stdout = output(log)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	p := &Process{cmd: cmd, logFile: logFile, ended: make(chan struct{})}
	go func() {
		p.result = errors.Join(cmd.Wait(), log.Close())
		close(p.ended)
	}()
	return p, nil
}

// Running reports whether the process has not ended yet.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// PID is the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Result is how the process ended: nil for exit code 0, or while it runs.
func (p *Process) Result() error {
	if p == nil || p.Running() {
		return nil
	}
	return p.result
}

// Signal sends a signal to the running process.
func (p *Process) Signal(signal os.Signal) error {
	if p == nil {
		return os.ErrProcessDone
	}
	return p.cmd.Process.Signal(signal)
}

// End sends a signal and waits for the process to end, unless it already has.
func (p *Process) End(ctx context.Context, signal os.Signal) error {
	if p == nil {
		return nil
	}
	if err := p.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	select {
	case <-p.ended:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%s did not stop: %w", p.name(), ctx.Err())
	}
}

// Await polls until ready succeeds. It gives up when the process or ctx ends.
func (p *Process) Await(ctx context.Context, ready func() error) error {
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-p.ended:
			return fmt.Errorf("%s ended (%s):\n%s", p.name(), p.cmd.ProcessState, Tail(p.logFile, 20))
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w", p.name(), errors.Join(ctx.Err(), err))
		}
	}
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

// Tail returns a log's last lines, or why it cannot be read.
func Tail(logFile string, lines int) string {
	text, err := os.ReadFile(logFile)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
