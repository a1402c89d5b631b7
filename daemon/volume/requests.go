package volume

import (
	"maps"
	"time"
)

// Detach holds the options of a detach.
type Detach struct {
	Force   bool // go on although the device is in use or cannot be flushed
	Release bool // afterwards, free an exclusive volume's LUN for other software
	Unmount bool // first undo the volume's mounts
	Timeout time.Duration
}

// Change holds the options of an update. A nil field stays as it is.
type Change struct {
	Portals       *[]Portal // also ends discovery, unless Discover says otherwise
	Discover      *bool
	ExtraPaths    *[]ExtraPath
	CHAP          *CHAP // replaces all four values
	DiscoveryCHAP *CHAP
	RideOut       *RideOut
	Persistent    *bool
	Labels        *map[string]string // replaces all labels
	ActivateLVM   *bool
	AutoRecover   *bool
	Timeout       time.Duration

	// Passphrase has to open the disk. Its file, or its lack of one, replaces the volume's.
	Passphrase *Passphrase
	// Rotation, if set, first puts Passphrase in the place of the one that opens the disk now.
	Rotation *Rotation
}

// Rotation is a change of passphrase.
type Rotation struct {
	Old Secret // empty for the one that lund has opened the volume with
}

// SetsPaths reports whether the change gives any of the settings that a volume's paths follow from.
func (c Change) SetsPaths() bool {
	return c.Portals != nil || c.ExtraPaths != nil || c.CHAP != nil || c.Discover != nil
}

// Apply returns s with the change made.
func (c Change) Apply(s Spec) Spec {
	set(&s.Portals, c.Portals)
	if c.Portals != nil {
		s.Discover = false
	}
	set(&s.Discover, c.Discover)
	set(&s.ExtraPaths, c.ExtraPaths)
	set(&s.CHAP, c.CHAP)
	set(&s.DiscoveryCHAP, c.DiscoveryCHAP)
	set(&s.RideOut, c.RideOut)
	set(&s.Persistent, c.Persistent)
	set(&s.Labels, c.Labels)
	s.Labels = maps.Clone(s.Labels)
	set(&s.Layers.ActivateLVM, c.ActivateLVM)
	set(&s.Layers.AutoRecover, c.AutoRecover)
	set(&s.Layers.Encryption.Passphrase, c.Passphrase)
	return s
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// Discovery asks one portal for its targets.
type Discovery struct {
	Portal        Portal
	Interface     string
	InitiatorName string
	CHAP          CHAP
	Timeout       time.Duration
}

// Check returns an InvalidArgs error that names the first thing wrong with d.
func (d Discovery) Check() error {
	var interfaces []string
	if d.Interface != "" {
		interfaces = append(interfaces, d.Interface)
	}
	if err := checkInitiator(interfaces, d.InitiatorName); err != nil {
		return err
	}
	return d.CHAP.Check("discovery_")
}

// Target is one answer to a discovery.
type Target struct {
	Name    string
	Portals []Portal
}

// OfferedLUN is a disk that a target offers to this initiator.
type OfferedLUN struct {
	LUN           uint64
	Size          uint64
	WWID          string
	Vendor, Model string
	Content       string // such as "blank", "ext4" or "luks"; empty if the disk cannot be read
	Holder        string // of its persistent reservation, for a person; empty if it has none
	Parked        bool   // that reservation is one that lund has left for the next exclusive attach
	Volume        string // that has it on this host
	Problem       string // why any of the above is unknown
}

// Adoption holds the options of an adoption. The rest of the volume is read from the host.
type Adoption struct {
	Name       string
	Device     string   // a path, a kernel name, a multipath map's name, or a WWID
	RideOut    *RideOut // nil keeps the time for which the device queues now, if that is longer than the default
	Persistent bool
	Labels     map[string]string
	Timeout    time.Duration
}

// Adoptable is an iSCSI disk on sessions that lund did not make.
type Adoptable struct {
	Name        string // that suits the volume: the name of the multipath map, or else the WWID
	IsVolume    bool   // it has been adopted under that name, and lund borrows or keeps its sessions
	Device      string // the kernel's name for the map or the disk
	WWID        string
	Target      string
	LUN         uint64
	Paths       int
	InUse       bool
	ActivateLVM bool     // it belongs to an active volume group
	BootTargets []string // those of its targets to which a node record has open-iscsi log in at boot
	Refusal     string   // why it cannot be adopted, or ""
}
