package host

// LUKSHeader is what the start of an encrypted disk says.
type LUKSHeader struct {
	Version    int
	UUID       string
	DataOffset uint64 // in bytes
	// Keyslots are the numbers of those in use. An interrupted format leaves none.
	Keyslots []int
}

// Mapping is the dm-crypt device of an encrypted volume.
type Mapping struct {
	UUID      string // device-mapper's
	Device    string
	Instance  uint64 // as in Disk
	On        string // the device below it; empty while it is half made, or if that has been deleted
	Size      uint64
	ReadOnly  bool
	Suspended bool
	Failed    bool // a forced detach has left it to its last close
}

// VolumeGroup is an LVM volume group.
type VolumeGroup struct {
	Name    string
	Missing int // how many of its physical volumes were not found
}

// Removal says how to remove devices that may be in use.
type Removal struct {
	Flush bool // first write out what can be written
	Force bool // and then go on whoever uses them
}

// MappedDevice is a device-mapper device. Its name passes to another device as soon as it has gone, but its UUID does not.
type MappedDevice struct{ Name, UUID string }

// NamesOf lists the devices' names.
func NamesOf(devices []MappedDevice) (names []string) {
	for _, device := range devices {
		names = append(names, device.Name)
	}
	return names
}
