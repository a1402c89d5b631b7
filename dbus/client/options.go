package client

import (
	"fmt"
	"io"
	"math"
	"time"

	"github.com/godbus/dbus/v5"
)

// Forever is the RideOut that holds I/O until a path returns.
const Forever time.Duration = math.MaxInt64

// Secret is text that formatting never reveals.
type Secret string

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "(secret)") }

// CHAP holds credentials. The In pair is what the target must prove, for mutual CHAP.
type CHAP struct {
	User     string
	Secret   Secret
	UserIn   string
	SecretIn Secret
}

// Passphrase opens a LUKS disk. Set one of its fields.
type Passphrase struct {
	Text Secret
	File string // for lund to read, now and at boot; only root may name one
}

// ExtraPath reaches the same disk under another target name or LUN.
type ExtraPath struct {
	Portal string
	Target string  // empty means the volume's
	LUN    *uint64 // nil means the volume's
}

// AttachOptions are the options of Attach. A zero field is not sent, so lund's default applies.
type AttachOptions struct {
	MinPaths      *int           // fail unless this many paths work
	Grace         *time.Duration // how long to wait for the others once MinPaths is met
	Timeout       *time.Duration
	ReadOnly      bool
	Exclusive     bool     // fence the LUN with a persistent reservation
	Takeover      Takeover // needs Exclusive; for this call only
	WWID          string   // refuse any other disk
	CHAP          *CHAP
	DiscoveryCHAP *CHAP
	Discover      bool // add the portals that the target lists
	Interfaces    []string
	InitiatorName string
	ExtraPaths    []ExtraPath
	RideOut       *time.Duration // how long I/O is held while no path works; or Forever
	Persistent    bool           // attach again after a reboot
	Labels        map[string]string
	Directory     string        // also mount there; read-only if the device is
	Mount         MountSettings // needs Directory, but for Format with a Passphrase
	AutoDetach    bool          // detach when the last mount goes

	Passphrase  Passphrase // the device is then the decrypted one
	ActivateLVM *bool      // activate the volume group on it, and deactivate that at the detach
	AutoRecover *bool      // mount a filesystem that has died again, once the paths are back

	// These three turn the setting off for a volume that exists, where a false above leaves it as it is.
	NoDiscover, NoPersistent, NoAutoDetach bool
	// KeepExisting leaves all settings of a volume that exists, and of its mount, as they are.
	KeepExisting bool
}

// MountSettings say how to mount, in Attach and in Mount.
type MountSettings struct {
	FS       string   // "ext4", "xfs" or "btrfs"; empty accepts any, and formats as ext4
	Format   bool     // make the filesystem if the disk is blank
	Options  []string // as for mount -o
	Block    bool     // bind the device to a file; no filesystem
	NonEmpty bool     // the mount may hide what the directory holds
	Once     bool     // if someone else removes it, it goes dormant and is not put back

	// AssumeUnmounted mounts a filesystem although its disk shows a mount by another host. It holds for this call only.
	AssumeUnmounted bool
}

// MountOptions are the options of Mount.
type MountOptions struct {
	MountSettings
	ReadOnly bool
	Timeout  *time.Duration

	// KeepExisting leaves the options of a filesystem that is mounted already as they are.
	KeepExisting bool
}

// UnmountOptions are the options of Unmount.
type UnmountOptions struct {
	Force   bool // take it out of the tree although it is in use
	Timeout *time.Duration
}

// DetachOptions are the options of Detach.
type DetachOptions struct {
	Force   bool // go on although the device is in use or cannot be flushed; writes may be lost
	Release bool // afterwards, free an exclusive volume's LUN for other software
	Timeout *time.Duration
	Unmount bool // first undo the volume's mounts
}

// UpdateOptions say what Update changes. A nil field stays as it is; any other replaces the
// old value whole, so an empty one clears it.
type UpdateOptions struct {
	Portals       []string // also ends discovery, unless Discover says otherwise
	Discover      *bool
	ExtraPaths    []ExtraPath
	CHAP          *CHAP
	DiscoveryCHAP *CHAP
	RideOut       *time.Duration
	Persistent    *bool
	Labels        map[string]string
	Timeout       *time.Duration
	ActivateLVM   *bool
	AutoRecover   *bool

	Passphrase    Passphrase // if set, it takes the place of the one that opens the disk now
	OldPassphrase Secret     // that one, if lund does not have it
}

// ResizeOptions are the options of Resize.
type ResizeOptions struct {
	Timeout *time.Duration
}

// DiscoverOptions are the options of Discover.
type DiscoverOptions struct {
	CHAP          *CHAP
	Interface     string
	InitiatorName string
	Timeout       *time.Duration
}

// dict is a{sv}.
type dict map[string]dbus.Variant

