package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// demoRun is `satchel demo` with a temporary folder that the test can inspect.
type demoRun struct {
	t      *testing.T
	cmd    *exec.Cmd
	temp   string
	lines  *bufio.Scanner
	output bytes.Buffer
}

func startDemo(t *testing.T, args ...string) *demoRun {
	binary := testbed.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	workspace := testdb.Workspace(t)
	temp, err := os.MkdirTemp(workspace.Dir, "")
	testbed.Must(t, errors.Join(err, os.Chmod(temp, 0o711)))
	d := &demoRun{t: t, temp: temp, cmd: workspace.Command(ctx, binary, append([]string{"demo"}, args...)...)}
	d.cmd.Env = append(os.Environ(), "TMPDIR="+temp)
	out, err := d.cmd.StdoutPipe()
	d.cmd.Stderr = d.cmd.Stdout
	testbed.Must(t, errors.Join(err, d.cmd.Start()))
	d.lines = bufio.NewScanner(io.TeeReader(out, &d.output))
	return d
}

// readTo returns the next line that holds text.
func (d *demoRun) readTo(text string) string {
	d.t.Helper()
	for d.lines.Scan() {
		if strings.Contains(d.lines.Text(), text) {
			return d.lines.Text()
		}
	}
	d.t.Fatalf("the demo never printed %q:\n%s", text, &d.output)
	return ""
}

// showsMove requires that the rows shown after the move are the commits that the writer saw.
func (d *demoRun) showsMove() {
	d.t.Helper()
	d.readTo("public.payslip: written in finance")
	d.readTo("waits for `satchel promote` beside finance")
	d.readTo("public.payslip: the primary is now finance, in place of hr")
	var before, after int
	_, err := fmt.Sscanf(strings.TrimSpace(d.readTo("The program stops.")), "The program stops. It saw %d commits in hr, and then %d in finance.", &before, &after)
	testbed.Must(d.t, err)
	d.readTo(fmt.Sprintf("hr | %d | 1 | %[1]d", before))
	d.readTo(fmt.Sprintf("finance | %d | %d | %d", after, before+1, before+after))
	testbed.Must(d.t, testbed.Mentions(d.readTo("ERROR 25006"), "payslip", "finance"))
	d.readTo("RETURNING id")
	if key := strings.TrimSpace(d.readTo("")); key != fmt.Sprint(before+after+1) {
		d.t.Fatalf("the next key is %s, after %d commits", key, before+after)
	}
}

// ends requires an exit code, and that nothing is left behind.
func (d *demoRun) ends(code int) {
	d.t.Helper()
	for d.lines.Scan() {
	}
	if err := d.cmd.Wait(); d.cmd.ProcessState.ExitCode() != code {
		d.t.Fatalf("the demo ended with %v, want code %d:\n%s", err, code, &d.output)
	}
	if left, err := os.ReadDir(d.temp); err != nil || len(left) > 0 {
		d.t.Errorf("the demo left %v (%v)", left, err)
	}
	processes, err := exec.Command("ps", "-Aww", "-o", "args").Output()
	testbed.Must(d.t, err)
	for line := range strings.Lines(string(processes)) {
		if strings.Contains(line, d.temp) {
			d.t.Errorf("the demo left running: %s", line)
		}
	}
}

func TestDemoPlaysAndKeepsItsSites(t *testing.T) {
	t.Parallel()
	d := startDemo(t, "--keep")
	d.readTo("with no link and no quorum")
	d.readTo("hr 1, library 2, library 3, finance 4")
	d.showsMove()
	d.readTo("scenes were checked")
	for _, suggestion := range []struct{ program, args, want string }{
		{"psql ", ` -XAtc 'SELECT name FROM person WHERE id = 3'`, "Carla"},
		{" status -c ", " --json", "streaming"},
	} {
		command := d.readTo(suggestion.program) + suggestion.args
		testbed.Eventually(t, func() error {
			out, err := exec.CommandContext(t.Context(), "sh", "-c", command).CombinedOutput()
			if err != nil {
				return fmt.Errorf("%s: %w: %s", command, err, out)
			}
			return testbed.Mentions(string(out), suggestion.want)
		})
	}
	testbed.Must(t, d.cmd.Process.Signal(os.Interrupt))
	d.ends(0)
}

func TestInterruptedDemoCleansUp(t *testing.T) {
	t.Parallel()
	d := startDemo(t)
	d.readTo("== 1.")
	testbed.Must(t, d.cmd.Process.Signal(os.Interrupt))
	d.ends(1)
}
