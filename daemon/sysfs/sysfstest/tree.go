// Package sysfstest builds imitations of /sys, /proc and /dev for tests.
package sysfstest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Files maps paths to their content, or to "-> TARGET" for a symbolic link.
type Files map[string]string

// Tree is a directory that goes with its test.
type Tree struct {
	Root string
	t    *testing.T
}

// New returns an empty tree.
func New(t *testing.T) Tree { return Tree{Root: t.TempDir(), t: t} }

// Path returns the full path of a file.
func (tree Tree) Path(elem ...string) string { return filepath.Join(tree.Root, filepath.Join(elem...)) }

// Put writes files below dir.
func (tree Tree) Put(dir string, files Files) {
	tree.t.Helper()
	for name, content := range files {
		path := tree.Path(dir, name)
		tree.must(os.MkdirAll(filepath.Dir(path), 0o700))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			tree.must(os.Symlink(target, path))
		} else {
			tree.must(os.WriteFile(path, []byte(content), 0o600))
		}
	}
}

// Remove takes a file or directory away. It is only moved, so that its inode is not reused,
// as in sysfs.
func (tree Tree) Remove(elem ...string) {
	tree.t.Helper()
	tree.must(os.Rename(tree.Path(elem...), filepath.Join(tree.t.TempDir(), "removed")))
}

// Session adds a session that is logged in, on a SCSI host of the same number. It returns
// the directory of the session's attributes, and the one for its disks.
func (tree Tree) Session(id int, target string) (attributes, disks string) {
	tree.t.Helper()
	device := fmt.Sprintf("devices/platform/host%d/session%[1]d", id)
	attributes = fmt.Sprintf("%s/iscsi_session/session%d", device, id)
	tree.Put("class/iscsi_session", Files{fmt.Sprint("session", id): "-> ../../" + attributes})
	tree.Put(attributes, Files{
		"device": "-> ../..", "targetname": target + "\n", "state": "LOGGED_IN\n", "target_id": "0\n",
		"max_burst_len": "262144\n", "recovery_tmo": "120\n", "ifacename": "lund\n",
	})
	return attributes, fmt.Sprintf("%s/target%d:0:0", device, id)
}

func (tree Tree) must(err error) {
	tree.t.Helper()
	if err != nil {
		tree.t.Fatal(err)
	}
}
