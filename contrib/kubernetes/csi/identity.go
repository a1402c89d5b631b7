package csi

import (
	"context"
	"log/slog"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"
	registry "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
)

type identity struct {
	spec.UnimplementedIdentityServer
	lund    Lund
	version string
}

func (i identity) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: pv.Driver, VendorVersion: i.version}, nil
}

func (identity) GetPluginCapabilities(context.Context, *spec.GetPluginCapabilitiesRequest) (*spec.GetPluginCapabilitiesResponse, error) {
	online := &spec.PluginCapability_VolumeExpansion{Type: spec.PluginCapability_VolumeExpansion_ONLINE}
	return &spec.GetPluginCapabilitiesResponse{Capabilities: []*spec.PluginCapability{
		{Type: &spec.PluginCapability_VolumeExpansion_{VolumeExpansion: online}},
	}}, nil
}

func (i identity) Probe(ctx context.Context, _ *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	if _, err := i.lund.Daemon(ctx); err != nil {
		return nil, precondition("%v", err)
	}
	return &spec.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

// registration is what a sidecar does for other drivers.
type registration struct {
	registry.UnimplementedRegistrationServer
	log *slog.Logger
}

// GetInfo gives no endpoint, which means this very socket.
func (registration) GetInfo(context.Context, *registry.InfoRequest) (*registry.PluginInfo, error) {
	return &registry.PluginInfo{Type: registry.CSIPlugin, Name: pv.Driver, SupportedVersions: []string{"1.0.0"}}, nil
}

func (r registration) NotifyRegistrationStatus(_ context.Context, s *registry.RegistrationStatus) (*registry.RegistrationStatusResponse, error) {
	if s.GetPluginRegistered() {
		r.log.Info("registered with kubelet")
	} else {
		r.log.Error("kubelet refuses the driver, and will try again", "error", s.GetError())
	}
	return &registry.RegistrationStatusResponse{}, nil
}
