package filesystems

import (
	"context"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/program"
	"github.com/lund-storage/lund/daemon/volume"
)

var packageOf = map[string]string{volume.Ext4: "e2fsprogs", volume.XFS: "xfsprogs", volume.Btrfs: "btrfs-progs"}

// run never kills its program, and accepts exit codes up to tolerated.
func run(ctx context.Context, fs string, tolerated int, name string, args ...string) error {
	_, err := program.Command{Name: name, Package: packageOf[fs], Args: args}.Run(ctx)
	status := program.StatusOf(err)
	if status > 0 && status <= tolerated {
		return nil
	}
	return err
}

// Grow implements driver.Mounter.
func (f *Filesystems) Grow(ctx context.Context, m host.Mounted) error {
	switch m.FS {
	case volume.XFS:
		return run(ctx, m.FS, 0, "xfs_growfs", "-d", m.Directory)
	case volume.Btrfs:
		return f.growBtrfs(ctx, m)
	}
	return run(ctx, volume.Ext4, 0, "resize2fs", filepath.Join(f.dev, m.Device))
}
