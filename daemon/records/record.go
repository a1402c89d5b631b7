// Package records keeps what each volume is meant to be, on disk, so that its name is enough
// after any crash. Nothing that the kernel numbers is relied on to find anything.
package records

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/volume"
)

// Format is the version of the record layout. Any new field or value needs a new one.
const Format = 2

// Phase is the direction that a volume is going in.
type Phase string

// The phases of a record.
const (
	// Gone is the phase of a volume that has no record. It is never stored.
	Gone      Phase = ""
	Attaching Phase = "attaching"
	Attached  Phase = "attached"
	Detaching Phase = "detaching"
	// Undoing takes back a failed attach, and leaves whatever that attach found.
	Undoing Phase = "undoing"
	Dormant Phase = "dormant"
	// Releasing follows the teardown of a detach with release, until the LUN is free.
	Releasing Phase = "releasing"
)

// Record is the intent for one volume, and what is needed to undo it.
type Record struct {
	Format   int         `json:"format"`
	Spec     volume.Spec `json:"spec"`
	Declared bool        `json:"declared,omitempty"` // it came from volumes.d
	// Declaration is a keyed hash of the file's spec as it was last applied.
	Declaration string `json:"declaration,omitempty"`
	// Previous is set until the settings of an update, or of an attach, have proved themselves.
	Previous *Previous `json:"previous,omitempty"`

	Phase   Phase       `json:"phase"`
	Boot    string      `json:"boot"`              // the boot that Phase and Presence speak of
	Wait    volume.Wait `json:"wait"`              // of the attach; with no timeout it never gives up
	Force   bool        `json:"force,omitempty"`   // of the detach
	Release bool        `json:"release,omitempty"` // the detach is to free the LUN
	// Established is set by the first attach that succeeds. From then on only a detach
	// deletes the record.
	Established bool `json:"established,omitempty"`

	LUN LUN `json:"lun,omitzero"`

	LUKS       LUKS       `json:"luks,omitzero"`
	Filesystem Filesystem `json:"filesystem,omitzero"`
	Mounts     []Mount    `json:"mounts,omitempty"`
	// AutoDetachPending is set, with auto_detach, by the save that drops the last mount.
	AutoDetachPending bool `json:"unneeded,omitempty"`
	// UnmountedFrom is the directory of the last mount, from its unmount until the next mount or attach.
	UnmountedFrom string `json:"unmounted_from,omitempty"`

	// Probe marks a record that only reaches a LUN, for one call. It does not outlast its process.
	Probe bool `json:"visit,omitempty"`
	// SecondInitiator is a name under which a probe logs in to each portal as well.
	SecondInitiator string `json:"second_initiator,omitempty"`

	Presence Presence `json:"presence,omitzero"`
}

// LUN is what lund has learned about the volume's logical unit. It outlasts reboots.
type LUN struct {
	WWID       string          `json:"wwid,omitempty"`
	Size       uint64          `json:"size,omitempty"`
	Mapped     bool            `json:"mapped,omitempty"` // the device is a multipath map
	Discovered []volume.Portal `json:"discovered,omitempty"`
	// ExtraSessions is how many sessions beyond the first iscsid.conf asked for on each portal, at the attach.
	ExtraSessions int `json:"extra_sessions,omitempty"`
	// OwnKeys are the reservation keys that this host may have left on the LUN.
	OwnKeys []fencing.Key `json:"own_keys,omitempty"`
	// Fenced is the holder that an exclusive volume has lost its LUN to. Only a detach clears it.
	Fenced string `json:"fenced,omitempty"`
}

// LUKS is the header that an encrypted volume's disk has been seen to have. It outlasts reboots.
type LUKS struct {
	UUID       string   `json:"uuid"`
	Version    int      `json:"version"`
	DataOffset uint64   `json:"data_offset"`          // in bytes
	Formatting bool     `json:"formatting,omitempty"` // lund began to write it, and did not see that end
	Rotation   Rotation `json:"rotation,omitzero"`
}

// Rotation is a change of passphrase that has begun, and is not known to have ended.
type Rotation struct {
	Stage      RotationStage `json:"stage"`
	OldKeyslot int           `json:"old_keyslot"`
	OldFile    string        `json:"old_file,omitempty"` // has the old passphrase, if any file does
}

// RotationStage is how far a rotation has come. It is empty if there is none.
type RotationStage string

// The stages.
const (
	Adding   RotationStage = "adding"   // the disk may have the new passphrase, but the old one is still the volume's
	Removing RotationStage = "removing" // the new one is the volume's, and the disk may still have the old one
)

// GoingUp reports whether the phase is one in which the volume is built or kept.
func (p Phase) GoingUp() bool { return p == Attaching || p == Attached }

// OffHost reports whether the phase is one in which the volume has nothing on the host.
func (p Phase) OffHost() bool { return p == Dormant || p == Releasing }

// Previous holds the settings that an update or a repeated attach has replaced.
type Previous struct {
	Spec       volume.Spec     `json:"spec"`
	Discovered []volume.Portal `json:"discovered,omitempty"`
}

// Settings returns what TakeBack needs to return to the record's present settings.
func (r Record) Settings() *Previous { return &Previous{Spec: r.Spec, Discovered: r.LUN.Discovered} }

// TakeBack returns to the previous settings, if the new ones have not proved themselves.
func (r *Record) TakeBack() {
	if r.Previous != nil {
		r.Spec, r.LUN.Discovered, r.Previous = r.Previous.Spec, r.Previous.Discovered, nil
	}
}

