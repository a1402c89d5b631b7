package csi

import (
	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
)

// capability is how a volume is to be used.
type capability struct {
	sharing   pv.Sharing
	oneTarget bool // one pod at a time
	block     bool
	fs        string
	options   []string
}

func (c capability) access() string {
	if c.block {
		return blockAccess
	}
	return mountAccess
}

func parseCapability(given *spec.VolumeCapability) (capability, error) {
	if given.GetAccessType() == nil || given.GetAccessMode() == nil {
		return capability{}, status.Error(codes.InvalidArgument, "volume_capability is missing, or lacks its access type or mode")
	}
	c := capability{block: given.GetBlock() != nil, fs: given.GetMount().GetFsType(), options: given.GetMount().GetMountFlags()}
	mode := given.GetAccessMode().GetMode()
	switch mode {
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER:
		c.oneTarget = true
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:
		c.sharing = pv.Readers
		c.oneTarget = true
	case spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		c.sharing = pv.Readers
	case spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		c.sharing = pv.ManyWriters
		if !c.block {
			return c, precondition("ReadWriteMany needs volumeMode Block: two nodes that mount one filesystem destroy it")
		}
	default:
		return c, precondition("the access mode %s is not supported", mode)
	}
	return c, nil
}
