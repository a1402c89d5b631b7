package service

import (
	"context"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
)

func adopt(ctx context.Context, c *call) ([]any, error) {
	defaults := c.engine.Defaults()
	a := volume.Adoption{Name: arg[string](c, 0), Device: arg[string](c, 1), RideOut: defaults.RideOut, Timeout: defaults.Wait.Timeout}
	o := c.options(2)
	read(o, "ride_out", &a.RideOut, asRideOut)
	read(o, "persistent", &a.Persistent, asBool)
	read(o, "labels", &a.Labels, asLabels)
	read(o, "timeout", &a.Timeout, asTimeout)
	if err := o.finish(); err != nil {
		return nil, err
	}
	status, err := c.engine.Adopt(ctx, a)
	return []any{api.VolumePath(a.Name), sendable(status.Device)}, err
}

func listLeaks(ctx context.Context, c *call) ([]any, error) {
	timeout, err := c.onlyTimeout(0)
	if err != nil {
		return nil, err
	}
	leaks, err := c.engine.Leaks(ctx, timeout)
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
	timeout, err := c.onlyTimeout(1)
	if err != nil {
		return nil, err
	}
	removed, err := c.engine.RemoveLeaks(ctx, arg[[]string](c, 0), timeout)
	for i, id := range removed {
		removed[i] = sendable(id)
	}
	return []any{removed}, err
}
