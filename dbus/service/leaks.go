package service

import (
	"context"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/preview"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/api"
)

func adopt(c *call) (operation, error) {
	r, err := c.options(option.Adopt)
	if err != nil {
		return operation{}, err
	}
	a := volume.Adoption{
		Name:       arg[string](c, 0),
		Device:     arg[string](c, 1),
		RideOut:    volume.IfGiven(r.Has("ride_out"), r.Spec.RideOut),
		Persistent: r.Spec.Persistent,
		Labels:     r.Spec.Labels,
		Timeout:    r.Wait.Timeout,
	}
	run := func(ctx context.Context) ([]any, error) {
		status, err := c.Engine.Adopt(ctx, a)
		return []any{api.VolumePath(a.Name), sendable(status.Device)}, err
	}
	return operation{preview: foreseen(c.Engine.PreviewAdopt(a)), run: run}, nil
}

func listAdoptable(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Leaks)
	if err != nil {
		return nil, err
	}
	disks, err := c.Inventory.Adoptable(ctx, r.Wait.Timeout)
	rows := make([]dict, len(disks))
	for i, d := range disks {
		rows[i] = dict{
			"name": text(d.Name), "is_volume": dbus.MakeVariant(d.IsVolume), "device": text(d.Device), "wwid": text(d.WWID),
			"target": text(d.Target), "lun": dbus.MakeVariant(d.LUN), "paths": dbus.MakeVariant(uint32(d.Paths)),
			"in_use": dbus.MakeVariant(d.InUse), "activate_lvm": dbus.MakeVariant(d.ActivateLVM),
			"boot_targets": textList(d.BootTargets), "refusal": text(d.Refusal),
		}
	}
	return []any{rows}, err
}

func listLeaks(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Leaks)
	if err != nil {
		return nil, err
	}
	leaks, err := c.Inventory.Leaks(ctx, r.Wait.Timeout)
	rows := make([]dict, len(leaks))
	for i, l := range leaks {
		rows[i] = dict{
			"id": text(l.ID), "kind": text(l.Kind()), "target": text(l.Target), "portal": text(l.Portal),
			"wwid": text(l.WWID), "detail": text(l.Detail),
		}
	}
	return []any{rows}, err
}

func removeLeaks(c *call) (operation, error) {
	r, err := c.options(option.Leaks)
	if err != nil {
		return operation{}, err
	}
	ids := arg[[]string](c, 0)
	return operation{
		summary: "remove " + strings.Join(ids, " "),
		preview: func(ctx context.Context) ([]string, error) {
			leaks, err := c.Inventory.Leaks(ctx, r.Wait.Timeout)
			return preview.RemoveLeaks(leaks, ids), err
		},
		run: func(ctx context.Context) ([]any, error) {
			removed, err := c.Inventory.RemoveLeaks(ctx, ids, r.Wait.Timeout)
			return []any{textList(removed).Value()}, err
		},
	}, nil
}
