package mountplan

import (
	"cmp"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Judgement is what to do about a disk before it is mounted.
type Judgement struct {
	FS     string
	Format bool
}

// Judge decides from what a disk holds and what the record remembers. Formatting needs all of:
// the caller's permission, a writable device, and either a blank disk with no past or lund's own
// unfinished mkfs.
func Judge(content host.Content, history records.Filesystem, mount volume.Mount, device layer.Device) (Judgement, error) {
	if content.FS != "" && !content.Unfinished {
		return Judgement{FS: content.FS}, checkFilesystem(content, mount, device)
	}
	isOwnUnfinished := history.Formatting && content.Unfinished && (content.FS == "" || content.UUID == history.UUID)
	switch {
	case !content.Blank && !isOwnUnfinished:
		return Judgement{}, notBlank("the disk holds %s", cmp.Or(content.Other, "an unfinished "+content.FS))
	case history.Type != "" && !history.Formatting:
		return Judgement{}, notBlank("the disk reads as blank, but it held %s; check the array, or detach it to forget that", history.Type)
	case mount.IsReadOnly() || device.ReadOnly:
		return Judgement{}, volume.Errorf(volume.Failed, "the disk has no filesystem, and a read-only mount makes none")
	case !mount.Format:
		return Judgement{}, volume.Errorf(volume.Failed, "the disk has no filesystem; give format to make one")
	}
	return Judgement{FS: cmp.Or(mount.FS, history.Type, volume.Ext4), Format: true}, nil
}

func checkFilesystem(content host.Content, mount volume.Mount, device layer.Device) error {
	switch {
	case mount.FS != "" && mount.FS != content.FS:
		return notBlank("the disk holds %s, not %s", content.FS, mount.FS)
	case content.Size > device.Size:
		return notBlank("the disk holds %s of %d bytes, but has only %d: the LUN has shrunk", content.FS, content.Size, device.Size)
	}
	return nil
}

func notBlank(format string, args ...any) error {
	return volume.Errorf(volume.NotBlank, format+"; nothing was written", args...)
}