func (o AttachOptions) encode() dict {
	d := dict{}
	if o.MinPaths != nil {
		d.put("min_paths", int64(*o.MinPaths), true)
	}
	d.duration("grace", o.Grace)
	d.duration("timeout", o.Timeout)
	d.put("read_only", true, o.ReadOnly)
	d.put("exclusive", true, o.Exclusive)
	d.put("takeover", string(o.Takeover), o.Takeover != "")
	d.connection(Connection{
		WWID: o.WWID, CHAP: o.CHAP, DiscoveryCHAP: o.DiscoveryCHAP, Discover: o.Discover,
		Interfaces: o.Interfaces, InitiatorName: o.InitiatorName, ExtraPaths: o.ExtraPaths,
	})
	d.duration("ride_out", o.RideOut)
	d.put("discover", false, o.NoDiscover && !o.Discover)
	d.put("persistent", o.Persistent, o.Persistent || o.NoPersistent)
	d.put("labels", o.Labels, o.Labels != nil)
	d.put("directory", o.Directory, o.Directory != "")
	d.mount(o.Mount)
	d.put("auto_detach", o.AutoDetach, o.AutoDetach || o.NoAutoDetach)
	d.put("keep_existing", true, o.KeepExisting)
	d.layers(o.Passphrase, o.ActivateLVM, o.AutoRecover)
	return d
}

func (o MountOptions) encode() dict {
	d := dict{}
	d.mount(o.MountSettings)
	d.put("keep_existing", true, o.KeepExisting)
	d.put("read_only", true, o.ReadOnly)
	d.duration("timeout", o.Timeout)
	return d
}

func (o UnmountOptions) encode() dict {
	d := dict{}
	d.put("force", true, o.Force)
	d.duration("timeout", o.Timeout)
	return d
}

func (o DetachOptions) encode() dict {
	d := dict{}
	d.put("force", true, o.Force)
	d.put("release", true, o.Release)
	d.put("unmount", true, o.Unmount)
	d.duration("timeout", o.Timeout)
	return d
}

func (o UpdateOptions) encode() dict {
	d := dict{}
	d.put("portals", o.Portals, o.Portals != nil)
	d.optional("discover", o.Discover)
	d.extraPaths(o.ExtraPaths)
	d.chap("", o.CHAP)
	d.chap("discovery_", o.DiscoveryCHAP)
	d.duration("ride_out", o.RideOut)
	d.optional("persistent", o.Persistent)
	d.put("labels", o.Labels, o.Labels != nil)
	d.duration("timeout", o.Timeout)
	d.layers(o.Passphrase, o.ActivateLVM, o.AutoRecover)
	d.put("old_passphrase", string(o.OldPassphrase), o.OldPassphrase != "")
	return d
}

func (o ResizeOptions) encode() dict {
	d := dict{}
	d.duration("timeout", o.Timeout)
	return d
}

func (o DiscoverOptions) encode() dict {
	d := dict{}
	d.chap("discovery_", o.CHAP)
	d.put("interface", o.Interface, o.Interface != "")
	d.put("initiator_name", o.InitiatorName, o.InitiatorName != "")
	d.duration("timeout", o.Timeout)
	return d
}

func (d dict) put(key string, value any, given bool) {
	if given {
		d[key] = dbus.MakeVariant(value)
	}
}

func (d dict) duration(key string, value *time.Duration) {
	switch {
	case value == nil:
	case *value == Forever:
		d.put(key, "forever", true)
	default:
		d.put(key, value.String(), true)
	}
}

func (d dict) connection(c Connection) {
	d.put("wwid", c.WWID, c.WWID != "")
	d.chap("", c.CHAP)
	d.chap("discovery_", c.DiscoveryCHAP)
	d.put("discover", true, c.Discover)
	d.put("interfaces", c.Interfaces, c.Interfaces != nil)
	d.put("initiator_name", c.InitiatorName, c.InitiatorName != "")
	d.extraPaths(c.ExtraPaths)
}

func (d dict) chap(prefix string, chap *CHAP) {
	if chap != nil {
		d.put(prefix+"chap_user", chap.User, true)
		d.put(prefix+"chap_secret", string(chap.Secret), true)
		d.put(prefix+"chap_user_in", chap.UserIn, true)
		d.put(prefix+"chap_secret_in", string(chap.SecretIn), true)
	}
}

func (d dict) layers(passphrase Passphrase, activateLVM, autoRecover *bool) {
	d.put("passphrase", string(passphrase.Text), passphrase.Text != "")
	d.put("passphrase_file", passphrase.File, passphrase.File != "")
	d.optional("activate_lvm", activateLVM)
	d.optional("auto_recover", autoRecover)
}

func (d dict) optional(key string, value *bool) {
	if value != nil {
		d.put(key, *value, true)
	}
}

func (d dict) mount(m MountSettings) {
	d.put("fs", m.FS, m.FS != "")
	d.put("format", true, m.Format)
	d.put("options", m.Options, len(m.Options) > 0)
	d.put("block", true, m.Block)
	d.put("nonempty", true, m.NonEmpty)
	d.put("once", true, m.Once)
	d.put("assume_unmounted", true, m.AssumeUnmounted)
}

func (d dict) extraPaths(paths []ExtraPath) {
	rows := make([]dict, len(paths))
	for i, path := range paths {
		rows[i] = dict{"portal": dbus.MakeVariant(path.Portal)}
		rows[i].put("target", path.Target, path.Target != "")
		if path.LUN != nil {
			rows[i].put("lun", *path.LUN, true)
		}
	}
	d.put("extra_paths", rows, paths != nil)
}
