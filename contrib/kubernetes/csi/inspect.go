package csi

import (
	"cmp"
	"context"
	"io/fs"
	"os"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/dbus/client"
)

func (n *node) NodeGetVolumeStats(ctx context.Context, r *spec.NodeGetVolumeStatsRequest) (*spec.NodeGetVolumeStatsResponse, error) {
	if err := cmp.Or(need("volume_id", r.GetVolumeId()), need("volume_path", r.GetVolumePath())); err != nil {
		return nil, err
	}
	v, err := n.find(ctx, r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	path, _ := kubevolume.Resolve(r.GetVolumePath()) // a bad path is one that the volume is not on
	m, mounted := mountAt(liveMounts(v), path)
	switch {
	case isBlock(v) && (mounted || isDevice(path)): // kubelet asks about a bind of its own
		return &spec.NodeGetVolumeStatsResponse{Usage: []*spec.VolumeUsage{{Unit: spec.VolumeUsage_BYTES, Total: int64(v.Size)}}}, nil
	case !mounted || m.State != client.MountMounted:
		return nil, status.Errorf(codes.NotFound, "the volume has no working mount on %q", r.GetVolumePath())
	}
	s, err := blocking.Call(ctx, &n.kernel, path, func() (s unix.Statfs_t, err error) {
		err = unix.Statfs(path, &s)
		return s, err
	})
	if err != nil {
		return nil, status.Errorf(codes.Internal, "cannot read the usage of %q: %v", path, err)
	}
	bytes := func(blocks uint64) int64 { return int64(blocks) * int64(s.Bsize) } //nolint:unconvert // its type depends on the architecture
	return &spec.NodeGetVolumeStatsResponse{Usage: []*spec.VolumeUsage{
		{Unit: spec.VolumeUsage_BYTES, Total: bytes(s.Blocks), Used: bytes(s.Blocks - s.Bfree), Available: bytes(s.Bavail)},
		{Unit: spec.VolumeUsage_INODES, Total: int64(s.Files), Used: int64(s.Files - s.Ffree), Available: int64(s.Ffree)},
	}}, nil
}

func isDevice(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeDevice
}

var troubles = map[client.Health]struct {
	status spec.VolumeHealthErrorType
	reason string
}{
	client.HealthDegraded: {spec.VolumeHealthErrorType_DEGRADED, "PathLost"},
	client.HealthDown:     {spec.VolumeHealthErrorType_INACCESSIBLE, "VolumeDown"},
	client.HealthFenced:   {spec.VolumeHealthErrorType_INACCESSIBLE, "VolumeFenced"},
	client.HealthFailed:   {spec.VolumeHealthErrorType_INACCESSIBLE, "VolumeFailed"},
}

// Trouble names a health in one word, as Kubernetes wants a reason. It is empty for a healthy volume.
func Trouble(health client.Health) string { return troubles[health].reason }

func (n *node) NodeGetVolumeHealth(ctx context.Context, r *spec.NodeGetVolumeHealthRequest) (*spec.NodeGetVolumeHealthResponse, error) {
	if err := need("volume_id", r.GetVolumeId()); err != nil {
		return nil, err
	}
	v, err := n.find(ctx, r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	health := &spec.VolumeHealth{VolumeId: v.Name}
	if trouble, ok := troubles[v.Health]; ok {
		health.HealthStatuses = []*spec.VolumeHealth_VolumeHealthEntry{{Status: trouble.status, Reason: trouble.reason, Message: v.Reason}}
	}
	return &spec.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}
