package host

// Mounted is a mount as the kernel lists it.
type Mounted struct {
	ID        int
	Directory string
	Device    string // such as "dm-3"; empty if it is not of a block device that exists
	Orphan    bool   // its block device has been deleted
	FS        string // empty if the device itself is bound
	Source    string // for a person
	ReadOnly  bool
}

// MountUnit is a mount that fstab or a .mount unit asks systemd for.
type MountUnit struct {
	Directory   string
	NamesVolume bool // it waits for a device in /dev/lund, or a lund-volume@ unit
}

// Backing is what a device rests on.
type Backing int

// A device that rests on several others has the greatest of their backings.
const (
	// OnOtherDisks means that no volume is below it.
	OnOtherDisks Backing = iota
	// OnNothing means that what was below it has gone, as after a forced detach.
	OnNothing
	// OnVolume means that it is a volume, or is stacked on one.
	OnVolume
)

// Destination is where a path ends.
type Destination struct {
	Path        string // with no symbolic link in it
	BlockDevice bool
}

// MountMark is what a disk shows of the last writable mount of its filesystem, by any host.
type MountMark struct {
	Mounted bool   // it is mounted writable, or was not unmounted cleanly
	ID      string // tells one mount from the next; empty for an XFS or btrfs that lund has never marked
	Here    bool   // this host has it mounted writable now, whatever the disk says
}

// Content is what a device holds.
type Content struct {
	Blank bool // every byte that was read is zero

	// FS is set for an ext4, XFS or btrfs filesystem that nothing contradicts.
	FS   string
	UUID string
	Size uint64 // as the filesystem states it
	// Unfinished marks what an interrupted mkfs leaves: an XFS or btrfs that says so, or, with no FS,
	// data behind an empty place for a superblock, and no signature of any kind.
	Unfinished bool

	Other string // what else it is, for a person
}
