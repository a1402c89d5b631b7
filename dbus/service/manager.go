package service

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/api"
)

func attach(ctx context.Context, c *call) ([]any, error) {
	portals, err := volume.ParsePortals(arg[[]string](c, 2))
	if err != nil {
		return nil, err
	}
	r, err := c.options(option.Attach)
	if err != nil {
		return nil, err
	}
	err = r.CheckDirectoryGiven()
	if err != nil {
		return nil, err
	}
	r.Spec.Name = arg[string](c, 0)
	r.Spec.Target = arg[string](c, 1)
	r.Spec.Portals = portals
	r.Spec.LUN = arg[uint64](c, 3)
	spec := r.FullSpec()
	spec.Given = r.GivenSettings()
	status, err := c.engine.Attach(ctx, spec, r.Wait)
	return []any{api.VolumePath(spec.Name), sendable(status.Device)}, err
}

func detach(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Detach)
	if err != nil {
		return nil, err
	}
	return nil, c.engine.Detach(ctx, arg[string](c, 0), volume.Detach{Force: r.Force, Release: r.Release, Timeout: r.Wait.Timeout})
}

func update(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Update)
	if err != nil {
		return nil, err
	}
	if r.HasOldPassphrase() && !r.HasPassphrase() {
		return nil, invalid("option old_passphrase needs option passphrase")
	}
	// Extra paths take their defaults from the volume's target and LUN.
	name := arg[string](c, 0)
	current, exists := c.engine.Volume(name)
	if !exists && r.Has("extra_paths") {
		return nil, notFound(name)
	}
	r.Spec.Target = current.Target
	r.Spec.LUN = current.LUN
	return nil, c.engine.Update(ctx, name, r.Change())
}

func repair(_ context.Context, c *call) ([]any, error) {
	return nil, c.engine.Repair(arg[string](c, 0))
}

func resize(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Resize)
	if err != nil {
		return nil, err
	}
	size, err := c.engine.Resize(ctx, arg[string](c, 0), r.Wait.Timeout)
	return []any{size}, err
}

// targetRow is (sas).
type targetRow struct {
	Name    string
	Portals []string
}

func discover(ctx context.Context, c *call) ([]any, error) {
	portal, err := volume.ParsePortal(arg[string](c, 0))
	if err != nil {
		return nil, err
	}
	r, err := c.options(option.Discover)
	if err != nil {
		return nil, err
	}
	if r.HasCHAP() && r.HasDiscoveryCHAP() {
		return nil, invalid("chap_* and discovery_chap_* mean the same here; give only one set")
	}
	d := volume.Discovery{
		Portal:        portal,
		Interface:     r.Interface,
		InitiatorName: r.Spec.InitiatorName,
		CHAP:          cmp.Or(r.Spec.CHAP, r.Spec.DiscoveryCHAP),
		Timeout:       r.Wait.Timeout,
	}
	targets, err := c.engine.Discover(ctx, d)
	rows := make([]targetRow, len(targets))
	for i, target := range targets {
		rows[i] = targetRow{sendable(target.Name), portalTexts(target.Portals)}
	}
	return []any{rows}, err
}

func listVolumes(_ context.Context, c *call) ([]any, error) {
	byName := func(a, b volume.Status) int { return cmp.Compare(a.Name, b.Name) }
	rows := make([]dict, 0, len(c.volumes))
	for _, status := range slices.SortedFunc(maps.Values(c.volumes), byName) {
		row := volumeProperties(status)
		row["Path"] = dbus.MakeVariant(api.VolumePath(status.Name))
		rows = append(rows, row)
	}
	return []any{rows}, nil
}

func getVolume(_ context.Context, c *call) ([]any, error) {
	name := arg[string](c, 0)
	if err := volume.CheckName(name); err != nil {
		return nil, err
	}
	path := api.VolumePath(name)
	if _, ok := c.volumes[path]; !ok {
		return nil, notFound(name)
	}
	return []any{path}, nil
}

func notFound(name string) error {
	return volume.Errorf(volume.NotFound, "there is no volume %s", volume.Quote(name))
}
