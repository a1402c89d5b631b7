package records

import (
	"slices"

	"github.com/lund-storage/lund/daemon/volume"
)

// Filesystem is what the disk has been seen to hold. It outlasts reboots.
type Filesystem struct {
	Type       string `json:"type"`
	UUID       string `json:"uuid"`
	Formatting bool   `json:"formatting,omitempty"` // lund began to make it, and did not see that end
	Grow       bool   `json:"grow,omitempty"`       // a resize is waiting for a writable mount
	// FittedTo is the size that the LUN had when lund last made or grew the filesystem, or 0.
	FittedTo uint64 `json:"fitted_to,omitempty"`
	// Mark is the mark that this host's last writable mount left on the disk. A clean unmount clears it.
	Mark string `json:"mark,omitempty"`
	// MarkPending says that a mount has been begun since, which may have replaced Mark on the disk.
	MarkPending bool `json:"mark_pending,omitempty"`
}

// Mount is a wanted mount.
type Mount struct {
	volume.Mount
	Declared bool `json:"declared,omitempty"` // it came from volumes.d
	Fresh    bool `json:"fresh,omitempty"`    // it has never been mounted, so a failure drops it
	Leaving  bool `json:"leaving,omitempty"`
	Lazy     bool `json:"lazy,omitempty"` // it leaves although it is in use
	// Dormant marks one from before a reboot, or one with Once that has gone. It is kept so that an unmount still finds the volume.
	Dormant bool `json:"dormant,omitempty"`
	// WasDormant marks a Fresh mount that has taken a dormant one's place. If it fails, it is dormant again.
	WasDormant bool `json:"was_dormant,omitempty"`
}

// ProtectsMountPoint reports whether lund makes a mount's directory immutable. It spares those of the
// Kubernetes drivers, since kubelet must always be able to remove them. The drivers give once,
// except for a block volume, whose bind must be made again when its device is replaced.
func (r Record) ProtectsMountPoint(mount volume.Mount) bool {
	isKubeletsDevice := mount.Block && r.Spec.Labels[volume.DriverLabel] == volume.CSIDriver
	return !mount.Once && !isKubeletsDevice
}

// AddMount adds a mount to the record, unless it has it already.
func (r *Record) AddMount(mount volume.Mount) (added bool, _ error) {
	mount.ReadOnly = mount.ReadOnly || r.Spec.ReadOnly
	mount.AssumeUnmounted, mount.KeepExisting = false, false // they stay with the call
	isDormantHere := func(m Mount) bool { return m.Dormant && m.Directory == mount.Directory }
	wasDormant := slices.ContainsFunc(r.Mounts, isDormantHere)
	r.Mounts = slices.DeleteFunc(r.Mounts, isDormantHere)
	for _, m := range r.Mounts {
		if m.Dormant {
			continue
		}
		err := checkBeside(m.Mount, mount)
		if err != nil || m.Directory == mount.Directory {
			return false, err
		}
	}
	if len(r.Mounts) >= volume.MaxMounts {
		return false, volume.Errorf(volume.InvalidArgs, "the limit of %d mounts a volume is reached", volume.MaxMounts)
	}
	if mount.Block && r.Filesystem.Formatting {
		r.Filesystem = Filesystem{} // from now on, what is there may be the caller's
	}
	r.Mounts = append(r.Mounts, Mount{Mount: mount, Fresh: true, WasDormant: wasDormant && !mount.Once})
	r.AutoDetachPending = false
	return true, nil
}

// checkBeside returns Conflict if a volume cannot have both mounts.
func checkBeside(old, mount volume.Mount) error {
	sameMode, sameKind := old.IsReadOnly() == mount.IsReadOnly(), old.Block == mount.Block
	directory := volume.Quote(old.Directory)
	switch {
	case old.Directory == mount.Directory && (!sameKind || !sameMode):
		return volume.Errorf(volume.Conflict, "it is mounted there with read_only=%t and block=%t; unmount it first", old.IsReadOnly(), old.Block)
	case !sameKind:
		return volume.Errorf(volume.Conflict, "it cannot be a filesystem and a raw device at once; see its mount on %s", directory)
	case old.Block && !sameMode:
		return volume.Errorf(volume.Conflict, "a raw device is read-only for all its mounts or for none; see its mount on %s", directory)
	}
	return nil
}

// EditMount changes the record's mount on a directory, if it has one.
func (r *Record) EditMount(directory string, edit func(*Mount)) {
	for i := range r.Mounts {
		if r.Mounts[i].Directory == directory {
			edit(&r.Mounts[i])
		}
	}
}

// OnlyReaders reports whether the volume has mounts, and all of them are read-only.
func (r Record) OnlyReaders() bool {
	hasReader := slices.ContainsFunc(r.Mounts, func(m Mount) bool { return !m.Dormant && m.IsReadOnly() })
	hasWriter := slices.ContainsFunc(r.Mounts, func(m Mount) bool { return !m.Dormant && !m.IsReadOnly() })
	return hasReader && !hasWriter
}

// WantsReadOnly reports whether the device should refuse writes. Mounting read-only is not
// enough to write nothing: the filesystems replay their journal, and XFS logs the unmount.
func (r Record) WantsReadOnly() bool {
	return r.Spec.ReadOnly || (r.Presence.ReadOnlyForMounts && r.OnlyReaders())
}
