package filesystems

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/lund-storage/lund/daemon/program"
	"github.com/lund-storage/lund/daemon/volume"
)

// A volume moves between hosts, so it gets only features that older hosts can check and mount,
// whatever this host's mkfs would choose.

// ext4Features are those of Debian 12's mke2fs.conf. "none" drops the host's own list, so that no
// newer feature has to be named to a mke2fs that does not know it.
const ext4Features = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg," +
	"sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"

// newerXFSFeatures need a kernel after Linux 5.10. mkfs.xfs refuses even to turn off one that it does not know.
var newerXFSFeatures = []struct{ flag, name string }{{"-i", "nrext64"}, {"-i", "exchange"}, {"-n", "parent"}, {"-m", "metadir"}}

// Format implements driver.Mounter. It does not discard: a blank disk has nothing to give
// back, and on some arrays that pass takes many minutes.
func (f *Filesystems) Format(ctx context.Context, device, fs, uuid string, over bool) error {
	path := filepath.Join(f.dev, device)
	if fs == volume.Ext4 {
		return run(ctx, fs, 0, "mkfs.ext4", "-q", "-U", uuid, "-O", ext4Features, "-E", "nodiscard", path)
	}
	if fs == volume.Btrfs {
		return formatBtrfs(ctx, path, uuid, over)
	}
	// With no arguments, mkfs.xfs fails and lists its options.
	err := run(ctx, fs, 0, "mkfs.xfs")
	usage, ok := errors.AsType[*program.Error](err)
	if !ok {
		return errors.Join(errors.New("mkfs.xfs did not list its options"), err)
	}
	args := append([]string{"-q", "-K", "-m", "uuid=" + uuid}, withoutNewerXFSFeatures(usage.Output)...)
	if over {
		args = append(args, "-f")
	}
	return run(ctx, fs, 0, "mkfs.xfs", append(args, path)...)
}

func withoutNewerXFSFeatures(usage string) (args []string) {
	for _, feature := range newerXFSFeatures {
		if strings.Contains(usage, feature.name+"=") {
			args = append(args, feature.flag, feature.name+"=0")
		}
	}
	return args
}
