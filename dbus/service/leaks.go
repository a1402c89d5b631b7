package service

import (
	"context"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/api"
)

func adopt(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Adopt)
	if err != nil {
		return nil, err
	}
	a := volume.Adoption{
		Name:       arg[string](c, 0),
		Device:     arg[string](c, 1),
		RideOut:    volume.IfGiven(r.Has("ride_out"), r.Spec.RideOut),
		Persistent: r.Spec.Persistent,
		Labels:     r.Spec.Labels,
		Timeout:    r.Wait.Timeout,
	}
	status, err := c.engine.Adopt(ctx, a)
	return []any{api.VolumePath(a.Name), sendable(status.Device)}, err
}

func listAdoptable(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Leaks)
	if err != nil {
		return nil, err
	}
	disks, err := c.engine.Adoptable(ctx, r.Wait.Timeout)
	rows := make([]dict, len(disks))
	for i, d := range disks {
		rows[i] = dict{
			"name": text(d.Name), "is_volume": dbus.MakeVariant(d.IsVolume), "device": text(d.Device), "wwid": text(d.WWID),
			"target": text(d.Target), "lun": dbus.MakeVariant(d.LUN), "paths": dbus.MakeVariant(uint32(d.Paths)),
			"in_use": dbus.MakeVariant(d.InUse), "activate_lvm": dbus.MakeVariant(d.ActivateLVM),
			"logs_in_at_boot": dbus.MakeVariant(d.LogsInAtBoot), "refusal": text(d.Refusal),
		}
	}
	return []any{rows}, err
}

func listLeaks(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Leaks)
	if err != nil {
		return nil, err
	}
	leaks, err := c.engine.Leaks(ctx, r.Wait.Timeout)
	rows := make([]dict, len(leaks))
	for i, l := range leaks {
		rows[i] = dict{
			"id": text(l.ID), "kind": text(l.Kind()), "target": text(l.Target), "portal": text(l.Portal),
			"wwid": text(l.WWID), "detail": text(l.Detail),
		}
	}
	return []any{rows}, err
}

func removeLeaks(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Leaks)
	if err != nil {
		return nil, err
	}
	removed, err := c.engine.RemoveLeaks(ctx, arg[[]string](c, 0), r.Wait.Timeout)
	for i, id := range removed {
		removed[i] = sendable(id)
	}
	return []any{removed}, err
}
