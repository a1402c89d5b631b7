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

func attach(c *call) (operation, error) {
	portals, err := volume.ParsePortals(arg[[]string](c, 2))
	if err != nil {
		return operation{}, err
	}
	r, err := c.options(option.Attach)
	if err != nil {
		return operation{}, err
	}
	err = r.CheckDirectoryGiven()
	if err != nil {
		return operation{}, err
	}
	r.Spec.Name = arg[string](c, 0)
	r.Spec.Target = arg[string](c, 1)
	r.Spec.Portals = portals
	r.Spec.LUN = arg[uint64](c, 3)
	spec := r.FullSpec()
	spec.Given = r.GivenSettings()
	run := func(ctx context.Context) ([]any, error) {
		status, err := c.Engine.Attach(ctx, spec, r.Wait)
		return []any{api.VolumePath(spec.Name), sendable(status.Device)}, err
	}
	return operation{preview: foreseen(c.volumeNamed(spec.Name).Attach(spec)), run: run}, nil
}

func detach(c *call) (operation, error) {
	r, err := c.options(option.Detach)
	if err != nil {
		return operation{}, err
	}
	name, options := arg[string](c, 0), volume.Detach{Force: r.Force, Release: r.Release, Unmount: r.Unmount, Timeout: r.Wait.Timeout}
	run := func(ctx context.Context) error { return c.Engine.Detach(ctx, name, options) }
	return operation{preview: foreseen(c.volumeNamed(name).Detach(options)), run: noResult(run)}, nil
}

func update(c *call) (operation, error) {
	r, err := c.options(option.Update)
	if err != nil {
		return operation{}, err
	}
	if r.HasOldPassphrase() && !r.HasPassphrase() {
		return operation{}, invalid("option old_passphrase needs option passphrase")
	}
	// Extra paths take their defaults from the volume's target and LUN.
	name := arg[string](c, 0)
	current, exists := c.Engine.Volume(name)
	if !exists && r.Has("extra_paths") {
		return operation{}, notFound(name)
	}
	r.Spec.Target = current.Target
	r.Spec.LUN = current.LUN
	run := func(ctx context.Context) error { return c.Engine.Update(ctx, name, r.Change()) }
	return operation{preview: foreseen(c.volumeNamed(name).Update(r.Change())), run: noResult(run)}, nil
}

func repair(c *call) (operation, error) {
	name := arg[string](c, 0)
	run := func(context.Context) error { return c.Engine.Repair(name) }
	return operation{preview: foreseen(c.volumeNamed(name).Repair()), run: noResult(run)}, nil
}

func resize(c *call) (operation, error) {
	r, err := c.options(option.Resize)
	if err != nil {
		return operation{}, err
	}
	v := c.volumeNamed(arg[string](c, 0))
	return operation{
		summary: "follow the LUN's size",
		preview: func(ctx context.Context) ([]string, error) {
			return v.Resize(func() (uint64, error) { return c.Surveyor.Size(ctx, v.Status, r.Wait.Timeout) })
		},
		run: func(ctx context.Context) ([]any, error) {
			size, err := c.Engine.Resize(ctx, v.Name, r.Wait.Timeout)
			return []any{size}, err
		},
	}, nil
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
