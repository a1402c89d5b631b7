// Package kubevolume reads a Kubernetes volume's options and Secret, which mean the same to every shim.
package kubevolume

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// DefaultTimeout is always sent, so that lund gives up, and rolls back, before a shim or kubelet does.
const DefaultTimeout = 90 * time.Second

// OptOutAdvice follows an Unsupported attach. It begins with "if" because there are other causes.
const OptOutAdvice = `If the target cannot fence, the volume's option exclusive: "false" does without; ` +
	"then nothing stops a second node from mounting it, which destroys the filesystem"

// Volume is what a volume's options ask for.
type Volume struct {
	client.Disk
	MinPaths     *int
	Grace        *time.Duration
	RideOut      *time.Duration
	Timeout      *time.Duration // never nil
	Format       bool
	MountOptions []string
	Exclusive    bool // when it is writable
	Takeover     client.Takeover
}

// Parse reads all options. One that it does not know is an error, which also lists the shim's own.
func Parse(given, secret map[string]string, own ...string) (Volume, error) {
	o := &options{given: given, secret: secret}
	v := Volume{Disk: o.disk(), Timeout: new(DefaultTimeout), Format: true, Exclusive: true, Takeover: client.TakeoverIfDead}
	var more []string
	read(o, "targetPortal", &v.Portals, asPortals)
	read(o, "portals", &more, asPortals)
	if v.Portals = append(v.Portals, more...); len(v.Portals) == 0 {
		o.fail(invalid("option targetPortal is missing"))
	}
	o.connection(&v)
	read(o, "format", &v.Format, asBool)
	read(o, "options", &v.MountOptions, asMountOptions)
	read(o, "exclusive", &v.Exclusive, asBool)
	if read(o, "takeover", &v.Takeover, asTakeover) && !v.Exclusive && v.Takeover != client.TakeoverNever {
		o.fail(invalid("option takeover needs exclusive, which is false"))
	}
	v.CHAP = o.chap("chapAuthSession", SessionKeys)
	v.DiscoveryCHAP = o.chap("chapAuthDiscovery", DiscoveryKeys)
	o.known = append(o.known, own...)
	return v, o.finish()
}

// Identify reads only the target and the LUN, for calls that come without the Secret.
func Identify(given map[string]string) (client.Disk, error) {
	o := &options{given: given}
	disk := o.disk()
	return disk, o.err
}

// CheckFence refuses a volume that would look fenced, and not be.
func (v Volume) CheckFence(readOnly bool) error {
	if v.Exclusive && !readOnly && v.InitiatorName != "" {
		return invalid("option initiatorName would have every node log in as one, so the array could not fence them; " +
			`remove it and admit each node's own name, or do without the fence by exclusive: "false"`)
	}
	return nil
}

// AttachOptions leaves the mount to the caller. A read-only attach reserves nothing. kubelet repeats
// its calls, and a repeat must not undo the administrator's lunctl update.
func (v Volume) AttachOptions(readOnly bool) client.AttachOptions {
	options := client.AttachOptions{
		MinPaths: v.MinPaths, Grace: v.Grace, Timeout: v.Timeout, RideOut: v.RideOut, ReadOnly: readOnly,
		WWID: v.WWID, CHAP: v.CHAP, DiscoveryCHAP: v.DiscoveryCHAP, Discover: v.Discover,
		Interfaces: v.Interfaces, InitiatorName: v.InitiatorName, ExtraPaths: v.ExtraPaths, KeepExisting: true,
	}
	if v.Exclusive && !readOnly {
		options.Exclusive, options.Takeover = true, v.Takeover
	}
	return options
}

// MountSettings never formats for a mount that cannot write. The mount is made once, because
// "kubeadm reset" unmounts kubelet's directory and then deletes all that it finds there.
// Kubernetes decides which node has a volume, and a pod must start after its last node has died,
// so a mount that the disk shows is no reason to refuse.
func (v Volume) MountSettings(fs string, readOnly bool) client.MountSettings {
	format := v.Format && !readOnly && !slices.Contains(v.MountOptions, "ro")
	return client.MountSettings{FS: fs, Options: v.MountOptions, Format: format, Once: true, AssumeUnmounted: true}
}

// options reads one key at a time and keeps the first error. What was never asked for is unknown.
type options struct {
	given  map[string]string
	secret map[string]string
	known  []string
	err    error
}

func (o *options) disk() (d client.Disk) {
	if !read(o, "iqn", &d.Target, asTarget) {
		o.fail(invalid("option iqn is missing"))
	}
	if !read(o, "lun", &d.LUN, asLUN) {
		o.fail(invalid("option lun is missing"))
	}
	return d
}

func (o *options) connection(to *Volume) {
	var iface string
	read(o, "iscsiInterface", &iface, asString)
	read(o, "interfaces", &to.Interfaces, asList)
	if iface != "" && iface != "default" { // which the in-tree volume has when none is chosen
		if to.Interfaces != nil {
			o.fail(invalid("give iscsiInterface or interfaces, not both"))
		}
		to.Interfaces = []string{iface}
	}
	read(o, "initiatorName", &to.InitiatorName, asString)
	read(o, "min_paths", &to.MinPaths, asCount)
	read(o, "grace", &to.Grace, asDuration)
	read(o, "timeout", &to.Timeout, asDuration)
	read(o, "ride_out", &to.RideOut, asRideOut)
	read(o, "wwid", &to.WWID, volume.ParseWWID)
	read(o, "discover", &to.Discover, asBool)
	read(o, "extra_paths", &to.ExtraPaths, asExtraPaths)
}

func (o *options) fail(err error) { o.err = cmp.Or(o.err, err) }

// read sets *to if the option was given, and reports whether it was.
func read[T any](o *options, name string, to *T, parse func(string) (T, error)) bool {
	o.known = append(o.known, name)
	text, ok := o.given[name]
	if !ok {
		return false
	}
	if value, err := parse(strings.TrimSpace(text)); err != nil {
		o.fail(invalid("option %s: %v", name, err))
	} else {
		*to = value
	}
	return true
}

// finish returns what is wrong with the options, once all have been read.
func (o *options) finish() error {
	for _, name := range slices.Sorted(maps.Keys(o.given)) {
		switch {
		case slices.Contains(o.known, name):
		case isCredential(name):
			return invalid("option %s: credentials belong in the volume's Secret", volume.Quote(name))
		default:
			return invalid("unknown option %s; the options are %s", volume.Quote(name), strings.Join(o.known, ", "))
		}
	}
	return o.err
}

func invalid(format string, args ...any) error {
	return &client.Error{Kind: client.InvalidArgs, Message: fmt.Sprintf(format, args...)}
}
