package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/urfave/cli/v2"

	"satchel/internal/admin/config"
	"satchel/internal/admin/control"
)

const (
	localFile  = "satchel.toml"
	systemFile = "/etc/satchel/satchel.toml"
)

func configFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "config", Aliases: []string{"c"}, TakesFile: true,
		Usage: "the node's configuration `FILE`", DefaultText: localFile + ", then " + systemFile,
	}
}

// loadConfig reads the file that configFlag names.
func loadConfig(c *cli.Context) (*config.Config, error) {
	path, err := configPath(c)
	if err != nil {
		return nil, err
	}
	return config.Load(path)
}

func configPath(c *cli.Context) (string, error) {
	if c.IsSet("config") {
		if c.String("config") == "" {
			return "", usagef(c, "-c needs a file's name")
		}
		return c.String("config"), nil
	}
	for _, path := range []string{localFile, systemFile} {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) && !isFolderUnreadable(path, err) {
			return path, nil
		}
	}
	return "", fmt.Errorf("found neither ./%s nor %s; name the file with -c, or write one with `satchel init`", localFile, systemFile)
}

// isFolderUnreadable is the case of `sudo -u postgres satchel ...` from another user's home.
func isFolderUnreadable(path string, err error) bool {
	return path == localFile && errors.Is(err, fs.ErrPermission)
}

// withNode makes an action of one that talks to the running node.
func withNode(action func(*cli.Context, control.Node) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		file, err := loadConfig(c)
		if err != nil {
			return err
		}
		return action(c, control.Dial(file.DataDir))
	}
}
