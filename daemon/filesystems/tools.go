package filesystems

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

var packageOf = map[string]string{volume.Ext4: "e2fsprogs", volume.XFS: "xfsprogs"}

// run never kills its program, and accepts exit codes up to tolerated.
func run(ctx context.Context, fs string, tolerated int, program string, args ...string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	cmd.Env = []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	var printed bytes.Buffer
	cmd.Stdout, cmd.Stderr = &printed, &printed
	err := cmd.Start()
	if err == nil {
		// A large fsck must not have lund's shelter from the OOM killer. If this fails, it has ended.
		_ = sysfs.Write("0", "/proc", strconv.Itoa(cmd.Process.Pid), "oom_score_adj")
		err = cmd.Wait()
	}
	output := printed.Bytes()
	var exit *exec.ExitError
	switch {
	case err == nil, errors.As(err, &exit) && exit.Exited() && exit.ExitCode() <= tolerated:
		return nil
	case errors.Is(err, exec.ErrNotFound):
		return volume.Errorf(volume.HostNotReady, "cannot find %s; install %s", program, packageOf[fs])
	}
	const last = 180 // the cause comes at the end
	return fmt.Errorf("%s failed (%w): %s", program, err, sysfs.Tidy(string(output[max(0, len(output)-last):])))
}

// Format implements host.Filesystems. It does not discard: a blank disk has nothing to give
// back, and on some arrays that pass takes many minutes.
func (f *Filesystems) Format(ctx context.Context, device, fs, uuid string, over bool) error {
	path := filepath.Join(f.dev, device)
	if fs == volume.Ext4 {
		return run(ctx, fs, 0, "mkfs.ext4", "-q", "-U", uuid, "-E", "nodiscard", path)
	}
	args := []string{"-q", "-K", "-m", "uuid=" + uuid}
	if over {
		args = append(args, "-f")
	}
	return run(ctx, fs, 0, "mkfs.xfs", append(args, path)...)
}

// Fsck implements host.Filesystems. XFS repairs itself as it mounts.
func (f *Filesystems) Fsck(ctx context.Context, device, fs string) error {
	if fs != volume.Ext4 {
		return nil
	}
	// An exclusive open fails while the filesystem is mounted, in any namespace.
	path := filepath.Join(f.dev, device)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot open %s: %w", path, err)
	}
	sysfs.Close(fd)
	const corrected = 3
	if err := run(ctx, fs, corrected, "e2fsck", "-p", path); err != nil {
		return fmt.Errorf("the filesystem needs e2fsck by hand: %w", err)
	}
	return nil
}

// Grow implements host.Filesystems.
func (f *Filesystems) Grow(ctx context.Context, m host.Mounted) error {
	if m.FS == volume.XFS {
		return run(ctx, m.FS, 0, "xfs_growfs", "-d", m.Directory)
	}
	return run(ctx, volume.Ext4, 0, "resize2fs", filepath.Join(f.dev, m.Device))
}
