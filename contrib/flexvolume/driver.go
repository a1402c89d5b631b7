// Package flexvolume translates kubelet's FlexVolume calls into calls on lund. It keeps no
// state: lund knows which directory belongs to which volume, and counts the mounts.
package flexvolume

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/dbus/client"
)

// Name is the driver's name in a volume, and the type of its Secrets.
const Name = "lund/iscsi"

const tries = 4

// Lund is the part of the client that the driver uses.
type Lund interface {
	Attach(ctx context.Context, name, target string, portals []string, lun uint64, options client.AttachOptions) (string, error)
	Volume(ctx context.Context, name string) (client.Volume, error)
	Mount(ctx context.Context, name, directory string, options client.MountOptions) error
	Unmount(ctx context.Context, directory string, options client.UnmountOptions) error
	Resize(ctx context.Context, name string, options client.ResizeOptions) (uint64, error)
}

// Driver answers kubelet.
type Driver struct {
	lund   Lund
	margin time.Duration // beyond a call's timeout; the bus allows 25 s for starting lund
	pause  time.Duration // between tries
	// lockFile serializes the mounts of one volume. kubelet runs each in a process of its own.
	lockFile string
}

// New returns a driver. It does no I/O.
func New(lund Lund) *Driver {
	return &Driver{lund: lund, margin: 30 * time.Second, pause: time.Second, lockFile: "/run/lund-flexvolume.lock"}
}

type reply struct {
	Status       string          `json:"status"`
	Message      string          `json:"message,omitempty"`
	Capabilities map[string]bool `json:"capabilities,omitempty"`
}

var capabilities = map[string]bool{
	"attach":           false, // or a controller would wait six minutes for a dead node
	"fsGroup":          true,  // the filesystems keep owners,
	"selinuxRelabel":   true,  // and labels
	"supportsMetrics":  true,  // each volume is a filesystem of its own, so statfs is right
	"requiresFSResize": true,
}

// Run makes one call, and writes one JSON object whatever happens.
func (d *Driver) Run(ctx context.Context, args []string, out io.Writer) {
	var r reply
	defer func() {
		if cause := recover(); cause != nil {
			r = reply{Status: "Failure", Message: fmt.Sprintf("lund-flexvolume has a bug: %v", cause)}
		}
		r.Message = redact(r.Message, args)
		_ = json.NewEncoder(out).Encode(r) // there is nowhere else to say it
	}()
	r = d.answer(ctx, args)
}

func (d *Driver) answer(ctx context.Context, args []string) reply {
	var err error
	switch {
	case len(args) == 0:
		err = invalid("no call is named; kubelet runs this program as the FlexVolume driver %s", Name)
	case args[0] == "init":
		return reply{Status: "Success", Capabilities: capabilities}
	case args[0] == "mount":
		err = d.mount(ctx, args[1:])
	case args[0] == "unmount":
		err = d.unmount(ctx, args[1:])
	case args[0] == "expandfs":
		err = d.expand(ctx, args[1:])
	default:
		return reply{Status: "Not supported"}
	}
	if err != nil {
		return reply{Status: "Failure", Message: err.Error()}
	}
	return reply{Status: "Success"}
}

func (d *Driver) mount(ctx context.Context, args []string) error {
	if len(args) != 2 {
		return invalid("mount takes a directory and JSON options")
	}
	r, err := parseMount(args[1])
	if err != nil {
		return err
	}
	r.options.Directory, err = kubevolume.Resolve(args[0])
	if err != nil {
		return err
	}
	lock, err := d.lockVolume(ctx, r)
	if err != nil {
		return err
	}
	defer lock.Close()
	err = d.checkSameArray(ctx, r)
	if err != nil {
		return err
	}
	return d.attachOrJoin(ctx, r)
}

func (d *Driver) attachOrJoin(ctx context.Context, r mountRequest) error {
	err := d.attach(ctx, r)
	kind := client.KindOf(err)
	switch {
	case kind == client.Conflict && r.options.ReadOnly:
		return d.join(ctx, r, err)
	case kind == client.Unsupported && r.options.Exclusive:
		return fmt.Errorf("%w. %s", err, kubevolume.OptOutAdvice)
	}
	return err
}

func (d *Driver) attach(ctx context.Context, r mountRequest) error {
	return d.call(ctx, *r.options.Timeout, func(ctx context.Context) error {
		_, err := d.lund.Attach(ctx, nameOf(r.Disk), r.Target, r.Portals, r.LUN, r.options)
		return err
	})
}

