package service

import (
	"context"
	"slices"

	"github.com/lund-storage/lund/daemon/preview"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

func mount(c *call) (operation, error) {
	r, err := c.options(option.Mount)
	if err != nil {
		return operation{}, err
	}
	r.Mount.Directory = directoryArg(c, 1)
	name := arg[string](c, 0)
	run := func(ctx context.Context) error { return c.Engine.Mount(ctx, name, r.FullMount(), r.Wait.Timeout) }
	return operation{preview: foreseen(c.volumeNamed(name).Mount(r.FullMount())), run: noResult(run)}, nil
}

func unmount(c *call) (operation, error) {
	r, err := c.options(option.Unmount)
	if err != nil {
		return operation{}, err
	}
	directory, options := directoryArg(c, 0), volume.Unmount{Force: r.Force, Timeout: r.Wait.Timeout}
	run := func(ctx context.Context) error { return c.Engine.Unmount(ctx, directory, options) }
	return operation{preview: foreseen(preview.Unmount(c.Engine.Volumes(), directory)), run: noResult(run)}, nil
}

func aboutMount(c *call) subject {
	return subject{volume: arg[string](c, 0), directory: new(directoryArg(c, 1))}
}

// aboutUnmount finds the volumes by their mounts, since the caller gives only the directory.
// Dormant volumes may list it beside the one that is mounted there, and the call changes them all.
func aboutUnmount(c *call) subject {
	directory := directoryArg(c, 0)
	var names []string
	for _, status := range c.Engine.Volumes() {
		if slices.ContainsFunc(status.Mounts, func(m volume.MountStatus) bool { return m.Directory == directory }) {
			names = append(names, status.Name)
		}
	}
	if len(names) == 0 {
		return subject{directory: &directory}
	}
	return subject{volume: names[0], neighbours: names[1:], directory: &directory}
}

func directoryArg(c *call, position int) string {
	return volume.TidyDirectory(arg[string](c, position))
}
