package main

import (
	"context"

	"github.com/dell/gobrick"

	"github.com/lund-storage/lund/contrib/bench/job"
)

// dell is gobrick, whose default is five calls at a time. It never logs out.
type dell struct{ connector *gobrick.ISCSIConnector }

func newGobrick() dell {
	gobrick.SetLogger(silence{})
	gobrick.SetTracer(silence{})
	// Under emulation, a burst of maps takes longer than the 10 s after which it would give up.
	return dell{gobrick.NewISCSIConnector(gobrick.ISCSIConnectorParams{WaitDeviceRegisterTimeout: jobTimeout})}
}

// silence keeps gobrick from printing each step, which would cost it time.
type silence struct{}

func (silence) Trace(context.Context, string, ...any) {}
func (silence) Debug(context.Context, string, ...any) {}
func (silence) Info(context.Context, string, ...any)  {}
func (silence) Error(context.Context, string, ...any) {}

func describe(v job.Volume) gobrick.ISCSIVolumeInfo {
	info := gobrick.ISCSIVolumeInfo{Lun: v.LUN}
	for _, portal := range v.Portals {
		info.Targets = append(info.Targets, gobrick.ISCSITargetInfo{Portal: portal, Target: v.Target})
	}
	return info
}

func (d dell) attach(ctx context.Context, v job.Volume) (string, error) {
	device, err := d.connector.ConnectVolume(ctx, describe(v))
	return "/dev/" + device.Name, err
}

func (d dell) detach(ctx context.Context, v job.Volume) error {
	return d.connector.DisconnectVolume(ctx, describe(v))
}

func (dell) settle(context.Context) error { return nil }