func (d *Driver) volume(ctx context.Context, r mountRequest) (v client.Volume, err error) {
	err = d.call(ctx, *r.options.Timeout, func(ctx context.Context) error {
		v, err = d.lund.Volume(ctx, nameOf(r.Disk))
		return err
	})
	return v, err
}

// join gives a read-only pod a mount of a writer's device, if that is what the conflict is about.
func (d *Driver) join(ctx context.Context, r mountRequest, conflict error) error {
	o := &r.options
	v, err := d.volume(ctx, r)
	otherDisk := o.WWID != "" && v.WWID != "" && o.WWID != v.WWID
	switch {
	case err != nil:
	case v.ReadOnly || otherDisk:
		return conflict
	case !v.Exclusive:
		o.ReadOnly = false
		o.Mount.Options = append(o.Mount.Options, "ro")
		return d.attach(ctx, r)
	case v.State != client.StateDormant:
		// Not an exclusive Attach, which would reserve the LUN if the writer left meanwhile.
		err = d.call(ctx, *o.Timeout, func(ctx context.Context) error {
			return d.lund.Mount(ctx, nameOf(r.Disk), o.Directory, client.MountOptions{
				MountSettings: o.Mount, ReadOnly: true, Timeout: o.Timeout, KeepExisting: true,
			})
		})
	default:
		// Only a writer may wake it. The record goes with its last mount, which may be this pod's own.
		if err := d.unmount(ctx, []string{o.Directory}); err != nil {
			return err
		}
		err = d.attach(ctx, r)
		if client.KindOf(err) == client.Conflict {
			return fmt.Errorf("%w. It was exclusive before the reboot, so this pod waits for the others that had it", err)
		}
		return err
	}
	if client.KindOf(err) == client.NotFound { // the writer has left; any other conflict is met again
		return d.attach(ctx, r)
	}
	return err
}

func (d *Driver) unmount(ctx context.Context, args []string) error {
	if len(args) != 1 {
		return invalid("unmount takes a directory")
	}
	directory, err := kubevolume.Resolve(args[0])
	if err != nil {
		return err
	}
	return d.call(ctx, kubevolume.DefaultTimeout, func(ctx context.Context) error {
		return d.lund.Unmount(ctx, directory, client.UnmountOptions{Timeout: new(kubevolume.DefaultTimeout)})
	})
}

// expand goes by the volume's name, since the two paths may be empty for a driver that does not attach.
func (d *Driver) expand(ctx context.Context, args []string) error {
	if len(args) != 5 {
		return invalid("expandfs takes JSON options, two paths, the new size and the old size")
	}
	o, err := parseOptions(args[0])
	if err != nil {
		return err
	}
	disk, err := kubevolume.Identify(o)
	if err != nil {
		return err
	}
	wanted, err := strconv.ParseUint(args[3], 10, 64)
	if err != nil {
		return invalid("the new size is not a number of bytes")
	}
	return d.call(ctx, kubevolume.DefaultTimeout, func(ctx context.Context) error {
		size, err := d.lund.Resize(ctx, nameOf(disk), client.ResizeOptions{Timeout: new(kubevolume.DefaultTimeout)})
		if err != nil || size >= wanted {
			return err
		}
		v, err := d.lund.Volume(ctx, nameOf(disk))
		size = kubevolume.ClaimSize(v, size)
		if err == nil && size < wanted {
			return failure(client.Failed, "the LUN has %d bytes, not %d; grow it on the array", size, wanted)
		}
		return err
	})
}

// call bounds a call, which kubelet does not, and repeats it across a restart of lund. lund would
// finish the mount anyway, and kubelet never unmounts what it was told had failed.
func (d *Driver) call(ctx context.Context, timeout time.Duration, do func(context.Context) error) error {
	for try := 1; ; try++ {
		bounded, cancel := context.WithTimeout(ctx, timeout+d.margin)
		err := do(bounded)
		cancel()
		kind := client.KindOf(err)
		transient := kind == client.Unavailable || kind == client.HostNotReady
		if try == tries || !transient {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(d.pause):
		}
	}
}

func failure(kind client.Kind, format string, args ...any) error {
	return &client.Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return failure(client.InvalidArgs, format, args...) }
