package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// use is the finish line, the same for all: the device is on a map with enough paths, and serves a read.
func use(ctx context.Context, device string, paths int) error {
	if err := awaitPaths(ctx, device, max(paths, 1)); err != nil {
		return err
	}
	file, err := os.OpenFile(device, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	block, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	_, err = file.Read(block)
	return errors.Join(err, unix.Munmap(block))
}

// raise times a network device's way from down to one more path in use.
func raise(ctx context.Context, link, device string) (time.Duration, error) {
	before, err := activePaths(device)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := command(ctx, "ip", "link", "set", link, "up"); err != nil {
		return 0, err
	}
	err = awaitPaths(ctx, device, before+1)
	return time.Since(began), err
}

func awaitPaths(ctx context.Context, device string, paths int) error {
	return await(ctx, fmt.Sprintf("%d paths of %s", paths, device), func() (bool, error) {
		active, err := activePaths(device)
		return active >= paths, err
	})
}

// activePaths asks the kernel about the map that is, or lies below, a device.
func activePaths(device string) (int, error) {
	node, err := filepath.EvalSymlinks(device)
	if err != nil {
		return 0, err
	}
	_, wwid, ok := strings.Cut(sysfs.Text("/sys/block", filepath.Base(node), "dm/uuid"), "-")
	if !ok {
		return 0, fmt.Errorf("%s is not on a multipath map", device)
	}
	status, err := devmapper.System.Status(devmapper.MapPrefix + wwid)
	if err != nil {
		return 0, err
	}
	active := 0
	words := strings.Fields(status.Params)
	for i := 1; i < len(words); i++ {
		if strings.Contains(words[i-1], ":") && words[i] == "A" {
			active++
		}
	}
	return active, nil
}

// await looks often at first, for a sharp figure, and then seldom, to leave the CPU to what it measures.
func await(ctx context.Context, what string, look func() (done bool, err error)) error {
	const limit = 3 * time.Minute
	for began := time.Now(); ; {
		if done, err := look(); done || err != nil {
			return err
		}
		waited := time.Since(began)
		if waited > limit || blocking.Sleep(ctx, max(10*time.Millisecond, waited/50)) != nil {
			return fmt.Errorf("gave up waiting for %s", what)
		}
	}
}

func command(ctx context.Context, name string, args ...string) error {
	if out, err := exec.CommandContext(ctx, name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, out)
	}
	return nil
}
