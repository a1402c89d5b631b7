package iscsi

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// Credentials implements driver.Inventory.
func (i *Initiator) Credentials(session host.Session) (volume.CHAP, error) {
	var failed error
	read := func(name string) string {
		text, err := sysfs.Read(sysfs.SessionDir(i.sys, session.ID), name)
		if err != nil && !sysfs.Gone(err) { // an adapter may not show it
			failed = fmt.Errorf("cannot read the session's credentials: %w", err)
		}
		return text
	}
	chap := volume.CHAP{
		User: read("username"), Secret: volume.Secret(read("password")),
		UserIn: read("username_in"), SecretIn: volume.Secret(read("password_in")),
	}
	return chap, failed
}

// NodeRecords implements driver.Inventory. A record is nodes/TARGET/ADDRESS,PORT,TAG/IFACE, or
// nodes/TARGET/ADDRESS,PORT if it was made without a tag.
func (i *Initiator) NodeRecords() (records []host.NodeRecord, _ error) {
	for _, root := range i.roots {
		nodes := filepath.Join(root, "nodes")
		err := filepath.WalkDir(nodes+"/", func(path string, entry os.DirEntry, err error) error {
			if sysfs.Gone(err) {
				return nil
			} else if err != nil || !entry.Type().IsRegular() {
				return err
			}
			if record, ok := nodeAt(path, strings.Split(strings.TrimPrefix(path, nodes+"/"), "/")); ok {
				records = append(records, record)
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("cannot read open-iscsi's node records: %w", err)
		}
	}
	return records, nil
}

func nodeAt(path string, parts []string) (host.NodeRecord, bool) {
	if len(parts) < 2 || len(parts) > 3 {
		return host.NodeRecord{}, false
	}
	address, rest, _ := strings.Cut(parts[1], ",")
	port, _, _ := strings.Cut(rest, ",")
	portal, err := volume.ParsePortal(net.JoinHostPort(strings.Trim(address, "[]"), port))
	found, _ := ReadSettings(path, "") // one that cannot be read is a record all the same
	record := host.NodeRecord{Target: parts[0], Portal: portal, Iface: cmp.Or(found["iface.iscsi_ifacename"], "default"), Path: path}
	if len(parts) == 3 {
		record.Iface = parts[2]
	}
	record.AtBoot = slices.ContainsFunc([]string{found["node.startup"], found["node.conn[0].startup"]}, func(when string) bool {
		return when == "automatic" || when == "onboot"
	})
	return record, err == nil
}

// RemoveNodeRecord implements driver.Inventory. It does without iscsiadm, which sees only one of
// the databases, and fails on records that another version wrote.
func (i *Initiator) RemoveNodeRecord(record host.NodeRecord) error {
	for _, root := range i.roots {
		nodes := filepath.Join(root, "nodes")
		below, ok := strings.CutPrefix(record.Path, nodes+"/")
		if !ok {
			continue
		}
		if err := os.Remove(record.Path); err != nil && !sysfs.Gone(err) {
			return fmt.Errorf("cannot delete the node record: %w", err)
		}
		for dir := filepath.Dir(record.Path); dir != nodes && os.Remove(dir) == nil; { // fails unless it is empty
			dir = filepath.Dir(dir)
		}
		// Whatever made the record has a link to it.
		for _, pattern := range []string{"send_targets/*", "isns/*", "isns", "static", "fw"} {
			makers, _ := filepath.Glob(filepath.Join(root, pattern))
			for _, dir := range makers {
				_ = os.Remove(filepath.Join(dir, strings.ReplaceAll(below, "/", ","))) // most have none
			}
		}
		return nil
	}
	return errors.New("the node record is not in open-iscsi's database")
}
