package records

import "github.com/lund-storage/lund/daemon/volume"

// Filesystem is what the disk has been seen to hold. It outlasts reboots.
type Filesystem struct {
	Type       string `json:"type"`
	UUID       string `json:"uuid"`
	Formatting bool   `json:"formatting,omitempty"` // lund began to make it, and did not see that end
	Grow       bool   `json:"grow,omitempty"`       // a resize is waiting for a writable mount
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
