package csi

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/dbus/client"
)

// NodePublishVolume has lund mount the volume once more. A bind of the staging path would be a mount that no record knows.
func (n *node) NodePublishVolume(ctx context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	c, err := parseCapability(r.GetVolumeCapability())
	if err := cmp.Or(need("volume_id", r.GetVolumeId()), need("target_path", r.GetTargetPath()), err); err != nil {
		return nil, err
	}
	if r.GetStagingTargetPath() == "" {
		return nil, precondition("staging_target_path is missing")
	}
	return &spec.NodePublishVolumeResponse{}, n.change(r.GetVolumeId(), func() error { return n.publish(ctx, r, c) })
}

func (n *node) publish(ctx context.Context, r *spec.NodePublishVolumeRequest, c capability) error {
	target, badTarget := kubevolume.Resolve(r.GetTargetPath())
	staging, badStaging := kubevolume.Resolve(r.GetStagingTargetPath())
	if err := cmp.Or(badTarget, badStaging); err != nil {
		return translate(err)
	}
	v, err := n.find(ctx, r.GetVolumeId())
	if err != nil {
		return err
	}
	mounts := liveMounts(v)
	staged, isStaged := mountAt(mounts, staging)
	_, published := mountAt(mounts, target)
	switch {
	case isBlock(v) != c.block:
		return precondition("it is staged for %s access", v.Labels[accessLabel])
	case v.State == client.StateDormant || (!c.block && !isStaged):
		return precondition("it is not staged on %q", staging)
	case WhyDead(v) != "" && !published:
		return precondition("%s; it can be mounted again once no pod on this node wants it", WhyDead(v))
	}
	other := slices.IndexFunc(mounts, func(m client.Mount) bool { return m.Directory != staging && m.Directory != target })
	if c.oneTarget && other >= 0 {
		return precondition("it is published on %q, and its access mode allows one target", mounts[other].Directory)
	}
	err = syncVolumeData(besidePath(target))
	if err != nil {
		return unfinished(err)
	}
	err = n.lund.Mount(ctx, v.Name, target, client.MountOptions{
		MountSettings: client.MountSettings{Block: c.block, FS: staged.FS, Options: staged.Options, Once: !c.block, AssumeUnmounted: true},
		ReadOnly:      r.GetReadonly() || c.sharing == pv.Readers,
		Timeout:       new(kubevolume.DefaultTimeout),
		KeepExisting:  true,
	})
	if err == nil {
		return nil
	}
	if published && client.KindOf(err) == client.Conflict {
		return status.Error(codes.AlreadyExists, err.Error())
	}
	after, gone := n.aftermath(ctx, v.Name)
	_, left := mountAt(after.Mounts, target)
	unmounted := after.Name != "" && !left
	if gone || unmounted {
		return translate(err)
	}
	return unfinished(err)
}

// NodeUnpublishVolume also removes the target, as the specification asks.
func (n *node) NodeUnpublishVolume(ctx context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	handle := r.GetVolumeId()
	if err := cmp.Or(need("volume_id", handle), need("target_path", r.GetTargetPath())); err != nil {
		return nil, err
	}
	return &spec.NodeUnpublishVolumeResponse{}, n.change(handle, func() error { return n.unpublish(ctx, handle, r.GetTargetPath()) })
}

func (n *node) unpublish(ctx context.Context, handle, target string) error {
	target, err := kubevolume.Resolve(target)
	if err != nil {
		return translate(err)
	}
	v, err := n.find(ctx, handle)
	if err != nil && status.Code(err) != codes.NotFound {
		return err
	}
	if _, published := mountAt(v.Mounts, target); err == nil && published {
		if err := n.lund.Unmount(ctx, target, client.UnmountOptions{Timeout: new(kubevolume.DefaultTimeout)}); err != nil {
			return translate(err)
		}
	}
	// This fails on a mount point, and on a directory with anything in it.
	if err := os.Remove(target); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return status.Error(codes.Internal, err.Error())
	}
	return nil
}
