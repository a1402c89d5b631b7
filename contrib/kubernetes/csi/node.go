// Package csi is the node service of the CSI driver. A volume's name in lund is its handle,
// and lund's list of its mounts says where it is staged and published.
package csi

import (
	"context"
	"slices"
	"sync"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lund-storage/lund/contrib/kubernetes/pins"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/dbus/client"
)

// Lund is the part of the client that the driver uses.
type Lund interface {
	Attach(ctx context.Context, name, target string, portals []string, lun uint64, options client.AttachOptions) (string, error)
	Detach(ctx context.Context, name string, options client.DetachOptions) error
	Mount(ctx context.Context, name, directory string, options client.MountOptions) error
	Unmount(ctx context.Context, directory string, options client.UnmountOptions) error
	Resize(ctx context.Context, name string, options client.ResizeOptions) (uint64, error)
	Volume(ctx context.Context, name string) (client.Volume, error)
	Daemon(ctx context.Context) (client.Daemon, error)
}

type node struct {
	spec.UnimplementedNodeServer
	lund Lund
	pins *pins.Store

	changing sync.Map        // by handle: a call is changing that volume
	kernel   blocking.Caller // for looks at a filesystem that may hang
}

// The labels of the driver's volumes.
const (
	driverLabel = "driver"
	accessLabel = "access"
	blockAccess = "block"
	mountAccess = "mount"
)

// Owns reports whether the driver attached a volume.
func Owns(v client.Volume) bool { return v.Labels[driverLabel] == pv.Driver }

// WhyDead says why a volume is of no use until it has been unstaged. It is empty for any other.
func WhyDead(v client.Volume) string {
	switch {
	case v.Health == client.HealthFenced:
		return "another node has taken the volume over"
	case slices.ContainsFunc(v.Mounts, func(m client.Mount) bool { return m.State == client.MountFailed }):
		return "the volume's filesystem has died"
	}
	return ""
}

func isBlock(v client.Volume) bool { return v.Labels[accessLabel] == blockAccess }

// NodeGetInfo gives lund's HostId as the node's, and kubelet stores it where lund-failover can read it.
func (n *node) NodeGetInfo(ctx context.Context, _ *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	daemon, err := n.lund.Daemon(ctx)
	if err != nil {
		return nil, translate(err)
	}
	return &spec.NodeGetInfoResponse{NodeId: daemon.HostID}, nil
}

func (*node) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	var reply spec.NodeGetCapabilitiesResponse
	for _, kind := range []spec.NodeServiceCapability_RPC_Type{
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		spec.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
		spec.NodeServiceCapability_RPC_EXPAND_VOLUME,
		spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER, // or ReadWriteOncePod would arrive as ReadWriteOnce
	} {
		reply.Capabilities = append(reply.Capabilities, &spec.NodeServiceCapability{
			Type: &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: kind}},
		})
	}
	return &reply, nil
}

// change lets one call at a time change a volume, since each looks first and then acts.
func (n *node) change(handle string, do func() error) error {
	if _, busy := n.changing.LoadOrStore(handle, true); busy {
		return status.Error(codes.Aborted, "another call is at work on this volume")
	}
	defer n.changing.Delete(handle)
	return do()
}

// errForeign is about a volume that has the handle for its name, but was attached by someone else.
var errForeign = status.Error(codes.NotFound, "the driver did not attach the volume of that name")

// find returns one of the driver's volumes, or an error with the code NotFound if there is none.
func (n *node) find(ctx context.Context, handle string) (client.Volume, error) {
	v, err := n.lund.Volume(ctx, handle)
	switch {
	case err != nil:
		return v, translate(err)
	case v.Target == "": // its record cannot be read, so it may be the driver's, and mounted
		return v, status.Error(codes.Unavailable, v.Reason)
	case !Owns(v):
		return v, errForeign
	}
	return v, nil
}

// liveMounts leaves out the mounts from before a reboot.
func liveMounts(v client.Volume) []client.Mount {
	return slices.DeleteFunc(slices.Clone(v.Mounts), func(m client.Mount) bool { return m.State == client.MountDormant })
}

func mountAt(mounts []client.Mount, directory string) (client.Mount, bool) {
	i := slices.IndexFunc(mounts, func(m client.Mount) bool { return m.Directory == directory })
	if i < 0 {
		return client.Mount{}, false
	}
	return mounts[i], true
}
