package iscsi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

const stubMark = "# Kept by lund for as long as it has a session with this iface name.\n"

// SyncStubs keeps an iface file in the host's database for each iface name that lund's sessions
// have, and no other. Without one, an administrator's "iscsiadm -m session -r SID" refuses to
// touch the session. The file names no transport: discovery would bind every new node record
// to an iface that did.
func (i *Initiator) SyncStubs() error {
	i.stubs.Lock()
	defer i.stubs.Unlock()
	sessions, _, err := i.list("")
	if err != nil {
		return err
	}
	ifaces := map[string]bool{}
	for _, s := range sessions {
		if host.OwnIface(s.Iface) {
			ifaces[s.Iface] = true
		}
	}
	for _, root := range i.roots {
		if sysfs.Inode(root) != 0 {
			err = errors.Join(err, syncStubs(filepath.Join(root, "ifaces"), ifaces))
		}
	}
	return err
}

func syncStubs(dir string, ifaces map[string]bool) error {
	names, err := sysfs.List(dir)
	for _, name := range names {
		if !host.OwnIface(name) || ifaces[name] {
			continue
		}
		// An empty one is a stub that a power cut caught unwritten.
		if data, readErr := os.ReadFile(filepath.Join(dir, name)); readErr == nil && (len(data) == 0 || strings.HasPrefix(string(data), stubMark)) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
	}
	for iface := range ifaces {
		if path := filepath.Join(dir, iface); sysfs.Inode(path) == 0 {
			stub := fmt.Sprintf("%siface.iscsi_ifacename = %s\n", stubMark, iface)
			err = errors.Join(err, os.MkdirAll(dir, 0o700), os.WriteFile(path, []byte(stub), 0o600))
		}
	}
	return err
}
