package option

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

const (
	methods = Attach | Detach | Update | Resize | Mount | Unmount | Discover | Fence | Release | Qualify | Adopt | Leaks |
		ListLUNs | Drain | Recover | Trim
	logins   = Attach | Release | Qualify | Connection | Declaration
	mounts   = Attach | Mount | Declaration
	settings = Attach | Update | Adopt
)

// table is in the order of lunctl's help.
var table = slices.Concat(
	options,
	credentials("", logins|Update|Discover|ListLUNs, func(r *Request) *volume.CHAP { return &r.Spec.CHAP },
		[4]string{"user name for CHAP", `its secret; "-" is standard input`, "the target's name for mutual CHAP", "its secret"}),
	credentials("discovery_", logins|Update|Discover, func(r *Request) *volume.CHAP { return &r.Spec.DiscoveryCHAP },
		[4]string{"CHAP for discovery, likewise", "its secret", "mutual CHAP for discovery", "its secret"}),
)

var options = []*Option{
	{
		Name: "target", kubernetesName: "iqn", Calls: Address | Declaration | Kubernetes,
		Field: word.in(func(r *Request) *string { return &r.Spec.Target }),
		Flag:  Flag{Argument: "IQN", Help: "the target's name"},
	},
	{
		Name: "portals", Calls: Address | Update | Declaration | Kubernetes,
		Field: portals.in(func(r *Request) *[]volume.Portal { return &r.Spec.Portals }),
		Flag:  Flag{singular: "portal", Argument: "ADDRESS", Help: "with :PORT if not 3260; repeatable"},
	},
	{
		Name: "lun", Calls: Address | Declaration | Kubernetes,
		Field: number.in(func(r *Request) *uint64 { return &r.Spec.LUN }),
		Flag: Flag{Argument: "N", Help: "the disk's number on the target", HelpIn: map[Call]string{
			Fence:   "a disk's number; repeatable",
			Qualify: "the scratch disk's number",
		}},
	},
	{
		Name: "expected_holder", Calls: Fence,
		Field: holder.in(func(r *Request) *string { return &r.ExpectedHolder }),
		Flag:  Flag{Argument: "ID", Help: "evict only the host with this id"},
	},
	{
		Name: "force", Calls: Detach | Unmount | Fence,
		Field: boolean.in(func(r *Request) *bool { return &r.Force }),
		Flag: Flag{Help: "go on if it is in use or cannot be flushed;\nwrites may be lost", HelpIn: map[Call]string{
			Unmount: "take it out of the tree although it is in use",
			Fence:   "evict a live holder too, at once",
		}},
	},
	{
		Name: "release", Calls: Detach,
		Field: boolean.in(func(r *Request) *bool { return &r.Release }),
		Flag:  Flag{Help: "then free the LUN for other software"},
	},
	{
		Name: "unmount", Calls: Detach,
		Field: boolean.in(func(r *Request) *bool { return &r.Unmount }),
		Flag:  Flag{Help: "first undo its mounts"},
	},
	{
		Name: "min_paths", Calls: Attach | Defaults | Kubernetes,
		Field: pathCount.in(func(r *Request) *int { return &r.Wait.MinPaths }),
		Flag:  Flag{Argument: "N", Help: "fail with fewer paths (default 1)"},
	},
	{
		Name: "grace", Calls: Attach | Defaults | Kubernetes,
		Field: duration.in(func(r *Request) *time.Duration { return &r.Wait.Grace }),
		Flag:  Flag{Argument: "DURATION", Help: "then wait for the rest (default 1s)"},
	},
	{
		Name: "timeout", Calls: methods | Defaults | Kubernetes,
		Field: timeout.in(func(r *Request) *time.Duration { return &r.Wait.Timeout }),
		Flag: Flag{Argument: "DURATION", Help: "when to give up (default 90s)", HelpIn: map[Call]string{
			Trim: "when to give up on a volume (default 6h)",
		}},
	},
	{
		Name: "read_only", Calls: mounts,
		Field: boolean.in(func(r *Request) *bool { return &r.Spec.ReadOnly }),
		Flag:  Flag{Help: "make the device refuse writes", HelpIn: map[Call]string{Mount: "make the mount refuse writes"}},
	},
	{
		Name: "exclusive", Calls: Attach | Declaration | Kubernetes,
		Field: boolean.in(func(r *Request) *bool { return &r.Spec.Exclusive }),
		Flag:  Flag{Help: "let no other host write"},
	},
	{
		Name: "takeover", Calls: Attach | Kubernetes,
		Field: takeover.in(func(r *Request) *volume.Takeover { return &r.Wait.Takeover }),
		Flag: Flag{
			Argument: "WHEN", Help: "evict its holder: never (default),\nif-dead or force",
			Choices: []string{volume.Never.String(), volume.IfDead.String(), volume.Force.String()},
		},
	},
	{
		Name: "persistent", Calls: settings,
		Field: boolean.in(func(r *Request) *bool { return &r.Spec.Persistent }),
		Flag:  Flag{Help: "attach again after a reboot", HelpIn: map[Call]string{Update: "return after a reboot; or =false"}},
	},
	{
		Name: "ride_out", Calls: settings | Declaration | Defaults | Kubernetes,
		Field: rideOut.in(func(r *Request) *volume.RideOut { return &r.Spec.RideOut }),
		Flag: Flag{
			Argument: "DURATION", Help: "hold I/O this long while no path\nworks; or \"forever\"",
			Choices: []string{volume.Forever.String()},
		},
	},
	{
		Name: "labels", Calls: settings | Declaration,
		Field: labels.in(func(r *Request) *map[string]string { return &r.Spec.Labels }),
		Flag:  Flag{singular: "label", Argument: "KEY=VALUE", Help: "a note of your own; repeatable"},
	},
	{
		Name: "passphrase", Calls: Attach | Update,
		Field: passphrase.in(passphraseOf),
	},
	{
		Name: "passphrase_file", Calls: Attach | Update | Declaration,
		Field: fileFor(passphraseOf, passphrase),
		Flag:  Flag{Argument: "FILE", Help: "open it as a LUKS disk", HelpIn: map[Call]string{Update: "change to this LUKS passphrase"}},
	},
	{
		Name: "old_passphrase", Calls: Update,
		Field: passphrase.in(oldPassphraseOf),
	},
	{
		Name: "old_passphrase_file", Calls: Update,
		Field: fileFor(oldPassphraseOf, passphrase),
		Flag:  Flag{Argument: "FILE", Help: "the one to retire, if lund lacks it"},
	},
	{
		Name: "activate_lvm", Calls: Attach | Update | Declaration,
		Field: boolean.in(func(r *Request) *bool { return &r.Spec.Layers.ActivateLVM }),
		Flag:  Flag{Help: "activate its LVM volume group", HelpIn: map[Call]string{Update: "activate its LVM; or =false"}},
	},
	{
		Name: "auto_recover", Calls: Attach | Update | Declaration,
		Field: boolean.in(func(r *Request) *bool { return &r.Spec.Layers.AutoRecover }),
		Flag:  Flag{Help: "mount a dead filesystem again", HelpIn: map[Call]string{Update: "mount a dead filesystem again;\nor =false"}},
	},
	{
		Name: "directory", Calls: Attach | Declaration,
		Field: directory.in(func(r *Request) *string { return &r.Mount.Directory }),
		Flag:  Flag{Argument: "DIR", Help: "also mount it there"},
	},
	{
		Name: "fs", Calls: mounts, NeedsDirectory: true,
		Field: filesystem.in(func(r *Request) *string { return &r.Mount.FS }),
		Flag:  Flag{Argument: "TYPE", Help: "insist on ext4, xfs or btrfs", Choices: volume.Filesystems},
	},
	{
		Name: "format", Calls: mounts | Kubernetes, NeedsDirectory: true,
		Field: boolean.in(func(r *Request) *bool { return &r.Mount.Format }),
		Flag:  Flag{Help: "format the disk if it is blank"},
	},
	{
		Name: "options", Calls: mounts | Kubernetes, NeedsDirectory: true,
		Field: mountOptions.in(func(r *Request) *[]string { return &r.Mount.Options }),
		Flag:  Flag{Short: "o", Argument: "OPTIONS", Help: "mount OPTIONS, with commas"},
	},
	{
		Name: "block", Calls: mounts, NeedsDirectory: true,
		Field: boolean.in(func(r *Request) *bool { return &r.Mount.Block }),
		Flag:  Flag{Help: "bind the device to a file instead"},
	},
	{
		Name: "nonempty", Calls: mounts, NeedsDirectory: true,
		Field: boolean.in(func(r *Request) *bool { return &r.Mount.NonEmpty }),
		Flag:  Flag{Help: "hide what the directory holds"},
	},
	{
		Name: "once", Calls: Attach | Mount, NeedsDirectory: true,
		Field: boolean.in(func(r *Request) *bool { return &r.Mount.Once }),
	},
	{
		Name: "assume_unmounted", Calls: Attach | Mount, NeedsDirectory: true,
		Field: boolean.in(func(r *Request) *bool { return &r.Mount.AssumeUnmounted }),
		Flag:  Flag{Help: "ignore another host's mount"},
	},
	{
		Name: "auto_detach", Calls: Attach,
		Field: boolean.in(func(r *Request) *bool { return &r.Spec.AutoDetach }),
		Flag:  Flag{Help: "detach when its last mount goes"},
	},
	{
		Name: "keep_existing", Calls: Attach | Mount,
		Field: boolean.in(func(r *Request) *bool { return &r.KeepExisting }),
	},
	{
		Name: "wwid", Calls: logins | Kubernetes,
		Field: wwid.in(func(r *Request) *string { return &r.Spec.WWID }),
		Flag:  Flag{Argument: "WWID", Help: "refuse any other disk"},
	},
	{
		Name: "discover", Calls: logins | Update | Kubernetes,
		Field: boolean.in(func(r *Request) *bool { return &r.Spec.Discover }),
		Flag: Flag{Help: "add the portals the target lists", HelpIn: map[Call]string{
			Update: "add the portals the target lists;\nor =false",
		}},
	},
	{
		Name: "interfaces", Calls: logins | Kubernetes,
		Field: list.in(func(r *Request) *[]string { return &r.Spec.Interfaces }),
		Flag:  Flag{singular: "interface", Argument: "NAME", Help: "connect through NAME; repeatable", Commas: true},
	},
	{
		Name: "interface", Calls: Discover | ListLUNs | Drain,
		Field: text.in(func(r *Request) *string { return &r.Interface }),
		Flag:  Flag{Argument: "NAME", Help: "connect through this interface", HelpIn: map[Call]string{Drain: "a network device, in place of a portal"}},
	},
	{
		Name: "initiator_name", kubernetesName: "initiatorName", Calls: logins | Discover | ListLUNs | Kubernetes,
		Field: word.in(func(r *Request) *string { return &r.Spec.InitiatorName }),
		Flag:  Flag{Argument: "IQN", Help: "log in under this name"},
	},
	{
		Name: "extra_paths", Calls: logins | Update | Kubernetes,
		Field: extraPaths.in(func(r *Request) *[]ExtraPath { return &r.ExtraPaths }),
		Flag:  Flag{singular: "extra_path", Argument: "PATH", Help: "portal=P[,target=T][,lun=N]: the\ndisk by another name; repeatable"},
	},
}

