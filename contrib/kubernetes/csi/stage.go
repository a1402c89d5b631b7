package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lund-storage/lund/contrib/kubernetes/pins"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/dbus/client"
)

// NodeStageVolume attaches, and mounts a filesystem on the staging path. A takeover is waited out
// within the call, as kubelet's pauses between tries grow to two minutes.
func (n *node) NodeStageVolume(ctx context.Context, r *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	handle := r.GetVolumeId()
	c, err := parseCapability(r.GetVolumeCapability())
	if err := cmp.Or(need("volume_id", handle), need("staging_target_path", r.GetStagingTargetPath()), err); err != nil {
		return nil, err
	}
	source := pv.Source{Attributes: r.GetVolumeContext(), Secret: r.GetSecrets(), MountOptions: c.options, Sharing: c.sharing}
	err = n.change(handle, func() error { return n.stage(ctx, handle, r.GetStagingTargetPath(), source, c) })
	if err != nil {
		return nil, status.Error(status.Code(err), kubevolume.Redact(status.Convert(err).Message(), source.Secrets()))
	}
	return &spec.NodeStageVolumeResponse{}, nil
}

func (n *node) stage(ctx context.Context, handle, path string, source pv.Source, c capability) error {
	existing, err := n.find(ctx, handle)
	exists := err == nil
	switch {
	case errors.Is(err, errForeign):
		return precondition("this node has a volume %q that the driver did not attach; detach it, or choose another volumeHandle", handle)
	case !exists && status.Code(err) != codes.NotFound:
		return err
	case exists && isBlock(existing) != c.block:
		return status.Errorf(codes.AlreadyExists, "it is staged for %s access", existing.Labels[accessLabel])
	}
	v, options, err := attachOptions(path, source, c)
	if err != nil && exists {
		return unfinished(err) // the Secret may have been emptied under a running pod
	} else if err != nil {
		return translate(err)
	}
	pin, err := n.pins.Find(ctx, handle, v.Disk)
	if err != nil {
		return unfinished(err)
	}
	err = syncVolumeData(stagedVolumeData(path, c.block))
	if err != nil {
		return unfinished(err)
	}
	if pin.WWID != "" {
		options.WWID, options.Mount.Format = pin.WWID, false
	}
	_, err = n.lund.Attach(ctx, handle, v.Target, v.Portals, v.LUN, options)
	kind := client.KindOf(err)
	switch {
	case err == nil:
		return n.savePin(ctx, handle, pin)
	case pin.WWID != "" && slices.Contains([]client.Kind{client.WrongDisk, client.Failed}, kind):
		err = fmt.Errorf("%w. The PersistentVolume has held data on disk %s, so it takes no other disk and is never formatted again", err, pin.WWID)
	case kind == client.Conflict && exists:
		return status.Error(codes.AlreadyExists, err.Error())
	case kind == client.Unsupported && options.Exclusive:
		err = fmt.Errorf("%w. %s", err, kubevolume.OptOutAdvice)
	}
	if _, gone := n.aftermath(ctx, handle); gone {
		return translate(err)
	}
	return unfinished(err)
}

// savePin comes before any pod can write.
func (n *node) savePin(ctx context.Context, handle string, pin *pins.Pin) error {
	v, err := n.lund.Volume(ctx, handle)
	if err == nil {
		err = pin.Save(ctx, v.WWID)
	}
	if err != nil {
		return unfinished(err)
	}
	return nil
}

func attachOptions(path string, source pv.Source, c capability) (pv.Volume, client.AttachOptions, error) {
	v, err := source.Parse()
	options := v.AttachOptions(v.ReadOnly)
	options.Labels = map[string]string{driverLabel: pv.Driver, accessLabel: c.access()}
	if err == nil && !c.block {
		options.Mount = v.MountSettings(cmp.Or(c.fs, v.FS), v.ReadOnly)
		options.Directory, err = kubevolume.Resolve(path)
	}
	return v, options, err
}

// aftermath returns what a failed call has left. It is gone only if lund says so, and a call that
// kubelet abandoned is still going on.
func (n *node) aftermath(ctx context.Context, handle string) (v client.Volume, gone bool) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	v, err := n.find(ctx, handle)
	return v, status.Code(err) == codes.NotFound
}

// NodeUnstageVolume detaches, which leaves an exclusive LUN parked for the next node.
func (n *node) NodeUnstageVolume(ctx context.Context, r *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	handle := r.GetVolumeId()
	if err := cmp.Or(need("volume_id", handle), need("staging_target_path", r.GetStagingTargetPath())); err != nil {
		return nil, err
	}
	return &spec.NodeUnstageVolumeResponse{}, n.change(handle, func() error { return n.unstage(ctx, handle, r.GetStagingTargetPath()) })
}

func (n *node) unstage(ctx context.Context, handle, path string) error {
	v, err := n.find(ctx, handle)
	if status.Code(err) == codes.NotFound {
		return nil
	} else if err != nil {
		return err
	}
	path, err = kubevolume.Resolve(path)
	if err != nil {
		return translate(err)
	}
	_, staged := mountAt(v.Mounts, path)
	for _, m := range liveMounts(v) {
		switch {
		case m.Directory == path:
		case staged || isBlock(v):
			return precondition("it is still published on %q", m.Directory)
		default:
			return nil // it is staged somewhere else
		}
	}
	if staged {
		if err := n.lund.Unmount(ctx, path, client.UnmountOptions{Timeout: new(kubevolume.DefaultTimeout)}); err != nil {
			return translate(err)
		}
	}
	return translate(n.lund.Detach(ctx, handle, client.DetachOptions{Timeout: new(kubevolume.DefaultTimeout)}))
}
