package csi

import (
	"cmp"
	"context"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/dbus/client"
)

// NodeExpandVolume follows a LUN that was grown on the array. The handle is enough to find it, so the path is not looked at.
func (n *node) NodeExpandVolume(ctx context.Context, r *spec.NodeExpandVolumeRequest) (*spec.NodeExpandVolumeResponse, error) {
	handle := r.GetVolumeId()
	if err := cmp.Or(need("volume_id", handle), need("volume_path", r.GetVolumePath())); err != nil {
		return nil, err
	}
	var size uint64
	err := n.change(handle, func() error {
		v, err := n.find(ctx, handle)
		if err != nil {
			return err
		}
		size, err = n.lund.Resize(ctx, handle, client.ResizeOptions{Timeout: new(kubevolume.DefaultTimeout)})
		size = kubevolume.ClaimSize(v, size)
		if status.Code(translate(err)) == codes.FailedPrecondition {
			return unfinished(err) // kubelet takes that code for "not while it is in use", and stops trying
		}
		return translate(err)
	})
	wanted := r.GetCapacityRange().GetRequiredBytes()
	switch {
	case err != nil:
		return nil, err
	case int64(size) < wanted:
		return nil, status.Errorf(codes.OutOfRange, "the LUN has %d bytes, not %d; grow it on the array", size, wanted)
	}
	return &spec.NodeExpandVolumeResponse{CapacityBytes: int64(size)}, nil
}
