package service

import (
	"context"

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
		RideOut:    r.Spec.RideOut,
		Persistent: r.Spec.Persistent,
		Labels:     r.Spec.Labels,
		Timeout:    r.Wait.Timeout,
	}
	status, err := c.engine.Adopt(ctx, a)
	return []any{api.VolumePath(a.Name), sendable(status.Device)}, err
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
