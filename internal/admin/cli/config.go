package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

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

const wouldNotStart = "the node is running, but would not start again until its file is mended:"

// withNode makes an action of one that talks to the running node. Mistakes in the file are only warned of, as the node has its last good one.
func withNode(action func(*cli.Context, control.Node) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		node, mistakes, err := findNode(c)
		if err != nil {
			return err
		}
		if mistakes != "" {
			say(c.App.ErrWriter, "satchel: warning: %s", wouldNotStart)
		}
		for line := range strings.Lines(mistakes) {
			say(c.App.ErrWriter, "satchel: %s", strings.TrimSuffix(line, "\n"))
		}
		return action(c, node)
	}
}

// findNode returns the way to the file's node. A file with mistakes will do if a node runs that was started with it.
func findNode(c *cli.Context) (_ control.Node, mistakes string, _ error) {
	path, err := configPath(c)
	if err != nil {
		return nil, "", err
	}
	file, refusal := config.Load(path)
	if refusal == nil {
		return control.Dial(file.DataDir), "", nil
	}
	node := control.Dial(config.GuessDataDir(path))
	ctx, cancel := context.WithTimeout(c.Context, askTimeout)
	defer cancel()
	if own, err := node.File(ctx); err != nil || !isSamePath(own, path) {
		return nil, "", refusal
	}
	return node, refusal.Error(), nil
}

// isSamePath also holds for a file that is gone, if both name it alike.
func isSamePath(absolute, other string) bool {
	other, _ = filepath.Abs(other) // an empty path matches nothing
	a, errA := os.Stat(absolute)
	b, errB := os.Stat(other)
	return absolute == other || errA == nil && errB == nil && os.SameFile(a, b)
}