func passphraseOf(r *Request) *volume.Secret    { return &r.Passphrase.Text }
func oldPassphraseOf(r *Request) *volume.Secret { return &r.OldPassphrase }

// credentials returns the rows of one set of CHAP credentials. help is for its four flags.
// No flag takes a secret, since anyone can read argv.
func credentials(prefix string, calls Call, chap func(*Request) *volume.CHAP, help [4]string) []*Option {
	user := func(r *Request) *string { return &chap(r).User }
	userIn := func(r *Request) *string { return &chap(r).UserIn }
	password := func(r *Request) *volume.Secret { return &chap(r).Secret }
	passwordIn := func(r *Request) *volume.Secret { return &chap(r).SecretIn }
	return []*Option{
		{Name: prefix + "chap_user", Calls: calls, Field: text.in(user), Flag: Flag{Argument: "USER", Help: help[0], MayBeEmpty: true}},
		{Name: prefix + "chap_secret", Calls: calls, Field: secret.in(password)},
		{Name: prefix + "chap_secret_file", Calls: calls, Field: fileFor(password, secret), Flag: Flag{Argument: "FILE", Help: help[1]}},
		{Name: prefix + "chap_user_in", Calls: calls, Field: text.in(userIn), Flag: Flag{Argument: "USER", Help: help[2], MayBeEmpty: true}},
		{Name: prefix + "chap_secret_in", Calls: calls, Field: secret.in(passwordIn)},
		{Name: prefix + "chap_secret_in_file", Calls: calls, Field: fileFor(passwordIn, secret), Flag: Flag{Argument: "FILE", Help: help[3]}},
	}
}
