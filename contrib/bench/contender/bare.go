package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/lund-storage/lund/contrib/bench/job"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// bare writes node records, logs in to all portals at once, scans one LUN, waits for udev, and has
// multipathd add the paths and the map. It takes one volume at a time.
type bare struct {
	wwid     string
	disks    []string
	sessions []int
}

// inParallel runs do for each of n at once.
func inParallel(n int, do func(i int) error) error {
	errs := make([]error, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { errs[i] = do(i) })
	}
	group.Wait()
	return errors.Join(errs...)
}

func node(ctx context.Context, v job.Volume, portal string, args ...string) error {
	return command(ctx, "iscsiadm", append([]string{"--mode=node", "--targetname=" + v.Target, "--portal=" + portal}, args...)...)
}

func (b *bare) attach(ctx context.Context, v job.Volume) (string, error) {
	for _, portal := range v.Portals {
		if err := node(ctx, v, portal, "--op=new", "--name=node.session.scan", "--value=manual"); err != nil {
			return "", err
		}
	}
	b.disks, b.sessions = make([]string, len(v.Portals)), make([]int, len(v.Portals))
	if err := inParallel(len(v.Portals), func(i int) error { return b.addPath(ctx, v, i) }); err != nil {
		return "", err
	}
	b.wwid = strings.Replace(sysfs.Text("/sys/block", b.disks[0], "device/wwid"), "naa.", "3", 1)
	if err := command(ctx, "multipathd", "add", "map", b.wwid); err != nil {
		return "", err
	}
	device := "/dev/disk/by-id/dm-uuid-mpath-" + b.wwid
	return device, await(ctx, device, func() (bool, error) { return sysfs.Inode(device) != 0, nil })
}

func (b *bare) addPath(ctx context.Context, v job.Volume, i int) error {
	if err := node(ctx, v, v.Portals[i], "--login"); err != nil {
		return err
	}
	id := sessionOf(v.Target, v.Portals[i])
	host, ok := sysfs.SessionHost("/sys", id)
	if !ok {
		return fmt.Errorf("there is no session at %s", v.Portals[i])
	}
	b.sessions[i] = id
	if err := sysfs.Write(fmt.Sprint("0 0 ", v.LUN), "/sys/class/scsi_host/host"+strconv.Itoa(host), "scan"); err != nil {
		return err
	}
	block := fmt.Sprintf("/sys/class/scsi_device/%d:0:0:%d/device/block", host, v.LUN)
	if err := await(ctx, "udev to process "+block, func() (bool, error) {
		names, err := sysfs.List(block)
		if len(names) == 0 {
			return false, err
		}
		b.disks[i] = names[0]
		return sysfs.Inode("/run/udev/data/b"+sysfs.Text(block, names[0], "dev")) != 0, nil
	}); err != nil {
		return err
	}
	return command(ctx, "multipathd", "add", "path", b.disks[i])
}

func sessionOf(target, portal string) int {
	address, _, _ := net.SplitHostPort(portal)
	dirs, _ := filepath.Glob("/sys/class/iscsi_session/session*")
	for _, dir := range dirs {
		id, _ := sysfs.Numbered(dir, "session")
		connection := fmt.Sprintf("/sys/class/iscsi_connection/connection%d:0", id)
		if sysfs.Text(dir, "targetname") == target && sysfs.Text(connection, "persistent_address") == address {
			return id
		}
	}
	return 0
}

func (b *bare) detach(ctx context.Context, v job.Volume) error {
	if err := command(ctx, "multipathd", "del", "map", b.wwid); err != nil {
		return err
	}
	if err := inParallel(len(b.disks), func(i int) error {
		if err := sysfs.Write("1", "/sys/block", b.disks[i], "device/delete"); err != nil {
			return err
		}
		return command(ctx, "iscsiadm", "--mode=session", "--sid="+strconv.Itoa(b.sessions[i]), "--logout")
	}); err != nil {
		return err
	}
	return command(ctx, "iscsiadm", "--mode=node", "--targetname="+v.Target, "--op=delete")
}

func (*bare) settle(context.Context) error { return nil }
