package cli

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"satchel/internal/admin/config"
)

// starter has a verb for the name and one for data_dir.
//
//go:embed starter.toml
var starter string

func initCommand() *cli.Command {
	return &cli.Command{
		Name:  "init",
		Usage: "write a starter file and a secret",
		Description: "Writes a commented configuration file, and cluster.secret beside it. It overwrites nothing:\n" +
			"to join an existing cluster, put that cluster's secret there first.",
		Flags: []cli.Flag{&cli.StringFlag{
			Name: "config", Aliases: []string{"c"}, Value: localFile, TakesFile: true, Usage: "the `FILE` to write",
		}},
		Action: func(c *cli.Context) error {
			if c.String("config") == "" {
				return usagef(c, "-c needs a file's name")
			}
			return initialize(c.App.Writer, c.String("config"))
		},
	}
}

func initialize(out io.Writer, path string) error {
	folder, err := filepath.Abs(filepath.Dir(path))
	if err == nil {
		err = os.MkdirAll(folder, 0o755)
	}
	if err != nil {
		return err
	}
	dataDir := "data"
	if strings.HasPrefix(folder+"/", "/etc/") {
		dataDir = config.DefaultDataDir
	}
	err = createPrivate(path, fmt.Sprintf(starter, hostName(), dataDir))
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists and was left as it is; edit it, or name another file with -c", path)
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; name a file that this user may write with -c (the service reads %s)", err, systemFile)
	}
	if err != nil {
		return err
	}
	say(out, "Wrote %s.", path)
	secret := filepath.Join(filepath.Dir(path), config.DefaultSecretFile)
	switch err := createPrivate(secret, config.NewSecret()+"\n"); {
	case errors.Is(err, fs.ErrExist):
		say(out, "Kept the secret in %s.", secret)
	case err != nil:
		return err
	default:
		say(out, "Wrote %s. Every node of the cluster needs this same secret.", secret)
	}
	say(out, "Next, add your databases and tables to the file, then run `satchel check`.")
	return nil
}

// createPrivate writes a new file for its owner alone; even the configuration may come to hold passwords.
func createPrivate(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, giveToFolderOwner(file), file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path) // or a second try would keep half a file
	}
	return err
}

// giveToFolderOwner keeps `sudo satchel init` from writing files that the service cannot read.
func giveToFolderOwner(file *os.File) error {
	var folder unix.Stat_t
	if err := unix.Stat(filepath.Dir(file.Name()), &folder); err != nil || os.Geteuid() != 0 || folder.Uid == 0 {
		return err
	}
	return file.Chown(int(folder.Uid), int(folder.Gid))
}

func hostName() string {
	host, _ := os.Hostname()
	if name, _, _ := strings.Cut(host, "."); config.ValidName(name) {
		return name
	}
	return "site"
}
