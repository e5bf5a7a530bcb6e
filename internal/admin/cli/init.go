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

// guestStarter has the same verbs, and names guestSecretFile.
//
//go:embed starter-guest.toml
var guestStarter string

// guestSecretFile has a name of its own, so that a cluster's secret that lies there is not taken for the guest's.
const guestSecretFile = "guest.secret"

func initCommand() *cli.Command {
	return &cli.Command{
		Name:  "init",
		Usage: "write a starter file and a secret",
		Description: "Writes a commented configuration file, and cluster.secret beside it. It overwrites nothing:\n" +
			"to join an existing cluster, put that cluster's secret there first. With --guest it writes a guest's\n" +
			"file and guest.secret, and prints the entry for the members' files.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "config", Aliases: []string{"c"}, Value: localFile, TakesFile: true, Usage: "the `FILE` to write"},
			&cli.BoolFlag{Name: "guest", Usage: "set up a guest, which only receives", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			if c.String("config") == "" {
				return usagef(c, "-c needs a file's name")
			}
			if c.Bool("guest") {
				return initializeGuest(c.App.Writer, c.String("config"))
			}
			return initializeMember(c.App.Writer, c.String("config"))
		},
	}
}

func initializeMember(out io.Writer, path string) error {
	if err := writeStarter(out, path, starter); err != nil {
		return err
	}
	secret := filepath.Join(filepath.Dir(path), config.DefaultSecretFile)
	if err := writeSecret(out, secret, "Every node of the cluster needs this same secret."); err != nil {
		return err
	}
	say(out, "Next, add your databases and tables to the file, then run `satchel check`.")
	return nil
}

func initializeGuest(out io.Writer, path string) error {
	if err := writeStarter(out, path, guestStarter); err != nil {
		return err
	}
	secret := filepath.Join(filepath.Dir(path), guestSecretFile)
	if err := writeSecret(out, secret, "It stays on this machine."); err != nil {
		return err
	}
	keys, err := config.LoadKeys(path)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `Add this to the members' files, with this guest's databases, and reload them:

[[guests]]
name = %q
key = %q
databases = ["..."]
# address = "this-server.example.edu:7400" # if members are to dial the guest

`, hostName(), keys[0])
	say(out, "Next, fill in guest_of, the databases and their rules in %s, then run `satchel check`.", path)
	return nil
}

func writeStarter(out io.Writer, path, template string) error {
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
	err = createPrivate(path, fmt.Sprintf(template, hostName(), dataDir))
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
	return nil
}

// writeSecret keeps one that is there. Advice is what to say of a new one.
func writeSecret(out io.Writer, path, advice string) error {
	switch err := createPrivate(path, config.NewSecret()+"\n"); {
	case errors.Is(err, fs.ErrExist):
		say(out, "Kept the secret in %s.", path)
	case err != nil:
		return err
	default:
		say(out, "Wrote %s. %s", path, advice)
	}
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