// SetPassphraseFile also changes the previous settings, since no failed update can bring an old passphrase back.
func (r *Record) SetPassphraseFile(path string) {
	r.Spec.Layers.Encryption.Passphrase.File = path
	if r.Previous != nil {
		r.Previous = new(*r.Previous)
		r.Previous.Spec.Layers.Encryption.Passphrase.File = path
		r.Previous.Spec.Persistent = r.Previous.Spec.Persistent && path != ""
	}
}

// Presence is what a volume may have on the host. A reboot empties it.
type Presence struct {
	// Paths holds every path that may have a session or a disk, wanted or no longer.
	Paths []Path `json:"routes,omitempty"`
	// IdentityConfirmed is set once the disk's identity is known and the two fields below are filled.
	// Until then lund has made no map.
	IdentityConfirmed bool `json:"surveyed,omitempty"`
	FoundMap          bool `json:"found_map,omitempty"`
	FoundReadOnly     bool `json:"found_read_only,omitempty"`
	// ReadOnlyForMounts is set while lund may have made a writable volume read-only for its mounts' sake.
	ReadOnlyForMounts bool `json:"shielded,omitempty"`
	// Key is set once an exclusive volume has acquired its LUN.
	Key fencing.Key `json:"key,omitempty"`
	// ReplacedHolder is set if Key took the reservation over from an earlier key of lund's, of this
	// host or another. The array then keeps out whoever had the filesystem mounted under that key.
	ReplacedHolder bool `json:"replaced_holder,omitempty"`
	// ReadersMark is the mount mark that the disk had when it was last mounted as a read-only device.
	ReadersMark string `json:"readers_mark,omitempty"`

	FoundLogicalVolumes bool `json:"found_logical_volumes,omitempty"` // they were active before the attach
	// LVMActivatedOn names the device whose volume groups lund has activated, so that a restart of lund activates nothing again.
	LVMActivatedOn string `json:"lvm_activated_on,omitempty"`
}

// Path is one way to the LUN.
type Path struct {
	Portal    volume.Portal  `json:"portal"`
	Address   netip.AddrPort `json:"address,omitzero"` // not valid until a host name is resolved
	Target    string         `json:"target"`
	LUN       uint64         `json:"lun"`
	Interface string         `json:"interface,omitempty"`
	Iface     string         `json:"label"` // the iface name of lund's own session
	// Initiator, if set, takes the place of the volume's initiator name.
	Initiator string `json:"initiator,omitempty"`
	// ExtraSession tells apart the paths that differ in nothing else. It is 0 for the first.
	ExtraSession int `json:"extra_session,omitempty"`

	// Found marks a disk that was there before lund came.
	Found bool `json:"found,omitempty"`
	// Adopted is the number of a foreign session that has been given to lund, with its disk.
	Adopted int `json:"adopted,omitempty"`
	// Incoming marks a new path that must work before any old one is removed.
	Incoming bool `json:"incoming,omitempty"`

	// RegisteredOn is the number of the session that has the key. The target knows a path by that
	// number, so a session with another one has no key.
	RegisteredOn int `json:"admitted,omitempty"`
	// Registering is set from before the key is sent until the target has answered for it.
	Registering bool `json:"registering,omitempty"`
}

// HasKeyOn reports whether the target has confirmed the path's reservation key for this session.
func (r Path) HasKeyOn(session int) bool { return r.RegisteredOn == session && !r.Registering }

// Clone returns a copy whose paths and lists can be changed freely.
func (r Record) Clone() Record {
	r.Spec.Labels = maps.Clone(r.Spec.Labels)
	r.Mounts = slices.Clone(r.Mounts)
	r.LUN.Discovered = slices.Clone(r.LUN.Discovered)
	r.LUN.OwnKeys = slices.Clone(r.LUN.OwnKeys)
	r.Presence.Paths = slices.Clone(r.Presence.Paths)
	return r
}

func (r Record) check() error {
	if !slices.Contains([]Phase{Attaching, Attached, Detaching, Undoing, Dormant, Releasing}, r.Phase) {
		return fmt.Errorf("unknown phase %s", volume.Quote(string(r.Phase)))
	}
	if r.LUN.WWID != "" {
		if _, err := volume.ParseWWID(r.LUN.WWID); err != nil {
			return err
		}
	}
	for _, path := range r.Presence.Paths {
		if err := volume.CheckISCSIName("target name", path.Target); err != nil {
			return err
		}
	}
	if r.Previous != nil {
		if err := r.Previous.Spec.Check(); err != nil {
			return err
		}
	}
	for _, mount := range r.Mounts {
		if err := volume.CheckDirectory(mount.Directory); err != nil {
			return err
		}
	}
	return r.Spec.Check()
}

// Unattended reports whether the attach is one that nobody waits for, as at boot. It never gives up.
func (r Record) Unattended() bool { return r.Wait.Timeout == 0 }

// BecomesDormant reports whether the teardown under way keeps the record: it takes back the attach of a volume that has worked before.
func (r Record) BecomesDormant() bool { return r.Phase == Undoing && r.Established }

// FoundDevice reports whether the volume's disk was on the host before the attach, so that others may have stacked devices on it.
func (r Record) FoundDevice() bool {
	return r.Presence.FoundMap || slices.ContainsFunc(r.Presence.Paths, func(p Path) bool { return p.Found })
}

// Adopted reports whether the volume was adopted in this boot.
func (r Record) Adopted() bool {
	return slices.ContainsFunc(r.Presence.Paths, func(p Path) bool { return p.Adopted != 0 })
}
