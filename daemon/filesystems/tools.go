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
	case exit == nil:
		return fmt.Errorf("cannot run %s: %w", program, err)
	}
	return &toolError{program: program, status: err, output: string(output)}
}

// toolError is the failure of a program that has run.
type toolError struct {
	program string
	status  error
	output  string
}

func (e *toolError) Error() string {
	const last = 180 // the cause comes at the end
	return fmt.Sprintf("%s failed (%v): %s", e.program, e.status, sysfs.Tidy(e.output[max(0, len(e.output)-last):]))
}

// Grow implements driver.Mounter.
func (f *Filesystems) Grow(ctx context.Context, m host.Mounted) error {
	if m.FS == volume.XFS {
		return run(ctx, m.FS, 0, "xfs_growfs", "-d", m.Directory)
	}
	return run(ctx, volume.Ext4, 0, "resize2fs", filepath.Join(f.dev, m.Device))
}
