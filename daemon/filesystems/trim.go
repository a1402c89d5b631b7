package filesystems

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

var trimmedBytes = regexp.MustCompile(`\((\d+) bytes\) trimmed`)

// Trim implements driver.Trimmer. It runs fstrim because only a fatal signal interrupts the ioctl.
func (f *Filesystems) Trim(ctx context.Context, m host.Mounted) (uint64, error) {
	if sysfs.Number(f.sys, "class/block", m.Device, "queue/discard_max_bytes") == 0 {
		return 0, volume.Errorf(volume.Unsupported, "the LUN takes no discards; it is probably not thin-provisioned")
	}
	fstrim := exec.CommandContext(ctx, "fstrim", "--verbose", "--", m.Directory)
	fstrim.Env = []string{"LC_ALL=C"}
	output, err := fstrim.CombinedOutput()
	match := trimmedBytes.FindSubmatch(output)
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return 0, volume.Errorf(volume.HostNotReady, "cannot find fstrim; install util-linux")
	case err != nil || match == nil:
		return 0, fmt.Errorf("fstrim failed: %s", sysfs.Tidy(string(output)))
	}
	return strconv.ParseUint(string(match[1]), 10, 64)
}
