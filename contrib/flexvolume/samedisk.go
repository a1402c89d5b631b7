package flexvolume

import (
	"context"
	"errors"
	"hash/crc32"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/dbus/client"
)

// A volume is named for its target and LUN, but two arrays can use one target name, as cloned appliances do.
// Only the portals tell them apart.

// portalsLabel keeps the first pod's portals, which "lunctl update" may since have replaced in the volume.
const portalsLabel = "pod_portals"

// checkSameArray refuses a pod that may mean another array than that of the volume with its name.
// If the pod gives a WWID, lund compares that instead.
func (d *Driver) checkSameArray(ctx context.Context, r mountRequest) error {
	if r.options.WWID != "" {
		return nil
	}
	v, err := d.volume(ctx, r)
	if client.KindOf(err) == client.NotFound {
		return nil
	}
	if err != nil {
		return err
	}
	known := slices.Concat(strings.Fields(v.Labels[portalsLabel]), v.Portals)
	sharesPortal := slices.ContainsFunc(r.Portals, func(portal string) bool { return slices.Contains(known, portal) })
	isRepeat := slices.ContainsFunc(v.Mounts, func(m client.Mount) bool { return m.Directory == r.options.Directory })
	if sharesPortal || isRepeat {
		return nil
	}
	return failure(client.Conflict, "this node has LUN %d of %s through %s, and this pod names none of those portals, so it may mean another array. "+
		"If it is the same disk, add one of those portals, or the option wwid", r.LUN, r.Target, strings.Join(v.Portals, ", "))
}

// lockVolume keeps another pod from making the volume between this pod's check and its attach, until the file is closed.
// Each volume locks one byte of a common file, so that no lock file is left behind for it.
func (d *Driver) lockVolume(ctx context.Context, r mountRequest) (*os.File, error) {
	file, err := os.OpenFile(d.lockFile, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, failure(client.HostNotReady, "%v", err)
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(crc32.ChecksumIEEE([]byte(nameOf(r.Disk)))), Len: 1}
	isFree := blocking.Until(ctx, *r.options.Timeout+d.margin, func() bool {
		err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock)
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case !isFree:
		return nil, errors.Join(failure(client.Timeout, "another pod's mount of this LUN has not ended"), file.Close())
	case err != nil:
		return nil, errors.Join(failure(client.HostNotReady, "cannot lock %s: %v", d.lockFile, err), file.Close())
	}
	return file, nil
}
