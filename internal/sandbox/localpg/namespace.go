package localpg

import (
	"fmt"
	"os/exec"
	"slices"
)

// Namespace is the path of a Linux network namespace. The empty one is this program's own.
type Namespace string

// Enter has a workspace's command run in the namespace, which needs root.
func (n Namespace) Enter(cmd *exec.Cmd) {
	if n == "" || cmd.Err != nil {
		return
	}
	enter := []string{"nsenter", "--net=" + string(n)}
	// Only root can enter, so the account changes afterwards.
	if account := cmd.SysProcAttr.Credential; account != nil {
		enter = append(enter, fmt.Sprint("--setuid=", account.Uid), fmt.Sprint("--setgid=", account.Gid))
		cmd.SysProcAttr.Credential = nil
	}
	cmd.Args = slices.Concat(enter, []string{"--", cmd.Path}, cmd.Args[1:])
	cmd.Path, cmd.Err = exec.LookPath("nsenter")
}
